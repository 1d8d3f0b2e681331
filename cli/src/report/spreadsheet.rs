//! The report's figures as CSV: a row for each sweep, point and host.

use std::iter;

use anyhow::Result;
use itertools::Itertools;

use super::{
    comparison::Comparison,
    figures::{Figures, METRICS},
};

/// How every such file starts.
pub const SIGNATURE: &str = "sweep,host,method,wait,";

const COLUMNS: &str = "sweep,host,method,wait,block_size,threads,depth,batch,read_percent,pattern,rate,load,wire,\
                       client_hosts,transport,software_link,backing,persistent,status,runs,ios,remarks";

pub fn csv(comparison: &Comparison) -> Result<String> {
    let suffixes =
        &["", "_min", "_max", "_ratio", "_difference"][..if comparison.several() { 5 } else { 3 }];
    let figures = METRICS
        .iter()
        .flat_map(|(name, _)| suffixes.iter().map(move |suffix| format!("{name}{suffix}")));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.split(',').map(String::from).chain(figures))?;

    for (index, dataset) in comparison.sweeps.iter().enumerate() {
        let site = &dataset.manifest.site;
        let software =
            site.link.software || dataset.seen.client_links.iter().any(|link| link.software);
        let hosts = (0..dataset.client_hosts()).map(|host| dataset.client_name(host));
        let hosts = hosts.filter(|_| dataset.client_hosts() > 1).collect_vec();
        for (point, measured) in &dataset.points {
            let not_run = Figures::default();
            let of_hosts = measured.hosts.iter().chain(iter::repeat(&not_run));
            let of_hosts = hosts.iter().map(Some).zip(of_hosts);
            for (host, figures) in iter::once((None, &measured.total)).chain(of_hosts) {
                let cells: [&dyn ToString; 22] = [
                    &dataset.label,
                    &host.map_or("total", |name| name),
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
                    &site.backing.kind.names().0,
                    &dataset.persists(point),
                    &measured.status(),
                    &figures.runs,
                    &figures.ios,
                    &measured.remarks.iter().join(". "),
                ];
                let figures = METRICS.iter().flat_map(|&(_, metric)| {
                    let spread = figures.get(metric).map(|it| it.spread);
                    let ratio = comparison
                        .ratio(index, point, metric)
                        .filter(|_| host.is_none());
                    let [value, least, most] = spread
                        .map(|it| [it.value, it.least, it.most].map(number))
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
