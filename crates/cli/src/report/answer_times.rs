//! How long each server of a replica set took to answer, over all of a point's jobs and runs.

use itertools::Itertools;
use maud::{Markup, html};
use serde::Serialize;

use super::{metric::MEAN, series::Row};
use crate::results::Run;

/// In the order of the targets.
#[derive(Default)]
pub struct AnswerTimes(Vec<ServerTimes>);

#[derive(Clone, Copy, Default, Serialize)]
pub struct ServerTimes {
    /// Counted from 1.
    pub server: usize,
    pub count: u64,
    pub mean_us: f64,
    /// Of any one job and run, since records have no histogram to merge.
    pub highest_p99_us: f64,
    pub max_us: f64,
    pub last_of_quorum: u64,
}

impl AnswerTimes {
    pub fn add(&mut self, run: &Run) {
        for servers in run.client_records().map(|it| &it.servers) {
            self.0
                .resize(servers.len().max(self.0.len()), ServerTimes::default());
            for ((number, own), server) in (1..).zip(&mut self.0).zip(servers) {
                let Some(times) = server.answer_times.filter(|it| it.count > 0) else {
                    continue;
                };
                own.server = number;
                own.count = own.count.saturating_add(times.count);
                own.mean_us +=
                    (times.mean_us - own.mean_us) * times.count as f64 / own.count as f64;
                own.highest_p99_us = own.highest_p99_us.max(times.p99_us);
                own.max_us = own.max_us.max(times.max_us);
                own.last_of_quorum = own.last_of_quorum.saturating_add(server.last_of_quorum);
            }
        }
    }

    /// Those that have answered.
    pub fn servers(&self) -> impl Iterator<Item = &ServerTimes> {
        self.0.iter().filter(|it| it.count > 0)
    }
}

pub fn table(rows: &[Row]) -> Markup {
    let has_times = |row: &&Row| row.measured.answer_times.servers().next().is_some();
    let rows = rows.iter().filter(has_times).collect_vec();
    html! {
        @if !rows.is_empty() {
            h3 { "Each server's answer time" }
            p.remarks {
                "From a write's start until the client saw that this server had it. A write waits for "
                "the server that completes its quorum, and not for any slower one."
            }
            div.scrolls { table.figures {
                thead { tr {
                    th { "Point" } th { "Server" } th { "Completed the quorum" } th { "Mean" }
                    th { "Highest p99 of a thread and run" } th { "Maximum" }
                } }
                @for row in rows { tbody { (servers(row)) } }
            } }
        }
    }
}

fn servers(row: &Row) -> Markup {
    let servers = row.measured.answer_times.servers().collect_vec();
    let writes: f64 = servers.iter().map(|it| it.last_of_quorum as f64).sum();
    let machine = |it: &ServerTimes| row.sweep.manifest.site.server(it.server - 1).0;
    html! {
        @for (index, it) in servers.iter().enumerate() {
            tr {
                @if index == 0 { th rowspan=(servers.len()) { (row.name) } }
                td { (it.server) " (" (machine(it).name) ")" }
                td { (format!("{:.0}% of writes", 100.0 * it.last_of_quorum as f64 / writes.max(1.0))) }
                @for micros in [it.mean_us, it.highest_p99_us, it.max_us] { td { (MEAN.show(micros)) } }
            }
        }
    }
}
