//! The values in a plan file, as people write them.

use std::{fmt::Display, str::FromStr, time::Duration};

use record::limits::{MAX_RATE, MAX_SERVERS};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use super::study::{DAY_MS, MAX_THREADS};

/// A value, quoted or not.
pub struct One<T>(pub T);

/// A value, or a list of them.
pub struct Axis<T>(pub Vec<T>);

pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Value>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Array(values) if values.is_empty() => Err(Error::custom("an axis needs a value")),
        Value::Array(values) => Ok(values),
        value => Ok(vec![value]),
    }
}

fn scalar<T: FromStr<Err: Display>, E: Error>(value: Value) -> Result<T, E> {
    let text = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(switch) => switch.to_string(),
        other => {
            return Err(E::custom(format!(
                "expected a number or a word in quotes, found {}",
                other.type_str()
            )));
        }
    };
    text.trim().parse().map_err(E::custom)
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for One<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(Value::deserialize(deserializer)?).map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Axis<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        list(deserializer)?
            .into_iter()
            .map(scalar)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Within<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> FromStr for Within<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text
            .trim()
            .parse()
            .ok()
            .filter(|number| (LEAST..=MOST).contains(number));
        number
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a whole number from {LEAST} to {MOST}"))
    }
}

pub struct Millis(pub u64);

impl FromStr for Millis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As in fio, a bare number counts seconds.
        let unit = if text.trim().parse::<f64>().is_ok() {
            "s"
        } else {
            ""
        };
        humantime::parse_duration(&format!("{}{unit}", text.trim()))
            .ok()
            .filter(|time| {
                time.subsec_nanos() % 1_000_000 == 0 && time.as_millis() <= DAY_MS.into()
            })
            .map(|time| Self(time.as_millis() as u64))
            .ok_or_else(|| {
                format!("{text:?} is not whole milliseconds up to a day, such as \"500ms\"")
            })
    }
}

/// I/Os a second. Unlike in a size, k stands for 1000.
#[derive(Clone, Copy)]
pub struct Rate(pub u32);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (digits, power) = match lower.strip_suffix(['k', 'm']) {
            Some(digits) => (digits.trim(), if lower.ends_with('k') { 3 } else { 6 }),
            None => (&*lower, 0),
        };
        let rate = format!("{digits}e{power}").parse::<f64>().ok();
        let rate = rate.filter(|it| it.fract() == 0.0 && (0.0..=MAX_RATE.into()).contains(it));
        rate.map(|it| Self(it as u32)).ok_or_else(|| {
            format!("{text:?} is not a whole number from 0 to {MAX_RATE}, such as 2500 or \"10k\"")
        })
    }
}

#[derive(Clone, Copy)]
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(Self(true)),
            "0" | "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("{text:?} is not true or false")),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Quorum {
    All,
    Majority,
    Of(u32),
}

impl FromStr for Quorum {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "all" => Ok(Self::All),
            "majority" => Ok(Self::Majority),
            _ => (text.parse::<Within<1, MAX_SERVERS>>())
                .map(|it| Self::Of(it.0))
                .map_err(|why| why + ", \"all\" or \"majority\""),
        }
    }
}

/// 0 stands for one for each client.
#[derive(Clone, Copy)]
pub struct ServerThreads(pub u32);

impl FromStr for ServerThreads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("each") {
            return Ok(Self(0));
        }
        (text.parse::<Within<1, MAX_THREADS>>())
            .map(|it| Self(it.0))
            .map_err(|why| why + ", or \"each\" for one for each client")
    }
}

/// A time with its unit. A Greek mu looks just like the micro sign.
pub fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.trim().replace('\u{3bc}', "u")).ok()
}
