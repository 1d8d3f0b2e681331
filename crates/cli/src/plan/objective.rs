//! A bound on latency, for which a study names the highest load or the most clients.

use std::{
    cmp::Ordering::{self, Greater, Less},
    fmt,
    str::FromStr,
    time::Duration,
};

use super::values::duration;

/// Each as the number of I/Os of which one may take longer.
const FIGURES: [(&str, Option<u64>); 5] = [
    ("p99.99", Some(10_000)),
    ("p99.9", Some(1000)),
    ("p99", Some(100)),
    ("p50", Some(2)),
    ("mean", None),
];

/// Each with its side, and whether the limit itself will do. A sign stands before any that it holds.
const SIGNS: [(&str, Ordering, bool); 11] = [
    ("<=", Less, true),
    (">=", Greater, true),
    ("≤", Less, true),
    ("≥", Greater, true),
    ("<", Less, false),
    (">", Greater, false),
    ("=", Less, true),
    ("under", Less, false),
    ("below", Less, false),
    ("over", Greater, false),
    ("above", Greater, false),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objective {
    /// `None` for the mean.
    pub one_in: Option<u64>,
    pub limit: Duration,
}

/// A figure, a sign and a limit, as in `p99 < 20us`. The two texts are in lower case.
pub struct Inequality {
    pub figure: String,
    /// On which side of the limit the figure is to lie.
    pub side: Ordering,
    pub may_equal: bool,
    pub limit: String,
}

impl Inequality {
    pub fn parse(text: &str) -> Option<Self> {
        let lower = text.to_lowercase();
        SIGNS.into_iter().find_map(|(sign, side, may_equal)| {
            let (figure, limit) = lower.split_once(sign)?;
            Some(Self {
                figure: figure.trim().into(),
                side,
                may_equal,
                limit: limit.trim().into(),
            })
        })
    }

    /// The limit, if it is a time above zero that the figure is to stay under.
    pub fn longest(&self) -> Option<Duration> {
        duration(&self.limit).filter(|it| !it.is_zero() && self.side == Less)
    }

    pub fn objective(&self) -> Option<Objective> {
        let &(_, one_in) = FIGURES.iter().find(|(name, _)| *name == self.figure)?;
        let limit = self.longest()?;
        Some(Objective { one_in, limit })
    }
}

impl FromStr for Objective {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let objective = Inequality::parse(text).and_then(|it| it.objective());
        objective.ok_or_else(|| {
            format!(
                "{text:?} is not an objective such as \"p99 < 20us\": give mean, p50, p99, p99.9 \
                 or p99.99, and a time with its unit"
            )
        })
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let figure = FIGURES.iter().find(|(_, one_in)| *one_in == self.one_in);
        write!(f, "{} under {:?}", figure.ok_or(fmt::Error)?.0, self.limit)
    }
}

serde_plain::derive_serialize_from_display!(Objective);
serde_plain::derive_deserialize_from_fromstr!(Objective, "an objective");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objective_is_read_as_people_write_it_and_as_it_is_printed() {
        for (text, printed) in [
            ("p99<20us", "p99 under 20µs"),
            (" P99.9 under 20 µs", "p99.9 under 20µs"),
            ("mean <= 1500ns", "mean under 1.5µs"),
            ("p50=1.25ms", "p50 under 1.25ms"),
        ] {
            let objective: Objective = text.parse().unwrap();
            assert_eq!(objective.to_string(), printed);
            assert_eq!(printed.parse(), Ok(objective));
        }
        for text in [
            "p99 < 20",
            "p95 < 1ms",
            "p99 > 1ms",
            "20us",
            "p999 < 1ms",
            "p99 < 0",
        ] {
            assert!(text.parse::<Objective>().is_err(), "{text}");
        }
    }
}
