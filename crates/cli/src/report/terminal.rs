//! The main figures of one sweep, as lines of text.

use itertools::Itertools;

use super::{
    answers::answers,
    comparison::Comparison,
    conditions,
    highlights::{has_queueing, variants},
    methods,
    metric::{BANDWIDTH, MEAN, Metric, P50, P99},
};

const HEADING: [&str; 6] = ["", "Mean", "p50", "p99", "Best bandwidth", "Best I/O rate"];

pub fn summary(comparison: &Comparison) -> String {
    let sweep = &comparison.sweeps[0];
    let mut rows = vec![HEADING.map(String::from)];
    let (mut workloads, mut peaks) = (Vec::new(), Vec::new());
    for variant in variants(comparison) {
        let Some(picks) = variant.picks else { continue };
        let show = |point, it: Metric| {
            sweep
                .trusted_value(point, it)
                .map_or("-".into(), |value| it.show(value))
        };
        let [mean, p50, p99] = [MEAN, P50, P99].map(|it| show(&picks.lightest, it));
        let (bandwidth, iops) = (
            show(&picks.bandwidth.best, BANDWIDTH),
            show(&picks.iops.best, Metric::Iops),
        );
        let waited = sweep.points[&picks.lightest].how_clients_waited();
        let mut workload = picks.lightest.workload() + &comparison.on_hosts + waited;
        workload.extend(has_queueing(&picks.lightest).then_some(", and include queueing"));
        for (name, peak) in [("bandwidth", picks.bandwidth), ("I/O rate", picks.iops)] {
            if peak.best != peak.plain {
                let (variant, workload) = (&variant.name, peak.best.workload());
                peaks.push(format!(
                    "The best {name} with {variant} was reached on this workload: {workload}."
                ));
            }
        }
        workloads.push((workload, variant.name.clone()));
        rows.push([variant.name, mean, p50, p99, bandwidth, iops]);
    }
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let line = |row: &[String; 6]| {
        let mut figures = (1..row.len()).map(|it| format!("{:>1$}", row[it], width(it)));
        format!("{:1$}   {2}", row[0], width(0), figures.join("   "))
    };
    let notes =
        match workloads
            .iter()
            .map(|(workload, _)| workload)
            .all_equal_value()
        {
            Ok(workload) => vec![format!("The latencies are for this workload: {workload}.")],
            Err(_) => Vec::from_iter((workloads.iter()).map(|(it, name)| {
                format!("The latencies with {name} are for this workload: {it}.")
            })),
        };
    let table = rows
        .iter()
        .filter(|_| rows.len() > 1)
        .map(line)
        .chain(notes)
        .chain(peaks);
    let answers = answers(comparison)
        .into_iter()
        .map(|(topic, text)| format!("{topic}: {text}"));
    let caveats = conditions::caveats(sweep).into_iter().map(|(what, _)| what);
    let terms = methods::of_measured(comparison).into_iter();
    let parts = [
        terms
            .map(|(word, meaning)| format!("{word} {meaning}"))
            .join("\n"),
        table.collect_vec().join("\n"),
        answers.collect_vec().join("\n"),
        caveats.collect_vec().join(" "),
    ];
    parts
        .iter()
        .filter(|it| !it.is_empty())
        .map(|it| format!("\n{it}\n"))
        .collect()
}
