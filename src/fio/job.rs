//! One fio job (`struct thread_data`), safe to use once its layout is confirmed.

use std::{
    mem::offset_of,
    ptr::{self, NonNull},
    time::Duration,
};

use super::{
    console,
    host::{self, Host, Struct, host},
    layout,
    tables::{MAGIC, Ops, OptionBlock},
};
use crate::{
    config::Place,
    error::{Error, Result},
    pacer::Clock,
    transport::Buffers,
};

/// The size of `td->verror`.
const ERROR_TEXT_SIZE: usize = 128;

#[derive(Clone, Copy)]
pub struct Job {
    pub(super) raw: Struct,
    pub(super) host: &'static Host,
}

pub fn layout_mismatch(what: &str) -> Error {
    layout::mismatch(&host().version, what)
}

impl Job {
    /// Checks, without writing, that the fields at both ends of the struct are where they should
    /// be.
    ///
    /// # Safety
    /// `td` must be a live job of this engine, for as long as the result is used.
    pub unsafe fn confirm(td: *mut u8) -> Result<Self> {
        // SAFETY: the job is handed out only if the checks pass, and they make no unchecked access.
        let job = unsafe { Self::confirmed(td) };
        let layout = &job.host.layout;
        job.ops().ok_or_else(|| layout_mismatch("io_ops"))?;
        let options = job.raw.peek_pointer(layout.job_engine_options);
        let magic = options.and_then(|options| options.peek(offset_of!(OptionBlock, magic)));
        if magic != Some(MAGIC.to_ne_bytes()) {
            return Err(layout_mismatch("eo").advise("fiorpma_layout_check must not be set"));
        }
        Ok(job)
    }

    /// # Safety
    /// [`Self::confirm`] must have passed for this `td`, which must stay live.
    #[inline]
    pub unsafe fn confirmed(td: *mut u8) -> Self {
        Self {
            raw: Struct(td),
            host: host(),
        }
    }

    fn ops(self) -> Option<&'static Ops> {
        let table = self.raw.peek_pointer(self.host.layout.job_ops)?;
        self.host
            .engines
            .iter()
            .copied()
            .find(|ops| ops.table() == table)
    }

    #[inline]
    pub(super) fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the layout is confirmed, and this module and `job_options` read each field
        // as its own type.
        unsafe { self.raw.read(offset) }
    }

    #[inline]
    pub(super) fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: as for `read`.
        unsafe { self.raw.write(offset, value) }
    }

    pub fn name(self) -> String {
        let name = self.text(c"name").unwrap_or_default();
        match self.place() {
            Place {
                has_clones: true,
                clone,
                ..
            } => format!("{name}.{clone}"),
            _ => name,
        }
    }

    pub fn place(self) -> Place {
        let clone: u32 = self.read(self.host.layout.job_clone);
        Place {
            classic_name: self.ops().and_then(|ops| ops.classic_name),
            clone,
            job: self.read::<u32>(self.host.layout.job_number) - 1,
            // Only the first clone keeps numjobs.
            has_clones: clone > 0 || self.number(c"numjobs") > 1,
        }
    }

    /// Where the engine keeps its state.
    #[inline]
    pub fn engine_data<T>(self) -> *mut T {
        self.read(self.host.layout.job_engine)
    }

    pub fn set_engine_data<T>(self, data: *mut T) {
        self.write(self.host.layout.job_engine, data);
    }

    /// `None` before fio has allocated them.
    pub fn buffers(self) -> Option<Buffers> {
        let start = NonNull::new(self.read(self.host.layout.job_buffers))?;
        // SAFETY: fio frees them after `io_u_free`, where the engine drops its transport.
        Some(unsafe { Buffers::new(start, self.read(self.host.layout.job_buffers_size)) })
    }

    /// True after a signal, and also once `runtime` is over.
    #[inline]
    pub fn is_stopping(self) -> bool {
        self.read::<u8>(self.host.layout.job_terminate) != 0
    }

    /// Whether fio has found no more I/O to do. It then reaps nothing, whatever is in flight.
    #[inline]
    pub fn is_done(self) -> bool {
        self.read::<i32>(self.host.layout.job_done) != 0
    }

    pub fn set_done(self, done: bool) {
        self.write(self.host.layout.job_done, i32::from(done));
    }

    /// fio raises one flag for a job's own end and for a signal or `exitall`, but only for those
    /// two does it also clear `startdelay`, which has no other use once the job has started.
    pub fn watch_for_interrupts(self) {
        self.set(c"startdelay", 1);
        if self.is_stopping() {
            self.set(c"startdelay", 0);
        }
    }

    pub fn is_interrupted(self) -> bool {
        self.number(c"startdelay") == 0
    }

    /// Has fio count as in flight what it has made the engine commit. It omits that before a
    /// wait, and may then wait for ever for I/Os that it has got back.
    pub fn settle_commits(self) {
        // SAFETY: the job is live.
        unsafe { (self.host.td_io_commit)(self.raw.0) }
    }

    pub fn clear_stopping(self) {
        self.write(self.host.layout.job_terminate, 0u8);
    }

    pub fn stop(self) {
        // SAFETY: the job is live.
        unsafe { (self.host.fio_mark_td_terminate)(self.raw.0) }
    }

    pub fn go_on(self) -> Result<()> {
        if self.is_stopping() {
            Err(Error::stopped())
        } else {
            Ok(())
        }
    }

    pub fn has_error(self) -> bool {
        self.read::<i32>(self.host.layout.job_error) != 0
    }

    /// Makes fio report the job as failed, unless it has an error already.
    pub fn set_error(self, error: &Error) {
        if self.has_error() {
            return;
        }
        let mut text = [0u8; ERROR_TEXT_SIZE];
        let summary = error.message.split(';').next().unwrap_or_default();
        let length = summary.floor_char_boundary(ERROR_TEXT_SIZE - 1);
        text[..length].copy_from_slice(&summary.as_bytes()[..length]);
        // No confirmed field lies beyond the text, so a build between releases may have moved it.
        if self.host.version.matches('-').count() == 1 {
            self.write(self.host.layout.job_error_text, text);
        }
        self.write(self.host.layout.job_error, error.errno);
    }

    pub fn complain(self, error: &Error) {
        host::log_error(&format!("fiorpma: {}: error: {error}", self.name()));
    }

    pub fn say(self, text: &str) {
        console::routine(&format!("fiorpma: {}: {text}", self.name()));
    }

    pub fn warn(self, text: impl std::fmt::Display) {
        console::warning(&format!("fiorpma: {}: note: {text}", self.name()));
    }

    pub fn note(self, text: impl std::fmt::Display) {
        self.say(&format!("note: {text}"));
    }

    /// Starts the job's run time, CPU time and counts afresh.
    pub fn reset_statistics(self) {
        // SAFETY: the job is live.
        unsafe { (self.host.reset_all_stats)(self.raw.0) }
    }

    pub fn mark_submitted(self, count: usize) {
        // SAFETY: the job is live.
        unsafe { (self.host.io_u_mark_submit)(self.raw.0, count as u32) }
    }

    /// After a change to the ramp options.
    pub fn reconsider_ramp(self) {
        if let Some(init) = self.host.td_ramp_period_init {
            // SAFETY: the job is live.
            unsafe { init(self.raw.0) };
        }
    }
}

/// fio's own clock, so that our stamps and its stamps can be subtracted.
impl Clock for Job {
    #[inline]
    fn now(&self) -> Duration {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` outlives the call, and the second argument is only for debugging.
        unsafe { (self.host.fio_gettime)(&mut time, ptr::null_mut()) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
