//! A set of CPUs, written as the kernel and fio write it.

use std::{collections::BTreeSet, fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};

/// fio can name no CPU from this one on.
const LIMIT: u16 = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuList(pub BTreeSet<u16>);

impl CpuList {
    /// Those of a list of the kernel's that fio can name.
    pub fn of_kernel(text: &str) -> Option<Self> {
        let all = ranges(text)?.into_iter().flatten();
        Some(Self(all.filter(|&cpu| cpu < LIMIT).collect()))
    }
}

fn ranges(text: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
    };
    text.split(',').map(range).collect()
}

/// What a user gives, which is never empty.
impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ranges = ranges(text).filter(|all| all.iter().all(|it| *it.end() < LIMIT));
        let ranges = ranges.ok_or_else(|| {
            format!("{text:?} is not a list of CPUs below {LIMIT}, such as 0-7,16")
        })?;
        Ok(Self(ranges.into_iter().flatten().collect()))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cpus = Vec::from_iter(&self.0);
        let ranges = cpus.chunk_by(|&&a, &&b| a + 1 == b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

impl TryFrom<String> for CpuList {
    type Error = String;

    fn try_from(stored: String) -> Result<Self, String> {
        match stored.as_str() {
            "" => Ok(Self::default()),
            text => text.parse(),
        }
    }
}

impl From<CpuList> for String {
    fn from(cpus: CpuList) -> Self {
        cpus.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_have_one_spelling() {
        assert_eq!(
            "16, 2-3,0,1".parse::<CpuList>().unwrap().to_string(),
            "0-3,16"
        );
        for text in ["", "3-1", "a", "1,,2", "0-5000"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }
}
