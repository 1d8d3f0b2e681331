//! One fio job (`struct thread_data`), safe to use once its layout is confirmed.

use std::{
    ffi::{CStr, c_char},
    mem::offset_of,
    ptr::{self, NonNull},
    time::Duration,
};

use super::{
    host::{self, Host, Struct, host},
    layout,
    tables::{MAGIC, Ops, OptionBlock},
};
use crate::{
    config::Place,
    error::{Error, Result},
    options::OPTIONS,
    pacer::Clock,
    transport::Buffers,
};

/// The size of `td->verror`.
const ERROR_TEXT_SIZE: usize = 128;
/// `off1` to `off6`, and the most choices that an option has.
const OPTION_OFFSETS: usize = 6;
const OPTION_CHOICES: usize = 32;
/// FIO_OPT_STR_SET, as a distance from FIO_OPT_BOOL.
const TYPE_FLAG_AFTER_BOOL: usize = 2;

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
    fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the layout is confirmed, and this module reads each field as its own type.
        unsafe { self.raw.read(offset) }
    }

    #[inline]
    fn write<T: Copy>(self, offset: usize, value: T) {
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

    /// Whether fio has found no more I/O to do, and so has stopped the job itself.
    pub fn is_out_of_work(self) -> bool {
        self.read::<i32>(self.host.layout.job_done) != 0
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
        host::log_note(&format!("fiorpma: {}: {text}", self.name()));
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

/// The engine's options.
impl Job {
    fn option_block(self) -> *mut OptionBlock {
        self.read(self.host.layout.job_engine_options)
    }

    pub fn engine_option(self, name: &str) -> Option<String> {
        let index = OPTIONS
            .iter()
            .position(|spec| spec.name.to_bytes() == name.as_bytes());
        // SAFETY: the block is confirmed, and fio has put null or a string into each value.
        unsafe { text_at((*self.option_block()).values[index.expect("a listed option")]) }
    }

    /// Keeps two numbers from fio's main process for the job.
    pub fn save(self, numbers: [u64; 2]) {
        // SAFETY: the block is confirmed, and is this job's alone.
        unsafe {
            (
                (*self.option_block()).has_saved,
                (*self.option_block()).saved,
            ) = (1, numbers)
        };
    }

    pub fn saved(self) -> Option<[u64; 2]> {
        // SAFETY: as for `save`.
        let block = unsafe { &*self.option_block() };
        (block.has_saved != 0).then_some(block.saved)
    }
}

/// fio's own options, found by name in its table of them. A name that fio lacks is a bug here.
impl Job {
    fn find(self, name: &CStr) -> Option<Struct> {
        // SAFETY: the name is terminated.
        Some(Struct(unsafe {
            (self.host.fio_option_find)(name.as_ptr())
        }))
        .filter(|option| !option.0.is_null())
    }

    pub fn knows(self, name: &CStr) -> bool {
        self.find(name).is_some()
    }

    /// The option's type, and the offsets of its fields in the job: one, or one for each direction.
    fn fields(self, name: &CStr) -> (usize, impl Iterator<Item = usize>) {
        let (layout, option) = (
            &self.host.layout,
            self.find(name)
                .unwrap_or_else(|| panic!("fio has no option {name:?}")),
        );
        // SAFETY: it is an entry of fio's static table.
        let (kind, offsets): (u32, [u32; OPTION_OFFSETS]) = unsafe {
            (
                option.read(layout.option_type),
                option.read(layout.option_offsets),
            )
        };
        let offsets = offsets.into_iter().take_while(|&offset| offset != 0);
        (
            kind as usize,
            offsets.map(|offset| layout.job_options + offset as usize),
        )
    }

    fn is_narrow(self, kind: usize) -> bool {
        let layout = &self.host.layout;
        [
            layout.type_choice,
            layout.type_int,
            layout.type_bool,
            layout.type_bool + TYPE_FLAG_AFTER_BOOL,
        ]
        .contains(&kind)
    }

    pub fn numbers(self, name: &CStr) -> impl Iterator<Item = u64> {
        let (kind, offsets) = self.fields(name);
        assert!(kind != self.host.layout.type_text);
        offsets.map(move |offset| {
            if self.is_narrow(kind) {
                self.read::<u32>(offset).into()
            } else {
                self.read(offset)
            }
        })
    }

    pub fn number(self, name: &CStr) -> u64 {
        self.numbers(name).next().unwrap_or(0)
    }

    pub fn set(self, name: &CStr, value: u64) {
        let (kind, offsets) = self.fields(name);
        assert!(kind != self.host.layout.type_text);
        offsets.for_each(|offset| {
            if self.is_narrow(kind) {
                self.write(offset, value as u32)
            } else {
                self.write(offset, value)
            }
        });
    }

    pub fn text(self, name: &CStr) -> Option<String> {
        let (kind, mut offsets) = self.fields(name);
        assert!(kind == self.host.layout.type_text);
        // SAFETY: fio keeps null or a string in an option of this type.
        unsafe { text_at(self.read(offsets.next()?)) }
    }

    /// Whether the user gave the option, as against its default.
    pub fn is_set(self, name: &CStr) -> bool {
        let options = self.host.layout.job_options;
        // SAFETY: these are the job's options, and the offset is one of fio's own.
        self.fields(name).1.next().is_some_and(|offset| unsafe {
            (self.host.fio_option_is_set)(self.raw.0.add(options), (offset - options) as u32)
        })
    }

    /// The number that `word` stands for in this option, which differs between releases.
    pub fn choice(self, name: &CStr, word: &str) -> u64 {
        let (layout, option) = (&self.host.layout, self.find(name));
        let value = (0..OPTION_CHOICES).find_map(|index| {
            let choice = layout.option_choices + index * layout.choice_size;
            // SAFETY: each choice of a static entry starts with null or its word, then its value.
            unsafe {
                (text_at(option?.read(choice))? == word)
                    .then(|| option.map(|option| option.read::<u32>(choice + 8)))?
            }
        });
        value
            .unwrap_or_else(|| panic!("fio has no {name:?}={word}"))
            .into()
    }

    pub fn is(self, name: &CStr, word: &str) -> bool {
        self.number(name) == self.choice(name, word)
    }
}

/// # Safety
/// `text` must be null or a terminated string.
unsafe fn text_at(text: *const c_char) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller vouches for it.
    let text = unsafe { CStr::from_ptr(text) };
    Some(text.to_string_lossy().into_owned())
}
