//! What a server is given in place of libpmem.

use fiorpma::{
    error::{Error, Result},
    protocol::Range,
    workspace::Storage,
};

use crate::{
    host::{Host, error},
    queue_pair::SERVER,
    situation::Situation::*,
    world::{World, trace},
};

impl Storage for Host<'_> {
    fn flush(&mut self, range: Range) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        let (slice, range) = world.begin_flush(range)?;
        match world.is_tail(range) {
            true => world.flush_written_tail(world.slices[slice].unwrap()),
            false => world.memory.flush(world.memory.cells(slice, range)),
        }
        Ok(())
    }

    fn move_tail(&mut self, tail: Range, value: u64) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        let (slice, tail) = world.begin_flush(tail)?;
        let job = world.slices[slice].unwrap();
        assert!(world.is_tail(tail), "a tail is in the wrong place");
        world.store_tail(job, value);
        world.situations.note(TailByServer);
        if world.enter(self.who) {
            world.flush_tail(job);
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        trace!(world, "fence");
        let slices = world.flushed_slices;
        world.fence_tails(!world.next_fence_fails);
        if std::mem::take(&mut world.next_fence_fails) {
            world.situations.note(FenceFailed);
            world.memory.lose_unfenced();
            // The server holds back every answer that it owes, even for an earlier fence.
            let owed = world.connections.iter().filter(|connection| {
                connection.ends[SERVER].is_open && connection.ends[SERVER].was_filled
            });
            let slices = owed.fold(slices, |slices, connection| slices | 1 << connection.slice);
            return Err(world.fail_slices(slices));
        }
        world
            .situations
            .note_if(slices.count_ones() > 1, FenceForSeveralClients);
        world.memory.fence();
        Ok(())
    }
}

impl World {
    /// Gives the slice of a range of the workspace, and the range within that.
    fn begin_flush(&mut self, range: Range) -> Result<(usize, Range)> {
        trace!(self, "flush of {range}");
        let size = self.plan.server.slice_size();
        let slice = (range.offset / size) as usize;
        if std::mem::take(&mut self.next_flush_fails) {
            self.situations.note(FlushFailed);
            return Err(self.fail_slices(1 << slice));
        }
        self.flushed_slices |= 1 << slice;
        Ok((slice, Range::new(range.offset % size, range.length)))
    }

    /// `slices` are bits.
    fn fail_slices(&mut self, slices: u32) -> Error {
        self.storage_has_failed = true;
        for slice in (0..self.slices.len()).filter(|slice| slices >> slice & 1 == 1) {
            self.slices[slice]
                .into_iter()
                .for_each(|job| self.mark_faulted(job));
        }
        error(libc::EIO, "the storage failed")
    }
}
