//! The report's figures as CSV: a row for each sweep, point and host.

use anyhow::Result;

use super::{
    dataset::{Dataset, Scope},
    figures::{BANDWIDTH, Io, MEAN, Metric, P50, P99, P99_9, P99_99, Sample},
    ratio::Ratio,
};

/// How every such file starts.
pub const SIGNATURE: &str = "sweep,host,method,wait,";

const COLUMNS: &str = "sweep,host,method,wait,block_size,threads,depth,batch,read_percent,pattern,rate,load,wire,\
                       client_hosts,transport,software_link,backing,persistent,status,runs,ios,remarks";

const METRICS: [(&str, Metric); 12] = [
    ("bandwidth_mb_s", BANDWIDTH),
    ("read_mb_s", Metric::Bandwidth(Io::Reads)),
    ("write_mb_s", Metric::Bandwidth(Io::Writes)),
    ("kiops", Metric::Iops),
    ("mean_us", MEAN),
    ("read_mean_us", Metric::Mean(Io::Reads)),
    ("write_mean_us", Metric::Mean(Io::Writes)),
    ("p50_us", P50),
    ("p99_us", P99),
    ("p99_9_us", P99_9),
    ("p99_99_us", P99_99),
    ("server_cpu_percent", Metric::ServerCpu),
];

pub fn csv(datasets: &[Dataset]) -> Result<String> {
    let suffixes =
        &["", "_min", "_max", "_ratio", "_difference"][..if datasets.len() > 1 { 5 } else { 3 }];
    let figures = METRICS
        .iter()
        .flat_map(|(name, _)| suffixes.iter().map(move |suffix| format!("{name}{suffix}")));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.split(',').map(String::from).chain(figures))?;

    for (index, dataset) in datasets.iter().enumerate() {
        let site = &dataset.manifest.site;
        let software =
            site.link.software || dataset.seen.client_links.iter().any(|link| link.software);
        for point in dataset.manifest.plan.points() {
            let Some(measured) = dataset.point(&point) else {
                continue;
            };
            for scope in dataset.scopes() {
                let samples = measured.samples(scope);
                let host = if let Scope::Host(host) = scope {
                    dataset.client_name(host)
                } else {
                    "total".into()
                };
                let cells: [&dyn ToString; 22] = [
                    &dataset.label,
                    &host,
                    &point.method,
                    &point.wait,
                    &point.block_size.0,
                    &point.threads,
                    &point.depth,
                    &point.batch,
                    &point.read_percent,
                    &point.pattern,
                    &point.rate,
                    &point.load,
                    &point.wire,
                    &dataset.client_hosts(),
                    &site.link.transport,
                    &software,
                    &site.backing.kind,
                    &dataset.persists(&point),
                    &measured.status(),
                    &samples.len(),
                    &samples.iter().map(Sample::ios).sum::<u64>(),
                    &measured.remarks.join(". "),
                ];
                let figures = METRICS.iter().flat_map(|&(_, metric)| {
                    let estimate = dataset.estimate(&point, scope, metric);
                    let ratio = Ratio::to_first(datasets, index, &point, scope, metric);
                    let [value, least, most] = estimate
                        .map(|it| [it.value, it.least(), it.most()].map(number))
                        .unwrap_or_default();
                    let (ratio, difference) = ratio
                        .map(|it| (number(it.value), it.difference.words().into()))
                        .unwrap_or_default();
                    [value, least, most, ratio, difference]
                        .into_iter()
                        .take(suffixes.len())
                });
                writer.write_record(
                    cells
                        .map(|cell| as_text(cell.to_string()))
                        .into_iter()
                        .chain(figures),
                )?;
            }
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn number(value: f64) -> String {
    format!("{value:.4}")
}

/// Spreadsheets run a cell that starts like a formula, and some also start a cell at a semicolon,
/// tab or line break.
fn as_text(cell: String) -> String {
    let guard = |part: &str| {
        let formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if formula { "'" } else { "" })
    };
    cell.split_inclusive([';', '\t', '\r', '\n'])
        .map(guard)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        for (cell, text) in [
            ("=1+1", "'=1+1"),
            (" @A1", "' @A1"),
            ("-2", "'-2"),
            ("a;+1", "a;'+1"),
            ("\t=1", "\t'=1"),
            ("a-b", "a-b"),
        ] {
            assert_eq!(as_text(cell.into()), text);
        }
    }
}
