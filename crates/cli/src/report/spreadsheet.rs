//! The report's figures as CSV: a row for each sweep, point and host.

use std::{iter, mem};

use anyhow::Result;
use itertools::Itertools;

use super::{
    comparison::Comparison,
    figures::{Figures, METRICS},
};

/// How every such file starts.
pub const SIGNATURE: &str = "sweep,host,method,wait,";

pub fn csv(comparison: &Comparison) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let (not_run, mut needs_heading) = (Figures::default(), true);
    for (index, sweep) in comparison.sweeps.iter().enumerate() {
        let (site, clients) = (&sweep.manifest.site, sweep.client_hosts());
        let software = site.link.software || sweep.seen.client_links.iter().any(|it| it.software);
        for (point, measured) in &sweep.points {
            let hosts = (0..clients).filter(|_| clients > 1).map(Some);
            for host in iter::once(None).chain(hosts) {
                let (name, figures) = match host {
                    None => ("total".into(), &measured.total),
                    Some(n) => (
                        sweep.client_name(n),
                        measured.hosts.get(n).unwrap_or(&not_run),
                    ),
                };
                let mut row = Vec::<(String, String)>::new();
                let mut text = |column: &str, cell: &dyn ToString| {
                    row.push((column.into(), as_text(cell.to_string())))
                };
                text("sweep", &sweep.label);
                text("host", &name);
                for (axis, _, value) in point.axes() {
                    text(axis, &value);
                }
                text("client_hosts", &clients);
                text("transport", &site.link.transport);
                text("software_link", &software);
                text("backing", &serde_plain::to_string(&site.backing.kind)?);
                let verdict = site.verdict(point.method, &sweep.manifest.setup);
                text("persistent", &verdict.persistent);
                text("status", &measured.status());
                text("runs", &figures.runs);
                text("ios", &figures.ios);
                text("remarks", &measured.remarks.iter().join(". "));
                for (name, metric) in METRICS {
                    let mut add = |suffix, cell: Option<String>| {
                        row.push((format!("{name}{suffix}"), cell.unwrap_or_default()))
                    };
                    let spread = figures.get(metric).map(|it| it.spread);
                    add("", spread.map(|it| number(it.value)));
                    add("_min", spread.map(|it| number(it.least)));
                    add("_max", spread.map(|it| number(it.most)));
                    if comparison.several() {
                        let ratio = comparison.ratio(index, point, metric);
                        let ratio = ratio.as_ref().filter(|_| host.is_none());
                        add("_ratio", ratio.map(|it| number(it.value)));
                        add("_difference", ratio.map(|it| it.difference.words().into()));
                    }
                }
                if mem::take(&mut needs_heading) {
                    writer.write_record(row.iter().map(|(column, _)| column))?;
                }
                writer.write_record(row.iter().map(|(_, cell)| cell))?;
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
