//! The TOML form of a plan.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::Deserialize;
use toml::Value;

use super::{
    draft::Draft,
    study::{MAX_REPEATS, Plan},
    study_file::StudyFile,
    values::{Millis, One, Within},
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

pub fn read(path: &Path) -> Result<Draft> {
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

pub fn parse(text: &str) -> Result<Draft> {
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
    let draft = Draft(plan);
    draft.fitted(&[]).check()?;
    Ok(draft)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Against, Study, built_in};

    const STUDY: &str = "[[study]]\nshow = 'latency'\nagainst = 'block_size'\n";

    fn parse(text: &str) -> Result<Plan> {
        Ok(super::parse(text)?.fitted(&[]))
    }

    fn error(text: &str) -> String {
        format!("{:#}", parse(text).unwrap_err())
    }

    #[test]
    fn the_built_in_plans_have_the_same_studies_for_every_method() {
        let [full, quick] = [false, true].map(|quick| parse(built_in(quick)).unwrap());
        let is_striped = |study: &Study| study.against == Against::QueuePairs;
        assert!(full.studies.iter().any(is_striped) && !quick.studies.iter().any(is_striped));
        assert!(full.studies.iter().any(Study::is_of_sharing));
        let titles = |plan: &Plan| {
            plan.studies
                .iter()
                .filter(|study| !is_striped(study) && !study.is_of_sharing())
                .map(|study| study.title.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(titles(&full), titles(&quick));
        for variant in ["Copy polling", "Copy blocking"] {
            let has_it = |study: &Study| study.points.iter().any(|it| it.variant() == variant);
            let only_reads = |study: &Study| study.points.iter().all(|it| it.read_percent == 100);
            assert!(full.studies.iter().all(|it| has_it(it) || only_reads(it)));
            assert!(quick.studies.iter().any(has_it));
        }
        for plan in [&full, &quick] {
            let methods = plan.points().filter(|it| it.breakdown).map(|it| it.method);
            assert_eq!(methods.unique().join(" "), "gpspm apm flush copy");
        }
        // Reads use no flush.
        let writes = |study: &&Study| study.points.iter().any(|it| it.read_percent < 100);
        for study in full.studies.iter().chain(&quick.studies).filter(writes) {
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

    fn ids(text: &str) -> Vec<String> {
        Vec::from_iter(parse(text).unwrap().points().map(|point| point.id(0)))
    }

    #[test]
    fn the_newer_axes_are_measured_once_for_each_workload_that_differs() {
        for (axes, expected) in [
            (
                "rate = ['10k', '1.5 K', '2M', 1e3]",
                "rate10000 rate1500 rate2000000 rate1000",
            ),
            (
                "persist = ['write', 'never']\nmethod = ['gpspm', 'apm']",
                "default apm-blocking blocking-never",
            ),
            (
                "append_log = [0, true]\npattern = 'random'",
                "default sequential-log1",
            ),
            (
                "replicas = [1, 2, 3]\nquorum = ['all', 2]",
                "default n2-q2 n3-q3 q2 n3-q2",
            ),
            (
                "queue_pairs = [1, 4]\ndepth = 8\nbaseline = ['local', 'perftest']",
                "d8 d8-qp4 local-blocking perftest-d8-sequential perftest-d8-sequential-qp4",
            ),
            (
                "breakdown = [false, true]\nbaseline = 'local'",
                "default breakdown1 local-blocking",
            ),
            (
                "replicas = [1, 2, 3, 4]\nquorum = ['Majority', 2]",
                "default n2-q2 n3-q2 n4-q3 q2 n4-q2",
            ),
            ("threads = 8\nserver_threads = ['each', 2]", "t8 t8-st2"),
            (
                "background = ['none', {}, {block_size = '4MiB', depth = 4}, {depth = 4, block_size = '4m'}]",
                "default bgb5c248ca7de1948c",
            ),
            (
                "fio = {random_distribution = ['zipf:1.2', 'ZIPF:1.20']}\nbaseline = 'local'",
                "fio72896a98a46abd72 local-blocking-fio72896a98a46abd72",
            ),
            (
                "offered = 50\narrival_process = 'poisson'",
                "default offered50-poisson",
            ),
            (
                "depth = [1, 8]\nbaseline = ['local', 'perftest']",
                "default d8 local-blocking perftest-sequential perftest-d8-sequential",
            ),
        ] {
            assert_eq!(ids(&format!("{STUDY}{axes}")).join(" "), expected);
        }
        let load = ids("[[study]]\nshow = 'latency'\nagainst = 'throughput'");
        assert_eq!(
            [&load[0], &load[1], &load[8]],
            ["default", "offered10", "offered100"]
        );
    }

    #[test]
    fn a_stored_plan_has_the_same_points() {
        let axes = "method = ['gpspm', 'apm']\nserver_threads = 1\nfio.randseed = 1\n\
                    background = [{method = 'gpspm', fio.randseed = 2}, {append_log = true}]";
        let plan = parse(&format!("{STUDY}{axes}")).unwrap();
        let stored = serde_json::to_string(&plan).unwrap();
        assert_eq!(serde_json::from_str::<Plan>(&stored).unwrap(), plan);
        let methods = plan
            .points()
            .map(|it| it.background_stream().unwrap().method);
        assert_eq!(
            methods.map(|it| it.to_string()).join(" "),
            "gpspm gpspm gpspm apm"
        );
    }

    #[test]
    fn axes_that_contradict_each_other_are_refused() {
        for (axes, expected) in [
            (
                "replicas = [1, 2]\nquorum = 3",
                "quorum 3 is above replicas 2",
            ),
            ("rate = 5\narrival_rate = 5", "give only one of them"),
            (
                "rate = 5\narrival_process = 'poisson'",
                "does nothing without arrival_rate",
            ),
            (
                "background.block_size = '1g'",
                "its background stream: block_size 1 GiB does not fit",
            ),
            (
                "background.method = 'local'",
                "its background stream: local is no method",
            ),
            (
                "background.offered = 50",
                "a background stream has no \"offered\"",
            ),
            ("background.background.depth = 2", "has no \"background\""),
            ("fio.blockalign = '1g'", "blockalign 1 GiB does not fit"),
            ("fio.bs = '4k'", "use the plan's block_size"),
            (
                "pattern = 'sequential'\nfio.random_distribution = 'zipf:2'",
                "needs pattern",
            ),
            ("offered = 50\nfio.thinktime = 5", "needs no rate"),
            ("fio.rate_process = 'poisson'", "needs a rate"),
            ("method = 'local'", "list it under baseline"),
            ("baseline = 'apm'", "baseline takes"),
            ("objective = 'p99 < 1ms'", "needs against = \"throughput\""),
        ] {
            assert!(
                error(&format!("{STUDY}{axes}")).contains(expected),
                "{axes}"
            );
        }
        let load = STUDY.replace("block_size", "throughput");
        for axis in ["rate", "arrival_rate"] {
            assert!(
                error(&format!("{load}{axis} = [0, 5]")).contains("a rate of 0 means no limit")
            );
        }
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
            ("queue_pairs = 1025", "is not a whole number from 1 to 1024"),
            ("depth = []", "an axis needs a value"),
            ("block_size = '4k, 8k'", "\"4k, 8k\" is not a size"),
            ("wait = 50", "a spin time"),
            ("method = true", "\"true\" is not one of"),
            ("method = {}", "found table"),
            ("quorum = 0", "\"0\" is not a whole number from 1 to 16"),
            ("server_threads = 0", "or \"each\""),
            (
                "background = {depth = 0}",
                "\"0\" is not a whole number from 1",
            ),
            ("background = true", "found boolean"),
            ("fio = {exec_prerun = 'id'}", "not among the options of fio"),
            ("fio = 'randseed=1'", "expected { key = value }"),
            ("rate = '1,5k'", "such as 2500 or \"10k\""),
            ("objective = 'p99 < 20'", "a time with its unit"),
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
