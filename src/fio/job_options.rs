//! A job's options: the engine's, and fio's own.

use std::ffi::{CStr, c_char};

use super::{host::Struct, job::Job, tables::OptionBlock};
use crate::options::OPTIONS;

/// `off1` to `off6`, and the most choices that an option has.
const OPTION_OFFSETS: usize = 6;
const OPTION_CHOICES: usize = 32;
/// FIO_OPT_STR_SET, as a distance from FIO_OPT_BOOL.
const TYPE_FLAG_AFTER_BOOL: usize = 2;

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
