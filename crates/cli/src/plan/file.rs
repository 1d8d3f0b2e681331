//! The TOML form of a plan.

use std::{fmt::Display, fs, path::Path, str::FromStr};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use super::{
    point::{Against, Method, Pattern, Point, Show, Wait, Wire},
    study::{
        DAY_MS, MAX_DEPTH, MAX_POINTS_IN_A_STUDY, MAX_RATE, MAX_REPEATS, MAX_THREADS, Plan, Study,
    },
};
use crate::units::Size;

const VERSION: i64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    #[serde(rename = "version")]
    _version: Option<One<Within<1, 1>>>,
    repeats: Option<One<Within<1, MAX_REPEATS>>>,
    runtime: Option<One<Millis>>,
    ramp_time: Option<One<Millis>>,
    size: Option<One<Size>>,
    #[serde(default)]
    study: Vec<StudyFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StudyFile {
    title: Option<String>,
    show: One<Show>,
    against: One<Against>,
    method: Option<Axis<Method>>,
    wait: Option<Axis<Wait>>,
    block_size: Option<Axis<Size>>,
    threads: Option<Axis<Within<1, MAX_THREADS>>>,
    depth: Option<Axis<Within<1, MAX_DEPTH>>>,
    batch: Option<Axis<Within<1, MAX_DEPTH>>>,
    read_percent: Option<Axis<Within<0, 100>>>,
    pattern: Option<Axis<Pattern>>,
    rate: Option<Axis<Within<0, MAX_RATE>>>,
    load: Option<Axis<Within<0, 100>>>,
    wire: Option<Axis<Wire>>,
}

pub fn read(path: &Path) -> Result<Plan> {
    let read = || parse(&decode(&fs::read(path)?)?);
    read().with_context(|| format!("plan {}", path.display()))
}

/// Takes UTF-8, and the UTF-16 that Windows tools write, each with or without the mark that they
/// put first.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "it is not UTF-8 text: save it as UTF-8"
    );
    Ok(text.into())
}

pub fn parse(text: &str) -> Result<Plan> {
    // A newer plan may have keys that this release does not know, so its version comes first.
    if let Some(Value::Integer(version)) = toml::from_str::<toml::Table>(text)?.remove("version") {
        ensure!(
            version <= VERSION,
            "it is of version {version}, and this fiorpma reads up to {VERSION}: upgrade fiorpma"
        );
    }
    let file: PlanFile = toml::from_str(text)?;
    let expand = |(number, study): (u32, StudyFile)| {
        study.expand().with_context(|| format!("study {number}"))
    };
    let plan = Plan {
        repeats: file.repeats.map_or(3, |One(Within(repeats))| repeats),
        runtime_ms: file.runtime.map_or(5000, |One(Millis(millis))| millis),
        ramp_time_ms: file.ramp_time.map_or(1000, |One(Millis(millis))| millis),
        size: file.size.map_or(Size(64 << 20), |One(size)| size),
        studies: (1..).zip(file.study).map(expand).try_collect()?,
    };
    plan.check()?;
    Ok(plan)
}

impl StudyFile {
    fn expand(self) -> Result<Study> {
        let all = &mut vec![Point::default()];
        vary(all, self.method, |it, method| it.method = method)?;
        vary(all, self.wait, |it, wait| it.wait = wait)?;
        vary(all, self.wire, |it, wire| it.wire = wire)?;
        vary(all, self.pattern, |it, pattern| it.pattern = pattern)?;
        vary(all, self.load, |it, load| it.load = load.0)?;
        vary(all, self.rate, |it, rate| it.rate = rate.0)?;
        vary(all, self.read_percent, |it, mix| it.read_percent = mix.0)?;
        vary(all, self.threads, |it, threads| it.threads = threads.0)?;
        vary(all, self.depth, |it, depth| it.depth = depth.0)?;
        vary(all, self.batch, |it, batch| it.batch = batch.0)?;
        vary(all, self.block_size, |it, size| it.block_size = size)?;
        // APM and FLUSH give the server nothing to wait for.
        for point in all.iter_mut().filter(|it| it.method != Method::Gpspm) {
            point.wait = Wait::Blocking;
        }

        let (One(show), One(against)) = (self.show, self.against);
        let title = || format!("The {show} against {against}").replace('_', " ");
        Ok(Study {
            title: self.title.unwrap_or_else(title),
            show,
            against,
            points: all.drain(..).unique().collect(),
        })
    }
}

/// Replaces each point with one for every value of the axis.
fn vary<T: Copy>(
    points: &mut Vec<Point>,
    axis: Option<Axis<T>>,
    set: fn(&mut Point, T),
) -> Result<()> {
    let Some(Axis(values)) = axis else {
        return Ok(());
    };
    ensure!(
        points.len() * values.len() <= MAX_POINTS_IN_A_STUDY,
        "its axes combine into more than {MAX_POINTS_IN_A_STUDY} points: split it"
    );
    let with = |(&(mut point), &value)| {
        set(&mut point, value);
        point
    };
    *points = iproduct!(&*points, &values).map(with).collect();
    Ok(())
}

/// A value, quoted or not.
struct One<T>(T);

/// A value, or a list of them.
struct Axis<T>(Vec<T>);

fn scalar<T: FromStr<Err: Display>, E: Error>(value: Value) -> Result<T, E> {
    let text = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => {
            return Err(E::custom(format!(
                "expected a number or a word in quotes, found {}",
                other.type_str()
            )));
        }
    };
    text.parse().map_err(E::custom)
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for One<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(Value::deserialize(deserializer)?).map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Axis<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) if values.is_empty() => {
                return Err(Error::custom("an axis needs a value"));
            }
            Value::Array(values) => values,
            value => vec![value],
        };
        values
            .into_iter()
            .map(scalar)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[derive(Clone, Copy)]
struct Within<const LEAST: u32, const MOST: u32>(u32);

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

struct Millis(u64);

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::built_in;

    const STUDY: &str = "[[study]]\nshow = 'latency'\nagainst = 'block_size'\n";

    fn error(text: &str) -> String {
        format!("{:#}", parse(text).unwrap_err())
    }

    #[test]
    fn the_built_in_plans_have_the_same_studies_for_every_method() {
        let [full, quick] = [false, true].map(|quick| parse(built_in(quick)).unwrap());
        let titles = |plan: &Plan| {
            plan.studies
                .iter()
                .map(|study| study.title.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(titles(&full), titles(&quick));
        for study in full.studies.iter().chain(&quick.studies) {
            for variant in ["GPSPM polling", "GPSPM blocking", "APM", "FLUSH"] {
                assert!(
                    study.points.iter().any(|point| point.variant() == variant),
                    "{}: {variant}",
                    study.title
                );
            }
        }
    }

    #[test]
    fn the_sample_of_version_1_means_what_it_always_meant() {
        let plan = parse(include_str!("../../tests/plan-v1.toml")).unwrap();
        assert_eq!(
            (plan.repeats, plan.runtime_ms, plan.ramp_time_ms, plan.size),
            (2, 1500, 2000, Size(8 << 20))
        );
        assert_eq!(
            Vec::from_iter(plan.points().map(|point| point.id(0))),
            [
                "default",
                "50us-bs256-t2-d8-b4-r30-sequential-rate900-load25-classic",
                "50us-bs1024-t2-d8-b4-r30-sequential-rate900-load25-classic",
                "apm-blocking-bs256-t2-d8-b4-r30-sequential-rate900-load25-classic",
                "apm-blocking-bs1024-t2-d8-b4-r30-sequential-rate900-load25-classic",
            ]
        );
        let plain = parse(STUDY).unwrap();
        assert_eq!(
            (
                plain.repeats,
                plain.runtime_ms,
                plain.ramp_time_ms,
                plain.size
            ),
            (3, 5000, 1000, Size(64 << 20))
        );
    }

    #[test]
    fn axes_combine_and_apm_and_flush_are_measured_once_whatever_the_wait() {
        let text = format!(
            "{STUDY}method = ['GPSPM', 'apm', 'flush']\nwait = ['polling', '50 µs']\nblock_size = [256, '4k', '4KiB']"
        );
        let points: Vec<_> = parse(&text)
            .unwrap()
            .points()
            .map(|it| (it.variant(), it.block_size.0))
            .collect();
        let expected = ["GPSPM polling", "GPSPM spinning 50 µs", "APM", "FLUSH"]
            .map(|it| [(it.into(), 256), (it.into(), 4096)]);
        assert_eq!(points, expected.concat());
    }

    #[test]
    fn a_plan_reads_the_same_however_an_editor_saved_it() {
        let text = built_in(false);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &big] {
            assert_eq!(
                parse(&decode(bytes).unwrap()).unwrap(),
                parse(text).unwrap()
            );
        }
        assert!(
            decode(b"title = '\xb5s'")
                .unwrap_err()
                .to_string()
                .contains("save it as UTF-8")
        );
    }

    #[test]
    fn times_take_units_or_count_seconds() {
        for (time, millis) in [
            ("2", 2000),
            ("0.5", 500),
            ("'2'", 2000),
            ("'250ms'", 250),
            ("'1m 30s'", 90_000),
        ] {
            assert_eq!(
                parse(&format!("runtime = {time}\n{STUDY}"))
                    .unwrap()
                    .runtime_ms,
                millis,
                "{time}"
            );
        }
    }

    #[test]
    fn mistakes_are_named_with_their_place() {
        for (line, expected) in [
            ("bs = '4k'", "unknown field `bs`, expected one of"),
            (
                "depth = [1, 0]",
                "\"0\" is not a whole number from 1 to 65535",
            ),
            ("depth = []", "an axis needs a value"),
            ("block_size = '4k, 8k'", "\"4k, 8k\" is not a size"),
            ("wait = 50", "a spin time"),
            ("method = true", "found boolean"),
        ] {
            let error = error(&format!("{STUDY}{line}"));
            assert!(
                error.contains(expected) && error.contains("line 4"),
                "{error}"
            );
        }
        assert!(
            error(&format!("size = '1k'\n{STUDY}"))
                .contains("study 1: block_size 4 KiB does not fit in size 1 KiB")
        );
        assert!(error("").contains("no [[study]]"));
        let many = format!("{:?}", Vec::from_iter(1..=50));
        assert!(
            error(&format!("{STUDY}depth = {many}\nthreads = {many}"))
                .contains("more than 2000 points")
        );
    }

    #[test]
    fn a_newer_plan_is_refused_for_its_version_and_not_for_its_keys() {
        assert!(
            error("version = 2\nnovelty = 1").contains("version 2, and this fiorpma reads up to 1")
        );
    }
}
