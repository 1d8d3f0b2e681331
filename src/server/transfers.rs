//! The books of a client on the staged path: its transfers, which are answered as each is done.

use std::{collections::VecDeque, time::Duration};

use record::Counters;

use super::intake::{Intake, Scratch, Slice, Taken};
use crate::{
    error::{Result, ensure, failure},
    protocol::{
        Direction, Encoder, Range, Region, Staging, Tags, Transfer, Wire, decode_transfers,
    },
    storage::{Order, Staged, Storage, Task},
    times::Nanos,
    transport::Work,
};

#[derive(Clone, Copy)]
enum Slot {
    Free,
    /// The client is owed this tag.
    Owed,
    /// And ahead of that the bytes of a read, from that place to that range of its sinks.
    Undelivered {
        place: u64,
        sink: Range,
    },
}

pub struct Transfers {
    slice: Slice,
    staging: Staging,
    staging_size: u64,
    is_timed: bool,
    sinks: Option<Region>,
    /// The transport has yet to hear of these.
    pub new_sinks: Option<Region>,
    /// By tag.
    slots: Vec<Slot>,
    /// The tags that the storage is done with. The first `delivered` of them lack only the answer.
    done: VecDeque<(u16, Option<Nanos>)>,
    delivered: usize,
    /// Of all the connection's writes, and of those that only a sync will persist.
    written: u64,
    unsynced: u64,
}

impl Transfers {
    pub fn new(
        slice: Slice,
        staging: Staging,
        staging_size: u64,
        credits: usize,
        is_timed: bool,
    ) -> Self {
        Self {
            slice,
            staging,
            staging_size,
            is_timed,
            sinks: None,
            new_sinks: None,
            slots: vec![Slot::Free; credits],
            done: VecDeque::with_capacity(credits),
            delivered: 0,
            written: 0,
            unsynced: 0,
        }
    }

    /// Starts nothing of a request unless all of it is sound.
    pub fn take_message(
        &mut self,
        bytes: &[u8],
        intake: &mut Intake<'_, impl Storage>,
    ) -> Result<Taken> {
        if bytes == Encoder::goodbye(Wire::Fast) {
            return Ok(Taken::Goodbye);
        }
        if let Some(sinks) = decode_transfers(bytes, &mut intake.scratch.transfers)? {
            ensure!(
                self.sinks.is_none(),
                Kind::Protocol,
                "it named its buffers twice"
            );
            (self.sinks, self.new_sinks) = (Some(sinks), Some(sinks));
        }
        let taken = intake.now();
        let Scratch {
            transfers, staged, ..
        } = intake.scratch;
        staged.clear();
        for transfer in &*transfers {
            staged.push(self.book(transfer)?);
        }
        for (transfer, &staged) in transfers.iter().zip(&*staged) {
            let (task, order) = self.task_of(transfer, staged, taken);
            intake.counters.ranges += u64::from(staged.range.length > 0);
            intake.storage.start(task, order, intake.clock);
        }
        intake.counters.requests += 1;
        Ok(Taken::Tasks(transfers.len()))
    }

    /// Checks a transfer, and gives it its slot.
    fn book(&mut self, transfer: &Transfer) -> Result<Staged> {
        let Transfer { tag, range, .. } = *transfer;
        let staged @ Staged { place, .. } = self.locate(transfer)?;
        let slot = match transfer.direction {
            Direction::Read { sink } => {
                let (sink, size) = (
                    Range::new(sink, range.length),
                    self.sinks.map(|it| it.length),
                );
                ensure!(
                    range.length > 0 && size.is_some_and(|size| sink.fits_in(size)),
                    Kind::Protocol,
                    "it asked for a read into {sink}, outside the buffers that it has named"
                );
                Slot::Undelivered { place, sink }
            }
            Direction::Write { is_durable, .. } => {
                ensure!(
                    if self.slice.is_log() {
                        is_durable
                    } else {
                        range.length > 0
                    },
                    Kind::Protocol,
                    "it asked for a write that is empty or, in a log, not durable"
                );
                Slot::Owed
            }
            Direction::Sync => Slot::Owed,
        };
        let credits = self.slots.len();
        match self.slots.get_mut(usize::from(tag)) {
            Some(free @ Slot::Free) => *free = slot,
            _ => {
                return Err(failure!(
                    Kind::Protocol,
                    "it used the tag {tag}, which is taken or beyond its {credits} slots"
                ));
            }
        }
        Ok(staged)
    }

    fn locate(&self, transfer: &Transfer) -> Result<Staged> {
        let range = self.slice.locate("a transfer", transfer.range)?;
        let room = Range::new(transfer.room.into(), self.staging.room_for(transfer.range));
        ensure!(
            room.fits_in(self.staging_size) && transfer.room & (self.staging.unit - 1) == 0,
            Kind::Protocol,
            "it named {room} of its staging memory, which has {} in units of {}",
            self.staging_size,
            self.staging.unit
        );
        Ok(Staged {
            range,
            area: self.slice.connection,
            place: room.offset + self.staging.lead(transfer.range),
        })
    }

    fn task_of(
        &mut self,
        transfer: &Transfer,
        staged: Staged,
        taken: Duration,
    ) -> (Task, Order<'static>) {
        let length = staged.range.length;
        let mut task = Task {
            slice: self.slice.id,
            connection: self.slice.connection,
            number: transfer.tag.into(),
            bytes: 0,
            taken,
            is_durable: false,
            tail: None,
            medium: self.is_timed.then_some(0),
        };
        let order = match transfer.direction {
            Direction::Read { .. } => Order::Read(staged),
            Direction::Write {
                is_durable,
                is_last,
            } => {
                self.written = self.written.wrapping_add(length);
                match is_durable {
                    true => (task.bytes, task.is_durable) = (length, true),
                    false => self.unsynced = self.unsynced.wrapping_add(length),
                }
                task.tail = self.slice.tail(self.written).filter(|_| is_last);
                Order::Write(staged)
            }
            Direction::Sync => {
                (task.bytes, task.is_durable) = (std::mem::take(&mut self.unsynced), true);
                Order::Flush(&[])
            }
        };
        (task, order)
    }

    pub fn settle(&mut self, tag: u64, medium: Option<Nanos>) {
        self.done.push_back((tag as u16, medium));
    }

    /// The bytes of the next read, or else the answer for all whose bytes are on their way.
    pub fn next_work<'a>(
        &mut self,
        encoder: &'a mut Encoder,
        counters: &mut Counters,
    ) -> Option<Work<'a>> {
        let most = Tags::most(self.is_timed);
        while let Some(&(tag, _)) = self
            .done
            .get(self.delivered)
            .filter(|_| self.delivered < most)
        {
            self.delivered += 1;
            if let Slot::Undelivered { place, sink } = self.slots[usize::from(tag)] {
                return Some(Work::Write {
                    buffer: place as usize,
                    range: sink,
                    immediate: None,
                });
            }
        }
        let count = Some(std::mem::take(&mut self.delivered)).filter(|&count| count > 0)?;
        let tags = self.done.drain(..count);
        let tags = tags.inspect(|&(tag, _)| self.slots[usize::from(tag)] = Slot::Free);
        counters.answers += 1;
        Some(Work::Send(encoder.tags(tags)))
    }
}
