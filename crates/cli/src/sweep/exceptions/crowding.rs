//! What becomes of a point whose jobs outnumber their CPUs.

use itertools::Itertools;

use crate::{
    plan::{Method, Point, Wait},
    results::{End, Exception, Site},
    sweep::{placement::Placement, request::Sweep},
    units::counted,
};

/// The jobs of one role on one host that need a CPU.
struct CpuDemand<'a> {
    place: Placement<'a>,
    jobs: usize,
}

impl Sweep<'_> {
    /// A job that spins while another waits for its CPU measures the scheduler's time slice. So
    /// where jobs outnumber CPUs, clients block, and a server that is meant to spin is not run.
    pub(super) fn oversubscription(&self, point: &Point, site: &Site) -> Option<Exception> {
        let seating = self.seating(point);
        let (servers, clients) = match point.method {
            Method::Local => return self.local_oversubscription(point, site),
            // It has one thread, however many queue pairs.
            Method::Perftest => (1, 1),
            _ if point.has_requests(site.has_disk(point)) => {
                (seating.server_threads, point.threads)
            }
            _ => (0, point.threads),
        };
        let target = |index| CpuDemand {
            place: self.placement(End::Server(index), site),
            jobs: servers,
        };
        let client = |index| CpuDemand {
            place: self.placement(End::Client(index), site),
            jobs: clients as usize
                + if index == 0 {
                    seating.background_clients()
                } else {
                    0
                },
        };
        let targets = (0..point.replicas as usize).map(target);
        let all = Vec::from_iter(targets.chain((0..site.clients.len()).map(client)));
        let (targets, clients) = all.split_at(point.replicas as usize);

        let spins = point.wait != Wait::Blocking;
        let shortage = targets.iter().find_map(|target| target.shortage(&all));
        if let Some(shortage) = shortage.filter(|_| spins) {
            return Some(Exception::Impossible(format!(
                "a spinning server needs a CPU for every job, and {shortage}"
            )));
        }
        // The load is there to crowd the server, but not the client that times it.
        let mut pairs = clients.iter().cartesian_product(targets);
        let loaded =
            point.load > 0 && pairs.any(|(client, target)| client.shares_cpus_with(target));
        let shortage = clients.iter().find_map(|client| client.shortage(&all));
        shortage
            .or(loaded.then(|| "they share their CPUs with the load".into()))
            .map(Exception::ClientsBlock)
    }

    /// A local job polls for its disk.
    fn local_oversubscription(&self, point: &Point, site: &Site) -> Option<Exception> {
        let all = [CpuDemand {
            place: self.placement(End::Local, site),
            jobs: self.connections(point),
        }];
        let shortage = all[0]
            .shortage(&all)
            .filter(|_| point.wait == Wait::Polling);
        shortage.map(Exception::ClientsBlock)
    }
}

impl CpuDemand<'_> {
    fn shares_cpus_with(&self, other: &Self) -> bool {
        let lists = self.place.cpus.zip(other.place.cpus);
        let apart = lists.is_some_and(|(ours, theirs)| ours.0.is_disjoint(&theirs.0));
        self.place.machine.is(other.place.machine) && !apart
    }

    fn shortage(&self, all: &[Self]) -> Option<String> {
        let machine = self.place.machine;
        let jobs = |demands: &[&Self]| demands.iter().map(|it| it.jobs).sum();
        let sharing = Vec::from_iter(all.iter().filter(|it| it.shares_cpus_with(self)));
        let lists: Option<Vec<_>> = sharing.iter().map(|it| it.place.cpus).collect();
        let shared = lists.map_or(machine.cpus, |lists| {
            lists.iter().flat_map(|list| &list.0).unique().count()
        });
        // A quota binds the jobs of all nodes together.
        let beside = Vec::from_iter(all.iter().filter(|it| it.place.machine.is(machine)));
        let most = beside.iter().map(|it| it.place.most).max()?;
        let (_, cpus) = [
            (jobs(&sharing), shared),
            (self.jobs, self.place.count()),
            (jobs(&beside), most),
        ]
        .into_iter()
        .find(|(jobs, cpus)| jobs > cpus)?;
        Some(format!(
            "the jobs on {} outnumber their {}",
            machine.name,
            counted(cpus, "CPU")
        ))
    }
}
