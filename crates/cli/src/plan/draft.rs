//! A plan as its file has it. Which points differ depends on whether the targets have disks.

use indexmap::IndexSet;

use super::{
    point::Point,
    study::{Plan, Study},
    words::{Baseline, Method},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Draft(pub Plan);

impl Draft {
    /// `disks` tells of each target whether its workspace is one. Further servers are on the first.
    pub fn fitted(&self, disks: &[bool]) -> Plan {
        let is_disk = |server: u32| disks.get(server as usize).or(disks.first()) == Some(&true);
        let fit = |study: &Study| {
            let normalized = |it: &Point| it.normalized((0..it.replicas).any(is_disk));
            let points: IndexSet<_> = study.points.iter().map(normalized).collect();
            // On disks these two methods are one path.
            let is_twin = |it: &Point| {
                let method = Method::Gpspm;
                it.method == Method::Copy
                    && (0..it.replicas).all(is_disk)
                    && points.contains(&Point { method, ..*it })
            };
            let baseline = |&it: &Baseline| match it {
                Baseline::Local if is_disk(0) => Baseline::LocalDisk,
                _ => it,
            };
            Study {
                points: points.iter().copied().filter(|it| !is_twin(it)).collect(),
                baselines: study.baselines.iter().map(baseline).collect(),
                ..study.clone()
            }
        };
        Plan {
            studies: self.0.studies.iter().map(fit).collect(),
            ..self.0
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use crate::plan::parse;

    #[test]
    fn a_plan_has_the_points_that_differ_on_its_targets() {
        for (axes, on_memory, on_disk) in [
            ("method = ['gpspm', 'copy']", "default copy", "default"),
            (
                "method = 'copy'\nwait = 'blocking'",
                "copy-blocking",
                "copy-blocking",
            ),
            ("disk_flush = ['each', 'batch']", "default", "each batch"),
            ("disk_flush = 'each'\nread_percent = 100", "r100", "r100"),
            (
                "persist = 'never'\nmethod = ['gpspm', 'apm', 'copy']",
                "blocking-never copy-never",
                "never",
            ),
            (
                "depth = 8\nbatch = 2\ndisk_flush = 'each'\nbaseline = 'local'",
                "d8-b2 local-blocking",
                "d8-b2-each local-d8-b2-each",
            ),
        ] {
            let draft = parse(&format!(
                "[[study]]\nshow = 'latency'\nagainst = 'depth'\n{axes}"
            ));
            let draft = draft.unwrap();
            let ids = |is_disk| {
                draft
                    .fitted(&[is_disk])
                    .points()
                    .map(|it| it.id(0))
                    .join(" ")
            };
            assert_eq!([ids(false), ids(true)], [on_memory, on_disk], "{axes}");
        }
    }
}
