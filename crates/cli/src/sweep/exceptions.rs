//! Finds the points that cannot run as planned, before any is run.

use record::{
    TransportKind,
    limits::{MAX_CONNECTIONS, MAX_DEPTH, MAX_STAGING_SIZE, MAX_TRANSFERS},
    rules::{Caller, Conflict, Demand, Means, Supply},
};

use super::{jobs::slots_for_each, request::Sweep};
use crate::{
    fio::Host,
    plan::{Method, Persist, Point, Wire},
    results::{End, Exception, Site},
    units::{Size, counted},
};

/// What a log keeps for its tail.
pub const PAGE: u64 = 4096;
const TAIL_BYTES: u64 = 8;
/// The least unit of staging memory.
const CACHE_LINE: u32 = 64;
const DEEPEST_PERFTEST: u32 = 15_000;
const MOST_PERFTEST_QUEUE_PAIRS: u32 = 16_384;

impl Sweep<'_> {
    pub fn exception(&self, point: &Point, site: &Site) -> Option<Exception> {
        if point.quorum > point.replicas {
            let (quorum, servers) = (point.quorum, counted(point.replicas, "server"));
            let why = format!("a quorum of {quorum} cannot be reached with {servers}");
            return Some(Exception::Impossible(why));
        }
        if !self.has_servers_for(point) {
            let why = format!("{} servers need --target given as often", point.replicas);
            return Some(Exception::Impossible(why));
        }
        let of_background = || {
            let why = self.why_no_such_stream(&point.background_stream()?, site)?;
            Some(format!("for the background stream, {why}"))
        };
        (self.why_no_such_stream(point, site))
            .or_else(of_background)
            .or_else(|| self.why_no_such_sharing(point))
            .map(Exception::Impossible)
            .or_else(|| self.oversubscription(point, site))
    }

    fn why_no_such_stream(&self, point: &Point, site: &Site) -> Option<String> {
        let why_not = match point.method {
            Method::Local => None,
            Method::Perftest => self.why_no_perftest(point),
            _ => self.check_rules(point, site).err().map(Conflict::reason),
        };
        (why_not.or_else(|| self.why_no_such_log(point, site)))
            .or_else(|| self.why_not_on_faulty_paging(point, site))
            .or_else(|| why_no_breakdown(point))
            .map(String::from)
            .or_else(|| self.why_no_such_block(point, site))
            .or_else(|| why_not_so_deep(point, site))
    }

    fn why_no_such_sharing(&self, point: &Point) -> Option<String> {
        let seating = self.seating(point);
        let connections = seating.most_connections() as u64;
        let further_queue_pairs = |stream: Option<Point>, clients: u64| {
            clients * stream.map_or(0, |it| u64::from(it.queue_pairs) - 1)
        };
        let background = seating.background as u64;
        let queue_pairs = further_queue_pairs(Some(*point), connections - background)
            + further_queue_pairs(point.background_stream(), background);
        if point.server_threads as usize > self.connections(point) {
            Some("there are more server threads than clients to share them".into())
        } else if !seating.is_shared() {
            None
        } else if self.plan.size.0 % PAGE != 0 {
            Some(
                "clients that share a server thread need the plan's size to be a multiple of 4 KiB"
                    .into(),
            )
        } else if connections.max(queue_pairs) > MAX_CONNECTIONS.into() {
            Some(format!(
                "a server thread takes {MAX_CONNECTIONS} clients at most, and as many further queue pairs"
            ))
        } else if connections * u64::from(slots_for_each(point)) > MAX_DEPTH.into() {
            Some(format!(
                "the clients of a server thread get equal shares of its {MAX_DEPTH} request slots, too few for this depth"
            ))
        } else {
            None
        }
    }

    /// Whether the hosts have FLUSH takes a trial as well: see [`Self::exceptions`].
    fn check_rules(&self, point: &Point, site: &Site) -> Result<(), Conflict> {
        let setup = &self.setup;
        let demand = Demand {
            method: point.method.of_engine(),
            persist: point.persist,
            append_log: point.append_log,
        };
        demand.check_means(Means {
            transport: setup
                .address
                .as_ref()
                .map_or(TransportKind::Shm, |_| TransportKind::Rdma),
            wire: point.wire,
            api: setup.rdma_api.as_ref().and_then(|word| word.parse().ok()),
            relaxed_ordering: setup.relaxed_ordering,
            queue_pairs: point.queue_pairs as u16,
        })?;
        let caller = Caller::of(demand.method, point.wire);
        site.backings(point)
            .enumerate()
            .try_for_each(|(index, backing)| {
                let server = Supply {
                    backing,
                    direct_write_to_pmem: setup.direct_write_to_pmem,
                    has_fast_wire: true,
                    has_flush: true,
                    takes_requests: true,
                    stages: caller.is_staged_on(backing),
                };
                // Even a point that only reads would be listed under that method's name.
                demand.check_supply(server, true)?;
                caller.check(backing)?;
                let stripes_writes = point.queue_pairs > 1 && point.read_percent < 100;
                let link = site
                    .server(index)
                    .1
                    .kind
                    .as_ref()
                    .filter(|_| stripes_writes);
                link.map_or(Ok(()), |link| demand.check_striping(link, server.stages))
            })
    }

    fn why_no_such_log(&self, point: &Point, site: &Site) -> Option<&'static str> {
        let is_on_disks = site.backings(point).all(|it| it.kind.is_disk());
        let log_size = (self.plan.size.0 / PAGE).saturating_sub(1) * PAGE;
        if !point.append_log {
            None
        } else if point.read_percent > 0 {
            Some("a log takes only writes, and persists each")
        } else if point.block_size.0 > log_size {
            Some("a log needs the plan's size to hold a record, and 4 KiB for its tail")
        } else if !is_on_disks && !self.slices_start_at(TAIL_BYTES, point) {
            Some("a log's tail needs --offset and the plan's size to be multiples of 8 bytes")
        } else {
            None
        }
    }

    fn why_not_on_faulty_paging(&self, point: &Point, site: &Site) -> Option<&'static str> {
        let is_whole = point.block_size.0 % PAGE == 0 && self.slices_start_at(PAGE, point);
        let is_refused = !point.method.is_baseline() && needs_whole_pages(site, point) && !is_whole;
        is_refused.then_some("fsdax on Soft-RoCE takes only whole pages of 4 KiB")
    }

    /// Whether the part of the workspace of each of the point's connections starts at a multiple.
    fn slices_start_at(&self, multiple: u64, point: &Point) -> bool {
        let is_alone = point.replicas as usize * self.connections(point) == 1;
        self.setup.workspace.is_none()
            || self.setup.offset % multiple == 0 && (is_alone || self.plan.size.0 % multiple == 0)
    }

    fn why_no_such_block(&self, point: &Point, site: &Site) -> Option<String> {
        let ends = self.ends(point).into_iter().filter(|&it| it != End::Local);
        let limits = ends.filter_map(|end| Some((end, site.card(end)?.link.max_message?)));
        let (end, limit) = limits.min_by_key(|&(_, limit)| limit)?;
        (point.block_size.0 > limit).then(|| {
            let (host, limit) = (self.describe(end), Size(limit));
            format!("the card of {host} takes no message of more than {limit}")
        })
    }

    fn why_no_perftest(&self, point: &Point) -> Option<&'static str> {
        if self.setup.address.is_none() {
            Some("perftest needs an RDMA device, and shm has none")
        } else if !matches!(self.setup.clients[..], [Host::Local | Host::Ssh(_)]) {
            Some("perftest runs only with one client, which is this host or an ssh host")
        } else if !self.setup.sourceips.is_empty() {
            Some("perftest might not take the link that --sourceip chooses")
        } else if point.depth_of_each() > DEEPEST_PERFTEST {
            Some("perftest takes no depth above 15000")
        } else if point.depth % point.queue_pairs != 0 {
            Some("perftest needs a depth that is a multiple of the queue pairs")
        } else if point.threads * point.queue_pairs > MOST_PERFTEST_QUEUE_PAIRS {
            Some("perftest takes no more than 16384 queue pairs")
        } else {
            None
        }
    }
}

fn why_no_breakdown(point: &Point) -> Option<&'static str> {
    let flushes = point.method == Method::Gpspm
        && point.persist != Persist::Never
        && point.read_percent < 100;
    (point.breakdown && point.wire == Wire::Classic && flushes).then_some(
        "the answers of wire=classic have no room for the server's part of the breakdown",
    )
}

/// The engine would run such a point, at a lower depth than it is listed under.
fn why_not_so_deep(point: &Point, site: &Site) -> Option<String> {
    let is_staged = site.is_staged(point);
    let sectors = (0..point.replicas as usize).filter_map(|it| site.disk(it)?.sector_size);
    let unit = u64::from(sectors.fold(CACHE_LINE, u32::max));
    // A block may start anywhere in a unit. A lone one that does not fit goes in pieces.
    let room = point.block_size.0.next_multiple_of(unit) + unit;
    // Queue pairs get equal shares of the memory.
    let blocks = point.depth_of_each() * point.queue_pairs;
    if (is_staged || point.method == Method::Local) && point.depth > MAX_TRANSFERS.into() {
        Some(format!(
            "a disk, or method=copy, takes no depth above {MAX_TRANSFERS}"
        ))
    } else if is_staged && point.depth > 1 && room * u64::from(blocks) > MAX_STAGING_SIZE {
        let most = Size(MAX_STAGING_SIZE);
        Some(format!(
            "the blocks in flight must fit in the server's staging memory, of {most} at most"
        ))
    } else {
        None
    }
}

pub fn needs_whole_pages(site: &Site, point: &Point) -> bool {
    point.method != Method::Copy && site.backings(point).any(|it| it.needs_whole_pages())
}

#[cfg(test)]
mod tests {
    use record::LinkKind;
    use serde_json::json;

    use super::*;
    use crate::{plan::Wait, sweep::options::parsed};

    /// What becomes of a point where every machine has 4 CPUs, and `kind` is the workspace's.
    fn fate(arguments: &str, kind: &str, point: Point) -> &'static str {
        let options = parsed(arguments);
        let sweep = Sweep::new(&options).unwrap();
        let mut site = sweep.assumed_site();
        site.clients
            .iter_mut()
            .chain([&mut site.target])
            .for_each(|machine| machine.cpus = 4);
        (site.backing.kind, site.backing.persistent) = (
            serde_json::from_value(kind.into()).unwrap(),
            matches!(kind, "devdax" | "file"),
        );
        site.disk = site.backing.kind.is_disk().then(record::Disk::default);
        site.backing.copy_only = kind == "fsdax" && arguments.contains("--address unpaged");
        site.link.software = arguments.contains("--address rxe");
        site.link.kind = arguments
            .contains("--address siw")
            .then_some(LinkKind::Iwarp);
        match sweep.exception(&point, &site) {
            None => "as planned",
            Some(Exception::Impossible(_)) => "impossible",
            Some(Exception::ClientsBlock(_)) => "clients block",
        }
    }

    #[test]
    fn apm_runs_only_where_it_means_something() {
        let apm = Point {
            method: Method::Apm,
            wait: Wait::Blocking,
            ..Point::default()
        };
        for (arguments, kind, expected) in [
            ("--local", "dram", "impossible"),
            ("--local --address a", "dram", "as planned"),
            ("--local --address a", "tmpfs", "impossible"),
            ("--local --address a", "devdax", "impossible"),
            (
                "--local --address a --relaxed-ordering",
                "dram",
                "impossible",
            ),
            (
                "--local --address a --direct-write-to-pmem",
                "devdax",
                "as planned",
            ),
            (
                "--local --address a --direct-write-to-pmem",
                "file",
                "impossible",
            ),
        ] {
            assert_eq!(fate(arguments, kind, apm), expected, "{arguments} {kind}");
        }
    }

    #[test]
    fn flush_runs_only_where_it_can() {
        for (arguments, kind, wire, expected) in [
            ("", "dram", Wire::Auto, "impossible"),
            ("--address a", "dram", Wire::Auto, "as planned"),
            (
                "--address a --relaxed-ordering",
                "dram",
                Wire::Auto,
                "as planned",
            ),
            ("--address a", "devdax", Wire::Auto, "impossible"),
            (
                "--address a --direct-write-to-pmem",
                "devdax",
                Wire::Auto,
                "as planned",
            ),
            ("--address rxe", "devdax", Wire::Auto, "as planned"),
            ("--address a", "file", Wire::Auto, "impossible"),
            ("--address a", "dram", Wire::Classic, "impossible"),
            (
                "--address a --rdma-api librpma",
                "dram",
                Wire::Auto,
                "impossible",
            ),
        ] {
            let point = Point {
                method: Method::Flush,
                wait: Wait::Blocking,
                wire,
                ..Point::default()
            };
            let arguments = format!("--local {arguments}");
            assert_eq!(
                fate(&arguments, kind, point),
                expected,
                "{arguments} {kind}"
            );
        }
    }

    #[test]
    fn what_the_engine_would_refuse_of_a_workspace_is_left_out() {
        let (log, plain) = (true, false);
        for (arguments, kind, append_log, block, expected) in [
            ("--address rxe", "fsdax", plain, 8192, "as planned"),
            ("--address rxe", "fsdax", plain, 256, "impossible"),
            ("--address rxe", "devdax", plain, 256, "as planned"),
            ("--address card", "fsdax", plain, 256, "as planned"),
            ("--offset 8", "devdax", log, 256, "as planned"),
            ("--offset 4", "devdax", log, 256, "impossible"),
            ("--offset 4", "devdax", plain, 256, "as planned"),
        ] {
            let point = Point {
                append_log,
                block_size: Size(block),
                ..Point::default()
            };
            let arguments = format!("--local --workspace /w {arguments}");
            assert_eq!(
                fate(&arguments, kind, point),
                expected,
                "{arguments} {point}"
            );
        }
    }

    #[test]
    fn a_staged_point_needs_its_depth_and_a_cpu_for_its_server() {
        let point = |axes: serde_json::Value| serde_json::from_value::<Point>(axes).unwrap();
        let never = Persist::Never;
        for (arguments, kind, axes, expected) in [
            ("", "block", json!({"persist": never}), "as planned"),
            (
                "",
                "block",
                json!({"persist": never, "threads": 3}),
                "impossible",
            ),
            (
                "",
                "dram",
                json!({"persist": never, "threads": 3}),
                "as planned",
            ),
            (
                "",
                "dram",
                json!({"method": "copy", "threads": 3}),
                "impossible",
            ),
            ("", "block", json!({"wire": "classic"}), "impossible"),
            (
                "",
                "dram",
                json!({"method": "copy", "wire": "classic"}),
                "impossible",
            ),
            ("", "block", json!({"depth": 1024}), "as planned"),
            ("", "block", json!({"depth": 1025}), "impossible"),
            ("", "dram", json!({"depth": 1025}), "as planned"),
            (
                "",
                "block",
                json!({"depth": 63, "block_size": 16 << 20}),
                "as planned",
            ),
            (
                "",
                "block",
                json!({"depth": 64, "block_size": 16 << 20}),
                "impossible",
            ),
            (
                "",
                "block",
                json!({"method": "local", "depth": 1025}),
                "impossible",
            ),
            (
                "",
                "block",
                json!({"method": "local", "threads": 5}),
                "clients block",
            ),
            ("--address unpaged", "fsdax", json!({}), "impossible"),
            (
                "--address unpaged",
                "fsdax",
                json!({"method": "copy"}),
                "as planned",
            ),
            (
                "--address rxe",
                "fsdax",
                json!({"method": "copy", "block_size": 256}),
                "as planned",
            ),
        ] {
            let (arguments, point) = (format!("--local {arguments}"), point(axes));
            assert_eq!(fate(&arguments, kind, point), expected, "{kind}: {point}");
        }
    }

    #[test]
    fn queue_pairs_run_only_where_order_depth_and_staging_memory_hold() {
        let big = 100 << 20;
        for (address, mut axes, expected) in [
            ("a", json!({"persist": "never"}), "as planned"),
            ("a", json!({"append_log": true}), "impossible"),
            ("a", json!({"wire": "classic"}), "impossible"),
            ("siw", json!({}), "as planned"),
            ("siw", json!({"persist": "fsync"}), "impossible"),
            (
                "siw",
                json!({"persist": "never", "read_percent": 100}),
                "as planned",
            ),
            (
                "siw",
                json!({"persist": "never", "method": "copy"}),
                "as planned",
            ),
            (
                "a",
                json!({"method": "copy", "block_size": big, "depth": 8}),
                "as planned",
            ),
            (
                "a",
                json!({"method": "copy", "block_size": big, "depth": 9}),
                "impossible",
            ),
            (
                "a",
                json!({"method": "perftest", "depth": 16_000}),
                "as planned",
            ),
            ("a", json!({"method": "perftest", "depth": 6}), "impossible"),
            ("a", json!({"method": "perftest"}), "impossible"),
        ] {
            axes["queue_pairs"] = 4.into();
            let point: Point = serde_json::from_value(axes).unwrap();
            let arguments = format!("--local --address {address}");
            assert_eq!(
                fate(&arguments, "dram", point),
                expected,
                "{address}: {point}"
            );
        }
    }

    #[test]
    fn shared_server_threads_need_fewer_cpus_and_room_for_both_streams() {
        for (axes, expected) in [
            (json!({"threads": 3}), "impossible"),
            (json!({"threads": 3, "server_threads": 1}), "as planned"),
            (
                json!({"threads": 3, "server_threads": 1, "background": {}}),
                "impossible",
            ),
            (json!({"server_threads": 2}), "impossible"),
            (json!({"background": {"depth": 32_767}}), "as planned"),
            (json!({"background": {"depth": 32_768}}), "impossible"),
            (json!({"background": {"method": "apm"}}), "impossible"),
            (
                json!({"background": {"threads": 3}, "wait": "blocking"}),
                "clients block",
            ),
            (json!({"breakdown": true, "wire": "classic"}), "impossible"),
            (
                json!({"breakdown": true, "wire": "classic", "read_percent": 100}),
                "as planned",
            ),
        ] {
            let point = serde_json::from_value(axes).unwrap();
            assert_eq!(fate("--local", "dram", point), expected, "{point}");
        }
    }

    #[test]
    fn replicas_need_their_targets_and_their_cpus() {
        let three = "--target a --target b --target c --address a --address b --address c";
        for (arguments, wait, replicas, expected) in [
            ("--local", Wait::Polling, 3, "as planned"),
            ("--local", Wait::Polling, 4, "impossible"),
            ("--local", Wait::Blocking, 4, "clients block"),
            ("--target a --address a", Wait::Blocking, 2, "impossible"),
            (three, Wait::Polling, 3, "as planned"),
            (three, Wait::Polling, 4, "impossible"),
        ] {
            let point = Point {
                wait,
                replicas,
                ..Point::default()
            };
            assert_eq!(
                fate(arguments, "dram", point),
                expected,
                "{arguments}: {point}"
            );
        }
    }

    #[test]
    fn nothing_spins_where_jobs_outnumber_cpus() {
        let (remote, spin) = (
            "--target t --address a --client c --client d",
            Wait::Spin { micros: 5 },
        );
        for (arguments, wait, threads, load, expected) in [
            ("--local", Wait::Polling, 2, 0, "as planned"),
            ("--local", Wait::Polling, 3, 0, "impossible"),
            ("--local", spin, 3, 0, "impossible"),
            ("--local", Wait::Blocking, 3, 0, "clients block"),
            ("--local", Wait::Polling, 1, 50, "clients block"),
            (
                "--local --target-cpus 0-1 --client-cpus 2-3",
                Wait::Polling,
                2,
                50,
                "as planned",
            ),
            (
                "--local --target-cpus 0 --client-cpus 0",
                Wait::Polling,
                1,
                0,
                "impossible",
            ),
            ("--local --target-cpus 0", Wait::Polling, 2, 0, "impossible"),
            (remote, Wait::Polling, 2, 50, "as planned"),
            (remote, Wait::Polling, 3, 0, "impossible"),
            (remote, Wait::Blocking, 4, 0, "as planned"),
            (remote, Wait::Blocking, 5, 0, "clients block"),
        ] {
            let point = Point {
                wait,
                threads,
                load,
                ..Point::default()
            };
            assert_eq!(
                fate(arguments, "dram", point),
                expected,
                "{arguments}: {point}"
            );
        }
    }
}
