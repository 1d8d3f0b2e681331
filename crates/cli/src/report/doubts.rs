//! What the runs of a point show that its figures do not.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use itertools::Itertools;
use record::{BackingKind, Record};

use crate::{
    plan::{Point, Process},
    results::{Run, run::Side},
};

/// A job that polls and gets less of a CPU than this, in percent, has shared it.
const LEAST_CPU_OF_A_POLLER: f64 = 70.0;
/// A rate may fall short by this share, and by a few I/Os of each thread, and count as reached.
const RATE_TOLERANCE: f64 = 0.03;

/// What a rise of a port's counter means, by a part of its name. The first that fits holds.
const LINK_EVENTS: [(&str, &[&str]); 4] = [
    (
        "retransmissions",
        &[
            "retr",
            "seq",
            "dup",
            "nak",
            "rnr",
            "timeout",
            "out_of_buffer",
        ],
    ),
    ("pauses", &["pause", "xmit_wait"]),
    ("congestion notices", &["cnp", "ecn"]),
    (
        "errors",
        &["_err", "error", "discard", "drop", "link_downed"],
    ),
];

#[derive(Default)]
pub struct Doubts {
    pub has_shared_cpu: bool,
    /// I/Os a second, added up over the runs.
    asked: f64,
    reached: f64,
    leeway: f64,
    runs: u32,
    link_events: BTreeMap<usize, BTreeMap<String, u64>>,
}

impl Doubts {
    pub fn add(&mut self, point: &Point, run: &Run, runtime: Duration) {
        // A paced client sleeps in fio, and a server on an ordinary file in fdatasync. A load is
        // there to crowd the server.
        let clients = run.clients.iter().filter(|_| point.rate == 0);
        let servers = run.servers.iter().filter(|side| {
            let mut backings = side.records.iter().flat_map(|it| &it.backing);
            point.load == 0 && backings.all(|it| it.kind != BackingKind::File)
        });
        let polls = |side: &&Side| {
            side.records
                .iter()
                .any(|it| it.options.busy_wait_polling == 1)
        };
        let mut pollers = clients.chain(servers).filter(polls).flat_map(|it| &it.jobs);
        self.has_shared_cpu |= pollers.any(|job| job.usr_cpu + job.sys_cpu < LEAST_CPU_OF_A_POLLER);

        let (threads, seconds) = (run.client_jobs().count() as f64, runtime.as_secs_f64());
        let asked = threads * run.arrival_rate().unwrap_or(point.rate.into()) as f64;
        let chance = match point.arrival_process {
            Process::Fixed => 0.0,
            Process::Poisson => 3.0 * (asked * seconds).sqrt(),
        };
        self.asked += asked;
        self.reached += run.iops();
        self.leeway += asked * RATE_TOLERANCE + (2.0 * threads + chance) / seconds;
        self.runs += 1;

        let records = run
            .servers
            .iter()
            .chain(&run.clients)
            .flat_map(|it| &it.records);
        // Jobs on one port count the same events, so the one that saw the most stands for all.
        for ((_, name), rise) in records.flat_map(rises).into_grouping_map().max() {
            if let Some(kind) = link_event(name) {
                let sum = self
                    .link_events
                    .entry(kind)
                    .or_default()
                    .entry(name.clone())
                    .or_default();
                *sum = sum.saturating_add(rise);
            }
        }
    }

    /// The I/Os a second that were asked for, if they were not reached.
    pub fn missed_rate(&self) -> Option<f64> {
        (self.reached < self.asked - self.leeway).then(|| self.asked / f64::from(self.runs))
    }

    pub fn link_events(&self) -> Option<String> {
        let kinds = self.link_events.iter().map(|(&kind, counters)| {
            let mut rises = counters
                .iter()
                .map(|(name, rise)| format!("{name} +{rise}"));
            format!("{} ({})", LINK_EVENTS[kind].0, rises.join(", "))
        });
        (!self.link_events.is_empty()).then(|| kinds.format(", ").to_string())
    }
}

/// Each counter that rose, by its port and its name.
fn rises(record: &Record) -> impl Iterator<Item = ((impl Hash + Eq, &String), u64)> {
    let boot_id = record.machine.as_ref().and_then(|it| it.boot_id.as_ref());
    let machine = boot_id.unwrap_or(&record.job.host);
    let device = record.link.as_ref().map(|it| &it.device);
    record.port_counters.iter().flat_map(move |it| {
        let port = (machine, device, it.port);
        let counters = it.counters.iter().chain(&it.hw_counters);
        counters.filter_map(move |(name, rise)| Some(((port, name), rise.filter(|&it| it > 0)?)))
    })
}

fn link_event(counter: &str) -> Option<usize> {
    let name = counter.to_lowercase();
    let mut kinds = LINK_EVENTS.iter();
    // Every disconnection ends the posted receives with an error in their completions.
    (kinds.position(|(_, parts)| parts.iter().any(|it| name.contains(it))))
        .filter(|_| !name.contains("cqe"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_of_several_drivers_are_told_apart() {
        let kinds = [
            (
                Some(0),
                "packet_seq_err roce_adp_retrans duplicate_request completer_retry_err tcpRetransSegs",
            ),
            (Some(1), "port_xmit_wait"),
            (
                Some(2),
                "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets RxECNMrkd",
            ),
            (Some(3), "symbol_error port_xmit_discards link_downed"),
            (
                None,
                "port_xmit_data rcvd_pkts ack_deferred rx_write_requests resp_cqe_flush_error",
            ),
        ];
        for (kind, names) in kinds {
            names
                .split(' ')
                .for_each(|name| assert_eq!(link_event(name), kind, "{name}"));
        }
    }
}
