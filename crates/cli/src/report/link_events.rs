//! What the ports' counters say of the link during a point's runs.

use std::{collections::BTreeMap, hash::Hash};

use indexmap::IndexSet;
use itertools::Itertools;
use record::{Link, Record};

use super::metric::MEAN;
use crate::results::Run;

const RETRANSMISSIONS: usize = 0;

/// What a rise of a port's counter means, by a part of its name. The first that fits holds.
#[rustfmt::skip]
const KINDS: [(&str, &[&str]); 4] = [
    ("retransmissions", &[
        "retr", "seq", "dup", "nak", "rnr", "timeout", "rto", "out_of_buffer", "out of order",
        "oos_", "missing_resp",
    ]),
    ("pauses", &["pause", "xmit_wait"]),
    ("congestion notices", &["cnp", "ecn"]),
    ("errors", &["_err", "error", "crc", "discard", "drop", "link_downed"]),
];

#[derive(Default)]
pub struct LinkEvents {
    /// By their place in [`KINDS`], and their names.
    rises: BTreeMap<usize, BTreeMap<String, u64>>,
    ack_timeouts: IndexSet<String>,
}

impl LinkEvents {
    pub fn add(&mut self, run: &Run) {
        let sides = run.servers.iter().chain(&run.clients);
        let records = sides.flat_map(|it| &it.records);
        let links = records.clone().filter_map(|it| it.link.as_ref());
        self.ack_timeouts.extend(links.filter_map(ack_timeout));
        // Jobs on one port count the same events, so the one that saw the most stands for all.
        for ((_, name), rise) in records.flat_map(rises).into_grouping_map().max() {
            if let Some(kind) = kind(name) {
                let counters = self.rises.entry(kind).or_default();
                let sum = counters.entry(name.into()).or_default();
                *sum = sum.saturating_add(rise);
            }
        }
    }

    pub fn remark(&self) -> Option<String> {
        let mut kinds = self.rises.iter().map(|(&kind, counters)| {
            let mut rises = (counters.iter()).map(|(name, rise)| format!("{name} +{rise}"));
            format!("{} ({})", KINDS[kind].0, rises.join(", "))
        });
        let mut text = format!("The link had {}", kinds.join(", "));
        if self.rises.contains_key(&RETRANSMISSIONS) {
            text += ". A lost packet can stall its I/O for the ack_timeout";
            if !self.ack_timeouts.is_empty() {
                text += &format!(" of {}", self.ack_timeouts.iter().join(" or "));
            }
            text += ", which a sweep's --ack-timeout sets on RoCE and InfiniBand";
        }
        (!self.rises.is_empty()).then_some(text)
    }
}

pub fn ack_timeout(link: &Link) -> Option<String> {
    link.ack_timeout_us.map(|micros| MEAN.show(micros))
}

/// Each counter that rose, by its port and its name.
fn rises(record: &Record) -> impl Iterator<Item = ((impl Hash + Eq, &str), u64)> {
    let boot_id = record.machine.as_ref().and_then(|it| it.boot_id.as_ref());
    let machine = boot_id.unwrap_or(&record.job.host);
    let device = record.link.as_ref().map(|it| &it.device);
    record.port_counters.iter().flat_map(move |it| {
        let port = (machine, device, it.port);
        let counters = it.counters.iter().chain(&it.hw_counters);
        let counters = counters.map(|(name, &rise)| (name.as_str(), rise));
        let all = counters.chain([("pause_frames", it.pause_frames)]);
        all.filter_map(move |(name, rise)| Some(((port, name), rise.filter(|&it| it > 0)?)))
    })
}

fn kind(counter: &str) -> Option<usize> {
    let name = counter.to_lowercase();
    let mut kinds = KINDS.iter();
    // Every disconnection ends the posted receives with an error in their completions.
    (kinds.position(|(_, parts)| parts.iter().any(|it| name.contains(it))))
        .filter(|_| !name.contains("cqe"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_of_each_driver_are_told_apart() {
        #[rustfmt::skip]
        let kinds = [
            // mlx5, bnxt_re, irdma, cxgb4 and rxe, in that order.
            (Some(0), "packet_seq_err,out_of_sequence,implied_nak_seq_err,duplicate_request"),
            (Some(0), "local_ack_timeout_err,rnr_nak_retry_err,roce_adp_retrans,out_of_buffer"),
            (Some(0), "to_retransmits,seq_err_naks_rcvd,max_retry_exceeded,rnr_naks_rcvd"),
            (Some(0), "missing_resp,dup_req,oos_drop_count,rx_out_of_buffer"),
            (Some(0), "tcpRetransSegs,RetransSegs,RTO,RNR received,Nak Sequence Error"),
            (Some(0), "Rcvd Out of order packets"),
            (Some(0), "ip4RetransSegs,ip6RetransSegs"),
            (Some(0), "completer_retry_err"),
            (Some(1), "port_xmit_wait,pause_frames"),
            (Some(2), "np_cnp_sent,rp_cnp_handled,np_ecn_marked_roce_packets,cnpHandled,RxECNMrkd"),
            (Some(3), "symbol_error,port_xmit_discards,link_downed,rx_icrc_encapsulated"),
            (Some(3), "rx_roce_errors,rx_roce_discards,ip4InDiscards,InProtoErrors,CRC errors"),
            (None, "port_xmit_data,rcvd_pkts,ack_deferred,rx_write_requests,resp_cqe_flush_error"),
            (None, "active_qps,tx_read_resp,rx_roce_good_bytes,ip4InOctets,OutRdmaWrites,RxUDP"),
            (None, "ip4InSegs,ip4OutSegs,ip4OutRsts"),
        ];
        for (expected, names) in kinds {
            (names.split(',')).for_each(|name| assert_eq!(kind(name), expected, "{name}"));
        }
    }
}
