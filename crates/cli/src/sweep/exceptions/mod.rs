//! Finds the points that cannot run as planned, before any is run.

mod crowding;
#[cfg(test)]
mod tests;

use record::{
    TransportKind,
    limits::{MAX_CONNECTIONS, MAX_DEPTH, MAX_STAGING_SIZE, MAX_TRANSFERS},
    rules::{Caller, Conflict, Demand, Means, Supply},
};

use super::{jobs::slots_for_each, request::Sweep};
use crate::{
    fio::Host,
    plan::{Method, Point},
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
                if point.breakdown {
                    let writes = point.read_percent < 100;
                    demand.check_breakdown(writes, server.stages, caller.has_fast_wire)?;
                }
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
