//! perftest's command line, which asks for the card and the settings that the engine has.
//!
//! The MTU needs no flag: rdma_cm gives the path the same one as it gives the engine's.

use std::net::Ipv6Addr;

use crate::{
    fio::{Processes, Program},
    plan::Point,
    results::{Card, End},
    sweep::{jobs::CONNECT_TIMEOUT, request::Sweep},
};

const LARGEST_CQ_MOD: u32 = 1024;
/// A card's timeout is this, times a power of two.
const ACK_TIMEOUT_UNIT_US: f64 = 4.096;
/// What release 24.10 calls itself. Earlier ones drop `--qp-timeout` under `--rdma_cm`.
const FIRST_WITH_ACK_TIMEOUT: f64 = 6.23;

impl Sweep<'_> {
    /// The command line of the end that has this card. The client adds the address.
    pub fn perftest_command(&self, point: &Point, card: Option<&Card>) -> Vec<String> {
        let (size, port) = (point.block_size.0, self.options.port);
        let test = self.perftest_test(point);
        let line = format!("{test} --size={size} --port={port} --rdma_cm --CPU-freq");
        let mut words = Vec::from_iter(line.split(' ').map(String::from));
        let is_ipv6 = self.perftest_address().parse::<Ipv6Addr>().is_ok();
        words.extend(is_ipv6.then(|| "--ipv6-addr".into()));
        words.extend((!self.setup.relaxed_ordering).then(|| "--disable_pcie_relaxed".into()));
        words.extend(self.setup.tos.map(|tos| format!("--tos={tos}")));
        words.extend(card.into_iter().flat_map(|card| flags_for(card, point)));
        words
    }

    pub(super) fn perftest_address(&self) -> &str {
        let address = self.setup.address.as_deref().unwrap_or_default();
        address.trim_matches(['[', ']'])
    }

    fn perftest_test(&self, point: &Point) -> String {
        let writes = point.read_percent == 0;
        let program = if writes { "ib_write" } else { "ib_read" };
        let (size, millis) = (point.block_size.0, self.plan.runtime_ms);
        // perftest's depth is that of each queue pair.
        let (depth, queue_pairs) = (point.depth_of_each(), point.threads * point.queue_pairs);
        if (depth, queue_pairs) == (1, 1) {
            // Only a count of operations gives percentiles. This many suit a link of 100 MB/s.
            let count = (4 * millis)
                .min(millis * 100_000 / size)
                .clamp(100, 1_000_000);
            return format!("{program}_lat --iters={count}");
        }
        let seconds = millis.div_ceil(1000);
        // The engine deals a batch out among its queue pairs.
        let batch = point.batch.div_ceil(point.queue_pairs).min(depth);
        let list = if depth % batch == 0 { batch } else { 1 };
        // The engine hears of each read, and of each batch of writes. perftest needs a divisor.
        let most = if writes { LARGEST_CQ_MOD } else { 1 };
        let cq_mod = (1..=most).rfind(|it| list % it == 0).unwrap_or(1);
        format!(
            "{program}_bw --duration={seconds} --tx-depth={depth} --post_list={list} \
             --cq-mod={cq_mod} --qp={queue_pairs}"
        )
    }

    /// `None` too if perftest does not run, which its trial then reports.
    pub fn why_perftest_is_too_old(&self) -> Option<String> {
        self.setup.ack_timeout.as_ref()?;
        let (fio, client) = (&self.options.fio, self.host(End::Client(0)));
        let perftest = Program::Named("ib_read_lat".into());
        let (printed, _) =
            Processes::run(fio, client, perftest, &["--version"], CONNECT_TIMEOUT).ok()?;
        let version = printed.split_once("Version:")?.1.trim();
        (version.parse::<f64>().ok()? < FIRST_WITH_ACK_TIMEOUT).then(|| {
            format!(
                "--ack-timeout needs perftest 24.10 or later, and that of {} is older ({version})",
                client.in_words()
            )
        })
    }
}

fn flags_for(Card { link, port, .. }: &Card, point: &Point) -> impl Iterator<Item = String> {
    let exponent = |micros: f64| (micros / ACK_TIMEOUT_UNIT_US).log2().round() as u8;
    let size = point.block_size.0;
    let transfer = match point.read_percent {
        // No more than the block, since a card grants less in a long queue.
        0 if size <= link.inline_size.unwrap_or(0).into() => Some(format!("--inline_size={size}")),
        0 => Some("--inline_size=0".into()),
        _ => link.reads_in_flight.map(|reads| format!("--outs={reads}")),
    };
    let flags = [
        link.device.as_ref().map(|name| format!("--ib-dev={name}")),
        port.map(|port| format!("--ib-port={port}")),
        (link.ack_timeout_us).map(|it| format!("--qp-timeout={}", exponent(it))),
        transfer,
    ];
    flags.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use record::Link;

    use super::*;
    use crate::units::Size;

    #[test]
    fn perftest_gets_what_the_card_granted_the_engine() {
        let card = Card {
            link: Link {
                device: Some("bnxt_re1".into()),
                inline_size: Some(96),
                reads_in_flight: Some(16),
                ack_timeout_us: Some(4194.304),
                ..Link::default()
            },
            port: Some(2),
            node: None,
            cpus: None,
        };
        for (block, read_percent, last) in [
            (96, 0, "--inline_size=96"),
            (97, 0, "--inline_size=0"),
            (64, 100, "--outs=16"),
        ] {
            let point = Point {
                block_size: Size(block),
                read_percent,
                ..Point::default()
            };
            assert_eq!(
                flags_for(&card, &point).join(" "),
                format!("--ib-dev=bnxt_re1 --ib-port=2 --qp-timeout=10 {last}")
            );
        }
    }
}
