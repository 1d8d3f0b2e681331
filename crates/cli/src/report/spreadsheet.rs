//! The report's figures as CSV: a row for each sweep, point and host.

use std::{iter, mem};

use anyhow::Result;
use itertools::Itertools;
use record::BackingKind;

use super::{
    breakdown::Part,
    comparison::Comparison,
    figures::Figures,
    metric::{FIRST_METRICS, METRICS, Metric, SECOND_METRICS},
};
use crate::plan::{FIRST_AXES, Method, Point, SECOND_AXES, THIRD_AXES};

/// How every such file starts.
pub const SIGNATURE: &str = "sweep,host,method,wait,";

/// Each cell with the name of its column.
#[derive(Default)]
struct Row(Vec<(String, String)>);

impl Row {
    fn text(&mut self, column: &str, cell: impl ToString) {
        self.0.push((column.into(), as_text(cell.to_string())));
    }

    fn number(&mut self, column: String, cell: Option<f64>) {
        self.0.push((column, cell.map(number).unwrap_or_default()));
    }
}

pub fn csv(comparison: &Comparison) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut needs_heading = true;
    for (index, sweep) in comparison.sweeps.iter().enumerate() {
        let clients = sweep.client_hosts();
        for point in sweep.points.keys() {
            let hosts = (0..clients).filter(|_| clients > 1 && !point.method.is_baseline());
            for host in iter::once(None).chain(hosts.map(Some)) {
                let Row(row) = row(comparison, index, point, host)?;
                if mem::take(&mut needs_heading) {
                    writer.write_record(row.iter().map(|(column, _)| column))?;
                }
                writer.write_record(row.iter().map(|(_, cell)| cell))?;
            }
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Scripts may count columns, so each keeps its place, and a new one goes at the end.
fn row(comparison: &Comparison, index: usize, point: &Point, host: Option<usize>) -> Result<Row> {
    let (sweep, not_run) = (&comparison.sweeps[index], Figures::default());
    let (site, measured) = (&sweep.manifest.site, &sweep.points[point]);
    let figures = host.map_or(&measured.total, |it| {
        measured.hosts.get(it).unwrap_or(&not_run)
    });
    let ratio = |metric| {
        comparison
            .ratio(index, point, metric)
            .filter(|_| host.is_none())
    };
    let add_figures = |row: &mut Row, metrics: &[(&str, Metric)]| {
        for &(name, metric) in metrics {
            let spread = figures.get(metric).map(|it| it.spread);
            row.number(name.into(), spread.map(|it| it.value));
            row.number(format!("{name}_min"), spread.map(|it| it.least));
            row.number(format!("{name}_max"), spread.map(|it| it.most));
            if comparison.several() {
                let ratio = ratio(metric);
                row.number(format!("{name}_ratio"), ratio.as_ref().map(|it| it.value));
                row.text(
                    &format!("{name}_difference"),
                    ratio.map_or("", |it| it.difference.words()),
                );
            }
        }
    };
    let add_interval = |row: &mut Row, name: &str, metric| {
        if comparison.several() {
            let interval = ratio(metric).and_then(|it| it.interval);
            row.number(format!("{name}_ratio_low"), interval.map(|[low, _]| low));
            row.number(format!("{name}_ratio_high"), interval.map(|[_, high]| high));
        }
    };
    let (axes, mut row) = (point.axes(), Row::default());
    let add_axes = |row: &mut Row, axes: &[(&str, &str, String)]| {
        axes.iter()
            .for_each(|(axis, _, value)| row.text(axis, value));
    };
    let server_links = (0..point.replicas as usize).map(|it| site.server(it).1);
    let software = server_links
        .chain(&sweep.seen.client_links)
        .any(|it| it.software);
    let backing = match point.method {
        Method::Perftest => BackingKind::Dram,
        _ => site.backing.kind,
    };

    row.text("sweep", &sweep.label);
    row.text(
        "host",
        host.map_or("total".into(), |it| sweep.client_name(it)),
    );
    add_axes(&mut row, &axes[..FIRST_AXES]);
    row.text("client_hosts", sweep.client_hosts());
    row.text("transport", &site.link.transport);
    row.text("software_link", software);
    row.text("backing", serde_plain::to_string(&backing)?);
    row.text(
        "persistent",
        site.is_persistent(point, &sweep.manifest.setup),
    );
    row.text("status", measured.status());
    row.text("runs", figures.runs);
    row.text("ios", figures.ios);
    row.text("remarks", measured.remarks.iter().join(". "));
    add_figures(&mut row, &METRICS[..FIRST_METRICS]);

    add_axes(&mut row, &axes[FIRST_AXES..SECOND_AXES]);
    add_figures(&mut row, &METRICS[FIRST_METRICS..SECOND_METRICS]);
    for &(name, metric) in &METRICS[..SECOND_METRICS] {
        for baseline in Method::BASELINES
            .into_iter()
            .filter(|_| metric.has_baseline())
        {
            let share = sweep
                .shares(point, metric)
                .find(|&(it, _)| it == baseline && host.is_none());
            row.number(
                format!("{name}_of_{baseline}"),
                share.map(|(_, share)| share),
            );
        }
        add_interval(&mut row, name, metric);
    }
    row.text("doubtful", measured.is_doubtful);
    row.text("id", point.id(0));
    add_axes(&mut row, &axes[SECOND_AXES..THIRD_AXES]);
    let buffered = measured.disk_writes.buffered().filter(|_| host.is_none());
    row.text("buffered_writes", buffered.iter().join(""));
    add_axes(&mut row, &axes[THIRD_AXES..]);
    for &(name, metric) in &METRICS[SECOND_METRICS..] {
        add_figures(&mut row, &[(name, metric)]);
        add_interval(&mut row, name, metric);
    }
    let breakdown = measured.breakdown.means().filter(|_| host.is_none());
    for (ios, parts) in [
        ("all", breakdown.map(|it| it.all)),
        ("tail", breakdown.map(|it| it.tail)),
    ] {
        for part in Part::ALL {
            let micros = parts.and_then(|it| part.of(&it));
            row.number(format!("breakdown_{ios}_{}", part.field()), micros);
        }
    }
    Ok(row)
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
