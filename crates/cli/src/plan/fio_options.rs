//! fio's own options in a plan. Each value is read and printed anew, so that no text of a plan
//! reaches a job file.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    point::Point,
    values::{Switch, Within, duration},
    words::Pattern,
};
use crate::units::Size;

/// A fio has room for this many.
const MOST_ZONES: usize = 64;

/// What a point must be, or fio would ignore the option, or the engine refuse it.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    RandomOffsets,
    Rate,
    NoPace,
    Other(&'static str),
}

type Read = fn(&str) -> Result<String, String>;

/// None runs a command, names a file, changes what is counted, or sets what an axis sets.
const ALLOWED: [(&str, Read, Needs); 13] = [
    ("blockalign", size, Needs::RandomOffsets),
    (
        "buffer_compress_chunk",
        size,
        Needs::Other("buffer_compress_percentage"),
    ),
    (
        "buffer_compress_percentage",
        number::<0, 100>,
        Needs::Nothing,
    ),
    ("dedupe_percentage", number::<0, 100>, Needs::Nothing),
    ("percentage_random", number::<0, 100>, Needs::RandomOffsets),
    ("random_distribution", distribution, Needs::RandomOffsets),
    ("randrepeat", switch, Needs::Nothing),
    ("randseed", number::<0, { u32::MAX }>, Needs::Nothing),
    ("rate_process", process, Needs::Rate),
    ("refill_buffers", switch, Needs::Nothing),
    ("thinktime", micros, Needs::NoPace),
    (
        "thinktime_blocks",
        number::<1, { 1 << 30 }>,
        Needs::Other("thinktime"),
    ),
    ("zero_buffers", switch, Needs::Nothing),
];

/// fio's options that a plan has keys for.
const PLAN_KEYS: [(&[&str], &str); 8] = [
    (&["bs", "blocksize", "bsrange", "bssplit"], "block_size"),
    (&["iodepth"], "depth"),
    (&["iodepth_batch", "iodepth_batch_submit"], "batch"),
    (&["numjobs"], "threads"),
    (
        &["rw", "readwrite", "rwmixread", "rwmixwrite"],
        "read_percent and pattern",
    ),
    (&["rate", "rate_iops"], "rate"),
    (&["fsync", "fdatasync", "sync"], "persist"),
    (&["size", "runtime", "ramp_time"], "key of that name"),
];

/// Sorted by name. The list lasts as long as the command, so that a [`Point`] can be copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "BTreeMap<String, String>")]
pub struct FioOptions(&'static [(&'static str, String)]);

impl FioOptions {
    pub fn new<'a>(given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut all = BTreeMap::new();
        for (name, value) in given {
            let (name, read, _) = allowed(&name.trim().to_lowercase())?;
            let value = read(&value.trim().to_lowercase());
            let value = value.map_err(|why| format!("fio's {name}: {why}"))?;
            if all.insert(name, value).is_some() {
                return Err(format!("fio's {name} is given twice"));
            }
        }
        Ok(Self(Vec::from_iter(all).leak()))
    }

    pub fn iter(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0.iter().map(|(name, value)| (*name, &**value))
    }

    pub fn get(self, wanted: &str) -> Option<&'static str> {
        Some(self.iter().find(|&(name, _)| name == wanted)?.1)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Those that a baseline follows. It has no pace.
    pub fn unpaced(self) -> Self {
        let sets_pace = |name: &str| name == "rate_process" || name.starts_with("thinktime");
        if !self.iter().any(|(name, _)| sets_pace(name)) {
            return self;
        }
        let others = self.0.iter().filter(|(name, _)| !sets_pace(name));
        Self(Vec::from_iter(others.cloned()).leak())
    }

    /// A point must not be listed under an option that does nothing to it.
    pub fn check(self, point: &Point) -> Result<()> {
        for (name, _, needs) in ALLOWED {
            let (is_met, what) = match needs {
                Needs::Nothing => continue,
                Needs::RandomOffsets => (
                    point.pattern == Pattern::Random && !point.append_log,
                    "pattern = \"random\", and no log",
                ),
                Needs::Rate => (point.rate > 0, "a rate"),
                Needs::NoPace => (!point.is_paced(), "no rate, arrival_rate or offered"),
                Needs::Other(other) => (self.get(other).is_some(), other),
            };
            ensure!(
                is_met || self.get(name).is_none(),
                "fio's {name} needs {what}, at every point of its study"
            );
        }
        Ok(())
    }
}

fn allowed(name: &str) -> Result<(&'static str, Read, Needs), String> {
    if let Some((_, key)) = PLAN_KEYS.iter().find(|(names, _)| names.contains(&name)) {
        return Err(format!("the sweep sets fio's {name}: use the plan's {key}"));
    }
    ALLOWED.into_iter().find(|it| it.0 == name).ok_or_else(|| {
        let names = ALLOWED.iter().map(|it| it.0).join(", ");
        format!("{name:?} is not among the options of fio that a plan may set: {names}")
    })
}

fn number<const LEAST: u32, const MOST: u32>(text: &str) -> Result<String, String> {
    let digits = text.strip_suffix('%').filter(|_| MOST == 100);
    let Within::<LEAST, MOST>(number) = digits.unwrap_or(text).parse()?;
    Ok(number.to_string())
}

fn switch(text: &str) -> Result<String, String> {
    Ok(u8::from(text.parse::<Switch>()?.0).to_string())
}

fn size(text: &str) -> Result<String, String> {
    match text.parse()? {
        Size(bytes @ 1..=record::limits::MAX_BLOCK) => Ok(bytes.to_string()),
        _ => Err(format!("{text:?} is not from 1 B to 1 GiB")),
    }
}

/// As in fio, a bare number counts microseconds.
fn micros(text: &str) -> Result<String, String> {
    let time = duration(text).or_else(|| duration(&format!("{text}us")));
    match time.map(|it| (it.as_micros(), it.subsec_nanos() % 1000)) {
        Some((micros @ 1..=1_000_000, 0)) => Ok(format!("{micros}us")),
        _ => Err(format!(
            "{text:?} is not whole microseconds from \"1us\" to \"1s\""
        )),
    }
}

fn process(text: &str) -> Result<String, String> {
    let known = ["linear", "poisson"].into_iter().find(|&it| it == text);
    (known.map(String::from)).ok_or_else(|| format!("{text:?} is not linear or poisson"))
}

fn distribution(text: &str) -> Result<String, String> {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let skewed = |name: &str, is_valid: fn(f64) -> bool| {
        let skew = rest.trim().parse().ok();
        let skew = skew.filter(|&it| (1e-6..100.0).contains(&it) && is_valid(it));
        Some(format!("{name}:{}", skew?))
    };
    let read = match name.trim() {
        "random" if rest.is_empty() => Some("random".into()),
        "zipf" => skewed("zipf", |theta| theta != 1.0),
        "pareto" => skewed("pareto", |power| power < 1.0),
        "normal" => skewed("normal", |_| true),
        "zoned" => zones(rest),
        _ => None,
    };
    read.ok_or_else(|| {
        format!(
            "{text:?} is not random, zipf:THETA other than 1, pareto:POWER below 1, \
             normal:PERCENT below 100, or as in zoned:80/20:20/80, where each side adds up to 100"
        )
    })
}

/// Each is a percentage of the I/Os, and one of the workspace.
fn zones(text: &str) -> Option<String> {
    let percent = |text: &str| Some(text.parse::<Within<1, 100>>().ok()?.0);
    let zone = |text: &str| {
        text.split_once('/')
            .and_then(|(a, b)| percent(a).zip(percent(b)))
    };
    let all: Vec<_> = text.split(':').map(zone).collect::<Option<_>>()?;
    let sums = (all.iter()).fold((0, 0), |sums, it| (sums.0 + it.0, sums.1 + it.1));
    let mut zones = all.iter().map(|(ios, bytes)| format!("{ios}/{bytes}"));
    (all.len() <= MOST_ZONES && sums == (100, 100)).then(|| format!("zoned:{}", zones.join(":")))
}

impl fmt::Display for FioOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut all = self.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&all.join(" "))
    }
}

impl From<FioOptions> for BTreeMap<String, String> {
    fn from(options: FioOptions) -> Self {
        (options
            .iter()
            .map(|(name, value)| (name.into(), value.into())))
        .collect()
    }
}

impl<'de> Deserialize<'de> for FioOptions {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = BTreeMap::<String, String>::deserialize(deserializer)?;
        let all = all.iter().map(|(name, value)| (&**name, &**value));
        Self::new(all).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_printed_one_way_however_it_was_written() {
        for (name, value, printed) in [
            ("random_distribution", " Zipf : 1.20", "zipf:1.2"),
            (
                "random_distribution",
                "zoned:80/20: 20/80",
                "zoned:80/20:20/80",
            ),
            ("thinktime", "250", "250us"),
            ("thinktime", "1.5 ms", "1500us"),
            ("blockalign", "4KiB", "4096"),
            ("dedupe_percentage", "30%", "30"),
            ("refill_buffers", "true", "1"),
        ] {
            for value in [value, printed] {
                let options = FioOptions::new([(&*name.to_uppercase(), value)]).unwrap();
                assert_eq!(options.to_string(), format!("{name}={printed}"));
            }
        }
    }

    #[test]
    fn no_option_takes_text_that_fio_would_interpret() {
        let starts = [
            "",
            "1",
            "4k",
            "poisson",
            "random",
            "zipf:1.2",
            "zoned:100/100",
        ];
        let ends = [
            "\nexec_prerun=x",
            "\rx=1",
            " ;x",
            "#",
            "${HOME}",
            "$ncpus",
            "*(2)",
            "'/f'",
            ",2",
        ];
        for ((name, ..), start, end) in itertools::iproduct!(ALLOWED, starts, ends) {
            let value = format!("{start}{end}");
            assert!(
                FioOptions::new([(name, &*value)]).is_err(),
                "{name}={value}"
            );
        }
        for name in [
            "exec_prerun",
            "filename",
            "buffer_pattern",
            "randseed=1\nfilename",
            "bs",
        ] {
            assert!(FioOptions::new([(name, "1")]).is_err(), "{name}");
        }
    }

    #[test]
    fn a_distribution_that_fio_would_refuse_or_bend_is_refused() {
        for value in [
            "zipf",
            "zipf:1",
            "zipf:nan",
            "pareto:1",
            "normal:100",
            "zoned:80/20",
        ] {
            assert!(distribution(value).is_err(), "{value}");
        }
    }
}
