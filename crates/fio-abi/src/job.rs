//! One fio job (`struct thread_data`).

use std::{
    ffi::CStr,
    ptr::{self, NonNull},
    rc::Rc,
    time::Duration,
};

use fio_layout::Origin;

use crate::{
    engine_options::{self, Block, MAGIC},
    error::Error,
    host::{Host, host},
    io::{Io, IoId, timespec},
    layout::{ERROR_TEXT_SIZE, IoU, ThreadData},
    option::JobOption,
    raw::{Field, Struct},
};

/// What `commit` returns when it is called to make fio record an error.
pub(crate) const TRIAL_FAILURE: i32 = -libc::EOWNERDEAD;

/// An engine only ever borrows it, for the length of one call.
pub struct Job {
    pub(crate) raw: Struct<ThreadData>,
    pub(crate) host: &'static Host,
    pub(crate) block: Struct<Block>,
    /// Empty before fio has made its units, and once it starts to free them.
    pub(crate) units: Vec<Struct<IoU>>,
    pub(crate) buffers: Option<Buffers>,
    engine_name: &'static CStr,
}

/// The memory of all of a job's I/O units. It stays for as long as any copy of this does.
#[derive(Clone)]
pub struct Buffers(pub(crate) Rc<NonNull<[u8]>>);

impl Buffers {
    /// A card may write to them at any time.
    pub fn bytes(&self) -> NonNull<[u8]> {
        *self.0
    }
}

impl Job {
    /// Checks, without writing, that fields at both ends of the struct are where they should be.
    pub(crate) fn confirm(raw: Struct<ThreadData>, plugin: &str) -> Result<Self, Error> {
        let (host, layout) = (host(), &host().layout);
        let table = raw.peek(&layout.job_ops);
        let mut engines = host.engines.iter();
        let ops = engines.find(|ops| Some(ops.table().start()) == table);
        let engine_name = ops.ok_or_else(|| host.mismatch("io_ops"))?.name;
        let block = raw.peek(&layout.job_engine_options);
        // SAFETY: the block is kept only if it has the magic value, and lives as long as its job.
        let block = unsafe { Struct::new(block.unwrap_or(ptr::null_mut())) };
        if block.peek(&Block::magic()) != Some(MAGIC) {
            let mut error = host.mismatch("eo");
            error.message += &format!(
                "; {} must not be set",
                engine_options::check_option_name(plugin)
            );
            return Err(error);
        }
        Ok(Self {
            raw,
            host,
            block,
            units: Vec::new(),
            buffers: None,
            engine_name,
        })
    }

    /// Has fio itself record an error, to see where that goes, and clears it again. No other field
    /// that can be confirmed lies beyond the text. The job must have no driver yet.
    pub(crate) fn confirm_error_fields(&self) -> Result<(), Error> {
        let (host, layout) = (self.host, &self.host.layout);
        // SAFETY: the job is live. fio calls `commit`, and records its failure.
        unsafe { (host.td_io_getevents)(self.raw.start(), 1, 1, ptr::null()) };
        if self.raw.peek(&layout.job_error) != Some(TRIAL_FAILURE) {
            return Err(host.mismatch("error"));
        }
        let text = self.raw.peek(&layout.job_error_text);
        if !text.is_some_and(|text| text.starts_with(b"file:")) {
            return Err(host.mismatch("verror"));
        }
        self.raw.set(&layout.job_error_text, [0; ERROR_TEXT_SIZE]);
        self.raw.set(&layout.job_error, 0);
        Ok(())
    }

    pub fn layout_origin(&self) -> &Origin {
        &self.host.origin
    }

    pub fn fio_version(&self) -> &str {
        &self.host.version
    }

    /// The name of the [`Ops`](crate::Ops) that `ioengine=` has chosen.
    pub fn engine_name(&self) -> &CStr {
        self.engine_name
    }

    /// The job's place among all of fio's jobs, from 0.
    pub fn number(&self) -> u32 {
        self.raw.get(&self.host.layout.job_number) - 1
    }

    /// The job's place among the clones that `numjobs` makes, from 0. `None` if it has none.
    pub fn clone_number(&self) -> Option<u32> {
        let clone = self.raw.get(&self.host.layout.job_clone);
        // Only the first clone keeps numjobs.
        (clone > 0 || self.option(c"numjobs").get() > 1).then_some(clone)
    }

    /// The job's `numjobs`. With `create_serialize=0`, a clone after the first gives 1.
    pub fn clones(&self) -> u64 {
        let saved = self.block.get(&Block::saved()).clones;
        self.option(c"numjobs").get().max(saved).max(1)
    }

    /// The job's name in messages, which tells its clones apart.
    pub fn label(&self) -> String {
        let name = self.option(c"name").text().unwrap_or_default();
        match self.clone_number() {
            Some(clone) => format!("{name}.{clone}"),
            None => name,
        }
    }

    /// One of fio's own options. Panics if this fio lacks it.
    pub fn option(&self, name: &CStr) -> JobOption<'_> {
        let option = self.find_option(name);
        option.unwrap_or_else(|| panic!("fio has no option {name:?}"))
    }

    pub fn find_option(&self, name: &CStr) -> Option<JobOption<'_>> {
        JobOption::find(&self.raw, self.host, name)
    }

    /// What the job gives for one of the engine's options. Panics if the engine lacks it.
    pub fn engine_option(&self, name: &str) -> Option<String> {
        let mut options = self.host.options.iter();
        let index = options.position(|option| option.name.to_bytes() == name.as_bytes());
        // SAFETY: the table was made from these options.
        let value = unsafe { Block::value(index.expect("the engine has this option")) };
        Some(self.block.text(&value)?.to_string_lossy().into())
    }

    /// Panics if the job has no such unit now.
    pub fn io(&self, id: IoId) -> Io<'_> {
        let (raw, layout) = (&self.units[id as usize], &self.host.layout);
        Io { raw, layout }
    }

    /// See [`crate::now`].
    pub fn now(&self) -> Duration {
        self.host.now()
    }

    /// `None` if this fio cannot be asked.
    pub fn is_ramping(&self) -> Option<bool> {
        // SAFETY: the job is live.
        (self.host.in_ramp_time).map(|is_ramping| unsafe { is_ramping(self.raw.start()) })
    }

    /// True after a signal or `exitall`, and also once the job has run its course.
    pub fn is_stopping(&self) -> bool {
        self.raw.get(&self.host.layout.job_terminate) != 0
    }

    /// True after a signal or `exitall` alone, since only then does fio clear `startdelay`.
    pub fn is_interrupted(&self) -> bool {
        self.option(c"startdelay").get() == 0
    }

    /// fio passes no signal on to a job that is stopping already. Call this during a long wait
    /// of such a job, and [`Self::stop`] after it.
    pub fn allow_interrupt(&self) {
        self.raw.set(&self.host.layout.job_terminate, 0);
    }

    pub fn stop(&self) {
        // SAFETY: the job is live.
        unsafe { (self.host.fio_mark_td_terminate)(self.raw.start()) }
    }

    /// Starts the job's run time, CPU time and counts afresh.
    pub fn reset_statistics(&self) {
        // SAFETY: the job is live.
        unsafe { (self.host.reset_all_stats)(self.raw.start()) }
    }

    pub(crate) fn regrow_logs(&self) {
        // SAFETY: the job is live.
        unsafe { (self.host.regrow_logs)(self.raw.start()) }
    }

    /// Has fio report percentiles of `lat` in place of `clat`. False if it cannot be made to.
    ///
    /// fio samples by a copy of the option, which it has made by now. No layout says where that is,
    /// so it is found by the copies of the other options for percentiles around it.
    pub fn report_lat_percentiles(&self) -> bool {
        const FARTHEST: usize = 4096;
        let [clat, lat, slat] = [c"clat_percentiles", c"lat_percentiles", c"slat_percentiles"]
            .map(|name| self.option(name));
        let (first, precision) = self.option(c"percentile_list").first_and_precision();
        let flags = [clat.get(), lat.get(), slat.get(), 0].map(|it| (it as u32).to_ne_bytes());
        let copies = [
            flags.as_flattened(),
            &u64::from(precision).to_ne_bytes(),
            &first,
        ]
        .concat();
        let start = self.host.layout.job_number.offset();
        let found = (start..start + FARTHEST).step_by(4).find(|&offset| {
            // SAFETY: the field is only peeked at.
            let bytes: Option<[u8; 32]> = self.raw.peek(&unsafe { Field::at(offset) });
            bytes.is_some_and(|bytes| bytes[..] == copies)
        });
        let Some(offset) = found else { return false };
        // SAFETY: that is the second of the flags.
        self.raw.set(&unsafe { Field::at(offset + 4) }, 1u32);
        lat.set(1);
        clat.set(0);
        true
    }

    /// Has fio count a submission of so many units.
    pub fn mark_submitted(&self, count: usize) {
        // SAFETY: the job is live.
        unsafe { (self.host.io_u_mark_submit)(self.raw.start(), count as u32) }
    }

    /// Has fio take a unit's `slat` sample.
    pub fn mark_issued(&self, id: IoId, time: Duration) {
        let io = self.io(id);
        io.set_issue_time(time);
        // SAFETY: both are live, and the unit is the job's.
        unsafe { (self.host.io_u_queued)(self.raw.start(), io.raw.start()) }
    }

    #[cold]
    pub(crate) fn note_last_issue(&self) {
        (self.raw).set(&self.host.layout.job_last_issue, timespec(self.now()));
    }

    /// The N of a sequential `rw=write:N` and its like: how many bytes fio skips after each I/O.
    pub fn sequential_gap(&self) -> i64 {
        let layout = &self.host.layout;
        (self.raw.inner(&layout.job_options)).get(&layout.options_sequential_gap)
    }

    /// Makes a change to the ramp options count.
    pub fn reconsider_ramp(&self) {
        if let Some(init) = self.host.td_ramp_period_init {
            // SAFETY: the job is live.
            unsafe { init(self.raw.start()) };
        }
    }

    /// Lets go of the units and their memory, which fio is about to free. If an engine has kept a
    /// copy of the buffers, fio does not get them back.
    pub(crate) fn release_buffers(&mut self) {
        self.units.clear();
        let is_kept = |Buffers(buffers)| Rc::strong_count(&buffers) > 1;
        if self.buffers.take().is_some_and(is_kept) {
            self.raw.set(&self.host.layout.job_buffers, ptr::null_mut());
            self.raw.set(&self.host.layout.job_buffers_size, 0);
        }
    }

    pub fn has_error(&self) -> bool {
        self.raw.get(&self.host.layout.job_error) != 0
    }

    /// Makes fio report the job as failed, unless it has an error already.
    pub(crate) fn set_error(&self, error: &Error) {
        if self.has_error() {
            return;
        }
        let mut text = [0u8; ERROR_TEXT_SIZE];
        let summary = error.message.split(';').next().unwrap_or_default();
        let length = (0..ERROR_TEXT_SIZE).rfind(|&length| summary.is_char_boundary(length));
        let summary = &summary.as_bytes()[..length.unwrap_or(0)];
        text[..summary.len()].copy_from_slice(summary);
        self.raw.set(&self.host.layout.job_error_text, text);
        self.raw.set(&self.host.layout.job_error, error.errno);
    }
}
