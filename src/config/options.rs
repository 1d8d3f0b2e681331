//! How the values of the engine's options are read. All are text to fio.

use std::{ops::RangeInclusive, time::Duration};

use parse_size::ByteSuffix;
use record::Word;
pub use record::options::{OPTIONS, Side};

use crate::error::{Error, Result, ensure, failure};

/// No deadline is further off, so that sums of times cannot overflow.
const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// The options that a job has set, by name.
#[derive(Clone, Copy)]
pub struct Values<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Values<'_> {
    pub fn text(self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned())
    }

    /// For each blank before the `=` of an engine's option, fio repeats one more of the value's last
    /// characters, so that `io_timeout = 5` comes as 55. Only a blank after the `=` is left to show it.
    pub fn refuse_garbled(self) -> Result<()> {
        for name in OPTIONS.iter().filter_map(|spec| spec.name.to_str().ok()) {
            let value = self.0(name).unwrap_or_default();
            let repeats = |count| {
                let (rest, end) = value.as_bytes().split_at(value.len() - count);
                rest.ends_with(end) && !end.trim_ascii().is_empty()
            };
            ensure!(
                !(value.starts_with(char::is_whitespace) && (1..value.len()).any(repeats)),
                EINVAL,
                "{name} came as {}, and fio repeats the end of an engine's option that has a \
                 blank before its `=`; write {name}=VALUE, with no blanks round the `=`",
                match name {
                    "token" => "a word whose end is repeated".to_owned(),
                    _ => format!("{:?}", value.trim()),
                }
            );
        }
        Ok(())
    }

    fn parse<T>(
        self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parsed = |text: String| {
            parse(&text.to_lowercase()).ok_or_else(|| invalid(name, &text, expected))
        };
        self.text(name).map(parsed).transpose()
    }

    pub fn choice<T: Word>(self, name: &str) -> Result<Option<T>> {
        self.parse(name, &T::words().join(" or "), |text| {
            T::VARIANTS
                .iter()
                .copied()
                .find(|value| value.word() == text)
        })
    }

    pub fn switch(self, name: &str) -> Result<Option<bool>> {
        self.parse(name, "0 or 1", |text| match text {
            "1" | "true" | "yes" | "on" => Some(true),
            "0" | "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn number(self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse(name, &expected, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    /// As in fio, `4k`, `4kB` and `4KiB` are all 4096.
    pub fn size(self, name: &str, most: u64) -> Result<Option<u64>> {
        let expected = format!("a size of up to {}g, such as 512k or 16MiB", most >> 30);
        let sizes = parse_size::Config::new().with_binary();
        self.parse(name, &expected, |text| {
            sizes.parse_size(text).ok().filter(|&size| size <= most)
        })
    }

    /// `10k` is 10000. A fraction, which would be rounded, is refused.
    pub fn rate(self, name: &str, most: u64) -> Result<Option<u64>> {
        let expected = format!("a whole number from 1 to {most}, such as 2000 or 50k");
        let rates = parse_size::Config::new().with_byte_suffix(ByteSuffix::Deny);
        self.parse(name, &expected, |text| {
            let is_whole = text.parse().map_or(true, |it: f64| it.fract() == 0.0);
            let rate = rates.parse_size(text).ok().filter(|_| is_whole);
            rate.filter(|rate| (1..=most).contains(rate))
        })
    }

    pub fn microseconds(self, name: &str) -> Result<Option<Duration>> {
        self.parse(
            name,
            "a number of microseconds, or a time such as 2ms",
            |text| duration(text, "us"),
        )
    }

    /// A bare number could be meant as seconds, as microseconds or as the exponent that cards take.
    pub fn ack_timeout(self, name: &str) -> Result<Option<Duration>> {
        let expected = "a time with its unit, from 1us to 1h, such as 500us or 4ms";
        let range = Duration::from_micros(1)..=Duration::from_secs(3600);
        self.parse(name, expected, |text| {
            duration(text, "").filter(|time| range.contains(time))
        })
    }

    /// The inner `None` is no limit.
    pub fn timeout(self, name: &str) -> Result<Option<Option<Duration>>> {
        let expected =
            "a time from 1ms to 365d, such as 10s, 500ms or a bare number of seconds, or none";
        self.parse(name, expected, |text| match text {
            "none" => Some(None),
            _ => duration(text, "s")
                .filter(|limit| limit.as_millis() > 0)
                .map(Some),
        })
    }
}

fn duration(text: &str, bare_unit: &str) -> Option<Duration> {
    let is_bare = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    let unit = if is_bare { bare_unit } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .ok()
        .filter(|&time| time <= LONGEST_TIME)
}

pub fn invalid(name: &str, text: &str, expected: &str) -> Error {
    failure!(
        EINVAL,
        "{name}={} is not valid; give {expected}",
        text.escape_debug()
    )
}
