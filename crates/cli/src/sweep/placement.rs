//! Which CPUs the jobs of each end run on.
//!
//! fio narrows a job's CPUs before the job takes any memory, and the kernel gives it pages of the
//! node that it runs on. So `cpus_allowed` places both, and needs no libnuma.

use record::CpuList;

use super::request::Sweep;
use crate::results::{End, Machine, Site};

#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub machine: &'a Machine,
    /// `None` for all that its fio has.
    pub cpus: Option<&'a CpuList>,
    /// How many CPUs a container's quota may leave of those. A flag is taken at its word.
    pub most: usize,
}

impl Sweep<'_> {
    pub fn given_cpus(&self, end: End) -> Option<&CpuList> {
        match end {
            End::Client(_) => self.options.client_cpus.as_ref(),
            End::Server(_) | End::Local => self.options.target_cpus.as_ref(),
        }
    }

    pub fn placement<'a>(&'a self, end: End, site: &'a Site) -> Placement<'a> {
        let machine = match end {
            End::Server(index) => site.server(index).0,
            End::Client(index) => &site.clients[index],
            End::Local => &site.target,
        };
        let given = self.given_cpus(end);
        Placement {
            machine,
            cpus: given.or(site.cpus_near_card(end)),
            most: given.map_or(machine.cpus, |_| usize::MAX),
        }
    }
}

impl Placement<'_> {
    pub fn count(self) -> usize {
        self.cpus.map_or(self.most, |it| it.0.len().min(self.most))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use record::Link;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        plan::Point,
        results::{Card, Exception},
        sweep::options::parsed,
    };

    const HOSTS: &str = "--target a --address a --target b --address b --client c --client d";

    /// `near` has the CPUs beside the card of every target, and then of every client.
    fn site(sweep: &Sweep, near: &[Option<&str>]) -> Site {
        let card = |cpus: &Option<&str>| Card {
            link: Link::default(),
            port: None,
            node: Some(1),
            cpus: cpus.map(|it| it.to_owned().try_into().unwrap()),
        };
        Site {
            cards: near.iter().map(card).collect(),
            ..sweep.assumed_site()
        }
    }

    fn point(axes: Value) -> Point {
        serde_json::from_value(axes).unwrap()
    }

    #[test]
    fn every_job_runs_beside_its_own_card_unless_a_flag_says_otherwise() {
        let near = [Some("8-15"), Some("0-3"), Some("4,6"), Some("")];
        for (flags, near, expected) in [
            ("", near, ["8-15 8-15", "0-3 0-3", "4,6", "", "8-15"]),
            ("--target-cpus 1", near, ["1 1", "1 1", "4,6", "", "1"]),
            (
                "--client-cpus 2",
                near,
                ["8-15 8-15", "0-3 0-3", "2", "2", "8-15"],
            ),
            ("", [None; 4], [""; 5]),
        ] {
            let options = parsed(&format!("{HOSTS} {flags}"));
            let sweep = Sweep::new(&options).unwrap();
            let (site, loaded) = (
                site(&sweep, &near),
                point(json!({"replicas": 2, "load": 50})),
            );
            let cpus = |end| {
                let jobs = sweep.job_file(&loaded, end, &site).unwrap();
                let lines = jobs.text().lines();
                lines
                    .filter_map(|it| it.strip_prefix("cpus_allowed="))
                    .join(" ")
            };
            let ends = sweep.ends(&loaded).into_iter().chain([End::Local]);
            assert_eq!(ends.map(cpus).collect_vec(), expected, "{flags}");
        }
    }

    #[test]
    fn jobs_are_counted_against_the_cpus_of_their_node_and_of_a_quota() {
        for (near, quota, threads, fits) in [
            ([None, None], 8, 4, true),
            ([Some("0-3"), Some("0-3")], 8, 2, true),
            ([Some("0-3"), Some("0-3")], 8, 3, false),
            ([Some("0-3"), Some("4-7")], 8, 4, true),
            ([Some("0-3"), Some("4-7")], 8, 5, false),
            ([Some("0-3"), Some("0-3")], 2, 2, false),
            ([Some("0-3"), Some("4-7")], 4, 3, false),
            ([Some(""), Some("")], 8, 4, true),
        ] {
            let options = parsed("--local --address a");
            let sweep = Sweep::new(&options).unwrap();
            let mut site = site(&sweep, &near);
            (site.target.cpus, site.clients[0].cpus) = (quota, quota);
            let fate = sweep.exception(&point(json!({"threads": threads})), &site);
            let is_left_out = matches!(fate, Some(Exception::Impossible(_)));
            assert_eq!(
                (fate.is_none(), is_left_out),
                (fits, !fits),
                "{near:?} {quota} {threads}"
            );
        }
    }
}
