//! Finds the points that cannot run as planned, before any is run.

use itertools::Itertools;
use record::Caveat;

use super::{options::CpuList, request::Sweep};
use crate::{
    plan::{Method, Point, Wait, Wire},
    results::{Exception, Machine, Site},
    units::counted,
};

/// The jobs of one role on one host that need a CPU.
struct CpuDemand<'a> {
    machine: &'a Machine,
    allowed: Option<&'a CpuList>,
    jobs: usize,
}

impl Sweep<'_> {
    pub fn exception(&self, point: &Point, site: &Site) -> Option<Exception> {
        let why_not = match point.method {
            Method::Gpspm => None,
            Method::Apm => self.why_no_apm(site),
            Method::Flush => self.why_no_flush(point, site),
        };
        why_not
            .map(|why| Exception::Impossible(why.into()))
            .or_else(|| self.oversubscription(point, site))
    }

    fn why_no_apm(&self, site: &Site) -> Option<&'static str> {
        let caveat = site.verdict(Method::Apm, &self.setup).caveat;
        if self.setup.address.is_none() {
            Some("APM needs an RDMA card to flush, and shm has none")
        } else if caveat == Some(Caveat::ApmOnFile) {
            Some("APM cannot make an ordinary file persistent")
        } else if self.setup.relaxed_ordering {
            Some("APM rests on the order that --relaxed-ordering gives up")
        } else if caveat == Some(Caveat::ApmWithoutDirectWrites) {
            Some("APM is persistent only on a target set up for it (--direct-write-to-pmem)")
        } else {
            None
        }
    }

    /// Whether the hosts have FLUSH takes a trial as well: see [`Self::exceptions`].
    fn why_no_flush(&self, point: &Point, site: &Site) -> Option<&'static str> {
        if self.setup.address.is_none() {
            Some("FLUSH is an operation of an RDMA card, and shm has none")
        } else if site.verdict(Method::Flush, &self.setup).caveat == Some(Caveat::FlushOnFile) {
            Some("FLUSH cannot make an ordinary file persistent")
        } else if self.setup.rdma_api.as_deref() == Some("librpma") {
            Some("FLUSH needs --rdma-api verbs")
        } else if point.wire == Wire::Classic {
            Some("the ends cannot agree on FLUSH with wire=classic")
        } else {
            None
        }
    }

    /// A job that spins while another waits for its CPU measures the scheduler's time slice. So
    /// where jobs outnumber CPUs, clients block, and a server that is meant to spin is not run.
    fn oversubscription(&self, point: &Point, site: &Site) -> Option<Exception> {
        let servers = if point.method == Method::Gpspm {
            self.connections(point)
        } else {
            0
        };
        let target = CpuDemand {
            machine: &site.target,
            allowed: self.options.target_cpus.as_ref(),
            jobs: servers,
        };
        let client = |machine| CpuDemand {
            machine,
            allowed: self.options.client_cpus.as_ref(),
            jobs: point.threads as usize,
        };
        let all: Vec<_> = [target]
            .into_iter()
            .chain(site.clients.iter().map(client))
            .collect();
        let (target, clients) = (&all[0], &all[1..]);

        let spins = point.wait != Wait::Blocking;
        if let Some(shortage) = target.shortage(&all).filter(|_| spins) {
            return Some(Exception::Impossible(format!(
                "a spinning server needs a CPU for every job, and {shortage}"
            )));
        }
        // The load is there to crowd the server, but not the client that times it.
        let loaded = point.load > 0 && clients.iter().any(|client| client.shares_cpus_with(target));
        let shortage = clients.iter().find_map(|client| client.shortage(&all));
        shortage
            .or(loaded.then(|| "they share their CPUs with the load".into()))
            .map(Exception::ClientsBlock)
    }
}

impl CpuDemand<'_> {
    fn shares_cpus_with(&self, other: &Self) -> bool {
        let apart = self
            .allowed
            .zip(other.allowed)
            .is_some_and(|(ours, theirs)| ours.0.is_disjoint(&theirs.0));
        self.machine.is(other.machine) && !apart
    }

    fn shortage(&self, all: &[Self]) -> Option<String> {
        let sharing: Vec<_> = all
            .iter()
            .filter(|other| other.shares_cpus_with(self))
            .collect();
        let lists: Option<Vec<_>> = sharing.iter().map(|demand| demand.allowed).collect();
        let shared = lists.map_or(self.machine.cpus, |lists| {
            lists.iter().flat_map(|list| &list.0).unique().count()
        });
        let together = (sharing.iter().map(|demand| demand.jobs).sum(), shared);
        let alone = (
            self.jobs,
            self.allowed.map_or(self.machine.cpus, |list| list.0.len()),
        );
        let (_, cpus) = [together, alone]
            .into_iter()
            .find(|(jobs, cpus)| jobs > cpus)?;
        Some(format!(
            "the jobs on {} outnumber their {}",
            self.machine.name,
            counted(cpus, "CPU")
        ))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::sweep::options::Options;

    /// What becomes of a point where every machine has 4 CPUs, and `kind` is the workspace's.
    fn fate(arguments: &str, kind: &str, point: Point) -> &'static str {
        let line = format!("sweep --dry-run {arguments}");
        let command = Options::augment_args(clap::Command::new("sweep"));
        let matches = command.get_matches_from(line.split_whitespace());
        let options = Options::from_arg_matches(&matches).unwrap();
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
                "devdax",
                Wire::Auto,
                "as planned",
            ),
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
