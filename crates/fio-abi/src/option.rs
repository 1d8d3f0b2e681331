//! fio's own options of a job, found by name in fio's table of them.

use std::ffi::{CStr, c_char};

use crate::{
    host::Host,
    layout::{FioOption, ThreadData},
    raw::{Field, Struct},
};

/// The length of an option's array of choices.
const MOST_CHOICES: usize = 32;

/// One option of one job. Its type in fio's table decides how it is read and written, and a use
/// that does not suit that type panics.
pub struct JobOption<'a> {
    job: &'a Struct<ThreadData>,
    host: &'static Host,
    entry: Struct<FioOption>,
}

enum Number {
    Narrow(Field<ThreadData, u32>),
    Wide(Field<ThreadData, u64>),
}

impl<'a> JobOption<'a> {
    pub(crate) fn find(
        job: &'a Struct<ThreadData>,
        host: &'static Host,
        name: &CStr,
    ) -> Option<Self> {
        // SAFETY: the name is terminated, and the result is null or an entry of a static table.
        let entry = unsafe { Struct::new((host.fio_option_find)(name.as_ptr())) };
        (!entry.start().is_null()).then_some(Self { job, host, entry })
    }

    /// The option's first value.
    pub fn get(&self) -> u64 {
        self.values().next().unwrap_or(0)
    }

    /// An option has one value, or one for each direction, or a least and a most for each.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.numbers().map(|number| match number {
            Number::Narrow(field) => self.job.get(&field).into(),
            Number::Wide(field) => self.job.get(&field),
        })
    }

    /// Sets all of the option's values.
    pub fn set(&self, value: u64) {
        self.numbers().for_each(|number| match number {
            Number::Narrow(field) => self.job.set(&field, value as u32),
            Number::Wide(field) => self.job.set(&field, value),
        });
    }

    pub fn text(&self) -> Option<String> {
        assert!(
            self.kind() == self.host.layout.type_text,
            "{:?} is no text",
            self.name()
        );
        // SAFETY: fio keeps null or a string in an option of this type.
        let field = unsafe { Field::at(self.offsets().next()?) };
        Some(self.job.text(&field)?.to_string_lossy().into())
    }

    /// Of a list of fractions: the bytes of the first, and how many decimals the list has.
    pub(crate) fn first_and_precision(&self) -> ([u8; 8], u32) {
        let mut offsets = self.offsets();
        // SAFETY: the fields are only peeked at.
        let (first, precision) = unsafe {
            (
                offsets.next().map(|it| Field::at(it)),
                offsets.next().map(|it| Field::at(it)),
            )
        };
        (
            first.and_then(|it| self.job.peek(&it)).unwrap_or_default(),
            precision
                .and_then(|it| self.job.peek(&it))
                .unwrap_or_default(),
        )
    }

    /// Whether the user gave the option, as against its default.
    pub fn is_given(&self) -> bool {
        let layout = &self.host.layout;
        let options = self.job.inner(&layout.job_options);
        let [offset, ..] = self.entry.get(&layout.option_offsets);
        // SAFETY: these are the job's options, and the offset is one of fio's own.
        offset != 0 && unsafe { (self.host.fio_option_is_set)(options.start(), offset) }
    }

    /// The number that `word` stands for, which differs between releases.
    pub fn choice(&self, word: &CStr) -> u64 {
        let found = self.choices().find(|&(known, _)| known == word);
        let (_, value) = found.unwrap_or_else(|| panic!("fio has no {:?}={word:?}", self.name()));
        value.into()
    }

    pub fn is(&self, word: &CStr) -> bool {
        self.get() == self.choice(word)
    }

    pub fn choose(&self, word: &CStr) {
        self.set(self.choice(word));
    }

    fn name(&self) -> &CStr {
        let name = self.entry.text(&self.host.layout.option_name);
        name.unwrap_or_default()
    }

    fn kind(&self) -> u32 {
        self.entry.get(&self.host.layout.option_type)
    }

    fn choices(&self) -> impl Iterator<Item = (&CStr, u32)> {
        let layout = &self.host.layout;
        (0..MOST_CHOICES).filter_map(|index| {
            let start = layout.option_choices.offset() + index * layout.choice_size as usize;
            // SAFETY: each choice starts with null or its word, which its value follows.
            let (word, value) = unsafe {
                (
                    Field::at(start),
                    Field::at(start + size_of::<*const c_char>()),
                )
            };
            Some((self.entry.text(&word)?, self.entry.get(&value)))
        })
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        let layout = &self.host.layout;
        let offsets = self.entry.get(&layout.option_offsets).into_iter();
        let used = offsets.take_while(|&offset| offset != 0);
        used.map(|offset| layout.job_options.offset() + offset as usize)
    }

    fn numbers(&self) -> impl Iterator<Item = Number> {
        let (layout, kind) = (&self.host.layout, self.kind());
        // Without choices, an option of that type is parsed by a callback into who knows what.
        let is_narrow = [layout.type_int, layout.type_bool, layout.type_flag].contains(&kind)
            || (kind == layout.type_choice && self.choices().next().is_some());
        let wide = [
            layout.type_size,
            layout.type_time,
            layout.type_range,
            layout.type_long,
        ];
        let is_wide = wide.contains(&kind) || layout.type_zoned_size == Some(kind);
        assert!(is_narrow || is_wide, "{:?} is no number", self.name());
        // SAFETY: fio's parser stores a value of this type at each of these offsets.
        self.offsets().map(move |offset| unsafe {
            match is_narrow {
                true => Number::Narrow(Field::at(offset)),
                false => Number::Wide(Field::at(offset)),
            }
        })
    }
}
