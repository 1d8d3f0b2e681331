//! The engine's options, and how their values are read. All are text to fio.

use std::{ffi::CStr, ops::RangeInclusive, time::Duration};

use crate::error::{Error, Result, ensure, failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

pub struct Spec {
    pub name: &'static CStr,
    pub only_for: Option<Side>,
    pub help: &'static CStr,
}

const fn spec(name: &'static CStr, only_for: Option<Side>, help: &'static CStr) -> Spec {
    Spec {
        name,
        only_for,
        help,
    }
}

const BOTH: Option<Side> = None;
const CLIENT: Option<Side> = Some(Side::Client);
const SERVER: Option<Side> = Some(Side::Server);

#[rustfmt::skip]
pub const OPTIONS: [Spec; 23] = [
    spec(c"role", BOTH, c"client or server (required)"),
    spec(c"transport", BOTH, c"rdma (default), or shm: one host, no RDMA device"),
    spec(c"serverip", BOTH, c"The server's IPv4 or IPv6 address or host name (required for rdma)"),
    spec(c"port", BOTH, c"Clone i of a job uses port + i (default 7204)"),
    spec(c"rdma_api", BOTH, c"verbs (default) or librpma: the library that drives the card"),
    spec(c"inline_size", BOTH, c"The largest write or message that is posted inline (default 256, if the card grants it)"),
    spec(c"tos", BOTH, c"The type of service, 0 to 255. On RoCE its top six bits are the DSCP"),
    spec(c"relaxed_ordering", BOTH, c"1: register data memory with PCIe relaxed ordering (default 0)"),
    spec(c"busy_wait_polling", BOTH, c"1 (default): spin for completions. 0: block until one comes"),
    spec(c"spin_time", BOTH, c"Microseconds to keep polling before blocking (default 0)"),
    spec(c"wire", BOTH, c"auto (default): the fast protocol if both ends have it; or classic"),
    spec(c"cq_mod", BOTH, c"Ask for a send completion every N work requests (default from the depth)"),
    spec(c"connect_timeout", BOTH, c"How long to wait for the other end (client 30s, server none)"),
    spec(c"io_timeout", BOTH, c"How long the other end may fail to answer (default 10s)"),
    spec(c"announce", BOTH, c"0: print only errors. 1: under fio --server, send routine lines to the fio client too"),
    spec(c"report_file", BOTH, c"Write the run's conditions and counters there as JSON; - for fio's log"),
    spec(c"method", CLIENT, c"Client: gpspm (default), apm, or flush: the RDMA FLUSH operation"),
    spec(c"persist", CLIENT, c"Client: write (default), fsync or never"),
    spec(c"sourceip", CLIENT, c"Client: the local address, and so the card, to connect from"),
    spec(c"shared_port", CLIENT, c"Client: 1 connects all clones to port (default 0)"),
    spec(c"direct_write_to_pmem", SERVER, c"Server: 1 if it is set up so that APM is persistent (default 0)"),
    spec(c"connections", SERVER, c"Server: clients served at once, each in its own slice (default 1)"),
    spec(c"keep_serving", SERVER, c"Server: 1 waits for the next client instead of ending (default 0)"),
];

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
                "{name} came as {:?}, and fio repeats the end of an engine's option that has a \
                 blank before its `=`; write {name}=VALUE, with no blanks round the `=`",
                value.trim()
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

    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        self.parse(name, &words.join(" or "), |text| {
            choices
                .iter()
                .find(|&&(word, _)| word == text)
                .map(|&(_, value)| value)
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

    pub fn microseconds(self, name: &str) -> Result<Option<Duration>> {
        self.parse(
            name,
            "a number of microseconds, or a time such as 2ms",
            |text| duration(text, "us"),
        )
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
