//! The books of a client that writes in place: its flush requests, which are answered in order.

use std::collections::VecDeque;

use record::Counters;

use super::intake::{Intake, Slice, Taken};
use crate::{
    error::{Result, ensure},
    protocol::{Encoder, Features, Request, TAIL_CONTEXT, TAIL_SIZE, Wire, range_of_immediate},
    storage::{Order, Storage, Task},
    times::Nanos,
};

/// A request that is not answered yet.
#[derive(Clone, Copy)]
struct Owed {
    context: u64,
    /// Of all the connection's requests up to this one.
    bytes: u64,
    is_done: bool,
    medium: Option<Nanos>,
}

pub struct Flushes {
    slice: Slice,
    features: Features,
    credits: usize,
    requests: u64,
    bytes: u64,
    /// The newest requests, of which only those ahead of any unfinished one can be answered.
    unanswered: VecDeque<Owed>,
}

impl Flushes {
    pub fn new(slice: Slice, features: Features, credits: usize) -> Self {
        Self {
            slice,
            features,
            credits,
            requests: 0,
            bytes: 0,
            unanswered: VecDeque::with_capacity(credits),
        }
    }

    pub fn take_message(
        &mut self,
        bytes: &[u8],
        intake: &mut Intake<'_, impl Storage>,
    ) -> Result<Taken> {
        match Request::decode(self.features.wire(), bytes, &mut intake.scratch.ranges)? {
            Request::Goodbye => Ok(Taken::Goodbye),
            Request::Flush { context } => self.start(context, intake),
        }
    }

    pub fn take_immediate(
        &mut self,
        value: u32,
        length: u32,
        intake: &mut Intake<'_, impl Storage>,
    ) -> Result<Taken> {
        intake.scratch.ranges.clear();
        (intake.scratch.ranges).push(range_of_immediate(value, length)?);
        self.start(None, intake)
    }

    /// Checks the request, whose ranges are in the scratch, and has the storage flush those.
    fn start(
        &mut self,
        context: Option<u64>,
        intake: &mut Intake<'_, impl Storage>,
    ) -> Result<Taken> {
        ensure!(
            self.unanswered.len() < self.credits,
            Kind::Protocol,
            "more requests came than its {} slots allow",
            self.credits
        );
        let mut bytes = 0u64;
        for range in &mut intake.scratch.ranges {
            *range = self.slice.locate("a flush", *range)?;
            bytes = bytes.wrapping_add(range.length);
        }
        self.bytes = self.bytes.wrapping_add(bytes);
        self.requests += 1;
        self.unanswered.push_back(Owed {
            context: context.unwrap_or(self.requests),
            bytes: self.bytes,
            is_done: false,
            medium: None,
        });
        let is_tail = bytes == TAIL_SIZE && context >= Some(TAIL_CONTEXT);
        intake.counters.requests += 1;
        intake.counters.ranges += intake.scratch.ranges.len() as u64;
        intake.counters.tail_updates += u64::from(is_tail);
        let task = Task {
            slice: self.slice.id,
            connection: self.slice.connection,
            number: self.requests,
            bytes: if is_tail { 0 } else { bytes },
            taken: intake.now(),
            is_durable: true,
            tail: self.slice.tail(self.bytes),
            medium: self.features.is_timed().then_some(0),
        };
        (intake.storage).start(task, Order::Flush(&intake.scratch.ranges), intake.clock);
        Ok(Taken::Tasks(1))
    }

    pub fn settle(&mut self, number: u64, medium: Option<Nanos>) {
        let newer = (self.requests - number) as usize;
        if let Some(owed) = self.unanswered.iter_mut().nth_back(newer) {
            (owed.is_done, owed.medium) = (true, medium);
        }
    }

    pub fn next_answer<'a>(
        &mut self,
        encoder: &'a mut Encoder,
        counters: &mut Counters,
    ) -> Option<&'a [u8]> {
        let done = self.unanswered.iter().take_while(|owed| owed.is_done);
        let (covered, counts_bytes) = match self.features.wire() {
            Wire::Classic => (done.take(1).count(), false),
            Wire::Fast => (done.count(), true),
        };
        let Owed {
            context,
            bytes,
            medium,
            ..
        } = self.unanswered.drain(..covered).next_back()?;
        counters.answers += 1;
        Some(encoder.answer(context, counts_bytes.then_some(bytes), medium))
    }
}
