//! Short reads that show what the hosts can do. They write nothing to a workspace.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use anyhow::Result;

use super::{
    exceptions::{PAGE, needs_whole_pages},
    jobs::LEAST_SLOTS,
    request::Sweep,
};
use crate::{
    plan::{Baseline, Method, Plan, Point, Wait},
    results::{Exception, Site, run::Transcript},
    units::Size,
};

/// What only a trial can show that the cards, kernels, libraries and programs have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    Flush,
    Perftest,
    /// Queues that are longer than those of the first trial. Cards refuse some that are within the
    /// limits which they report.
    Depth(u32),
    /// That many at that depth, which takes descriptors and locked memory too.
    QueuePairs(u32, u32),
}

impl Need {
    fn of(point: Point, on_rdma: bool) -> impl Iterator<Item = Self> {
        let method = match point.method {
            Method::Flush => Some(Self::Flush),
            Method::Perftest => Some(Self::Perftest),
            _ => None,
        };
        let is_deep = on_rdma && point.depth > LEAST_SLOTS;
        let queues = match point.queue_pairs {
            1 => is_deep.then_some(Self::Depth(point.depth)),
            count => Some(Self::QueuePairs(
                count,
                if is_deep { point.depth } else { 1 },
            )),
        };
        method.into_iter().chain(queues)
    }

    fn words(self) -> String {
        match self {
            Self::Flush => "FLUSH needs a card and a driver that have it on every host".into(),
            Self::Perftest => "perftest must be installed on the client and the target, from release 23.07 on for IPv6".into(),
            Self::Depth(depth) => format!("a depth of {depth} needs cards with such queues"),
            Self::QueuePairs(count, _) => format!("{count} queue pairs need hosts with room for them"),
        }
    }
}

impl Sweep<'_> {
    /// What becomes of each point that does not run as planned, by its id.
    pub fn exceptions(&self, site: &Site) -> Result<BTreeMap<String, Exception>> {
        let (mut exceptions, mut lacks) = (BTreeMap::new(), HashMap::new());
        for point in self.plan.points() {
            let mut exception = self.exception(&point, site);
            let on_rdma = self.setup.address.is_some();
            for need in point.streams().flat_map(|it| Need::of(it, on_rdma)) {
                if let Some(Exception::Impossible(_)) = exception {
                    break;
                }
                if let Entry::Vacant(untried) = lacks.entry(need) {
                    untried.insert(self.try_out(need, site)?);
                }
                exception = lacks[&need]
                    .clone()
                    .map(Exception::Impossible)
                    .or(exception);
            }
            exceptions.extend(exception.map(|exception| (point.id(0), exception)));
        }
        Ok(exceptions)
    }

    /// Returns why a read from every target failed, if it did, and what each end printed.
    pub fn try_a_read(&self, site: &Site) -> Result<(Option<String>, Vec<Transcript>)> {
        self.trial(self.plain_read(site), site)
    }

    fn try_out(&self, need: Need, site: &Site) -> Result<Option<String>> {
        let read = self.plain_read(site);
        // The smallest blocks, so that a lack of memory is not taken for the card's limit.
        let with_queues = |queue_pairs, depth| Point {
            queue_pairs,
            depth,
            block_size: Size(if needs_whole_pages(site, &read) {
                PAGE
            } else {
                1
            }),
            ..read
        };
        let point = match need {
            Need::Flush => Point {
                method: Method::Flush,
                ..read
            },
            Need::Perftest => {
                if let Some(why) = self.why_perftest_is_too_old() {
                    return Ok(Some(why));
                }
                read.baseline(Baseline::Perftest).expect("a read is no mix")
            }
            Need::Depth(depth) => with_queues(1, depth),
            Need::QueuePairs(count, depth) => with_queues(count, depth),
        };
        let (error, _) = self.trial(point, site)?;
        Ok(error.map(|error| format!("{}, and a trial failed on {error}", need.words())))
    }

    fn plain_read(&self, site: &Site) -> Point {
        let takes_only_copy = site.servers().any(|(.., backing)| backing.copy_only);
        Point {
            method: if takes_only_copy {
                Method::Copy
            } else {
                Method::Gpspm
            },
            wait: Wait::Blocking,
            block_size: Size(self.plan.size.0.min(4096)),
            read_percent: 100,
            replicas: self.targets() as u32,
            ..Point::default()
        }
    }

    fn trial(&self, point: Point, site: &Site) -> Result<(Option<String>, Vec<Transcript>)> {
        let trial = Sweep {
            options: self.options,
            draft: self.draft.clone(),
            setup: self.setup.clone(),
            token: self.token.clone(),
            plan: Plan {
                runtime_ms: self.plan.runtime_ms.min(200),
                ramp_time_ms: 0,
                ..self.plan.clone()
            },
        };
        let (status, ends) = trial.run_once(&point, site)?;
        Ok((status.error, ends))
    }
}
