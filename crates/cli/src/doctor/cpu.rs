//! NUMA placement, and the CPU governor.

use itertools::Itertools;
use platform::{DAX_DEVICES, System};

use super::finding::{Finding, Level};

const NODES: &str = "sys/devices/system/node";
const POLICIES: &str = "sys/devices/system/cpu/cpufreq";

/// `cards` are the names and the nodes of the RDMA devices.
pub fn numa(system: &System, cards: &[(&str, u32)]) -> Vec<Finding> {
    let cpus = |node: &str| system.read(&format!("{NODES}/{node}/cpulist"));
    let nodes = system.nodes_with_cpus();
    if nodes < 2 {
        return vec![Finding::ok("numa", "all CPUs are on one node")];
    }
    let near = |node: u32| cpus(&format!("node{node}")).unwrap_or_else(|| "LIST".into());
    let mut findings = Vec::new();
    for &(card, node) in cards {
        let message = format!("{card} is on node {node} of {nodes}");
        findings.push(match system.usable_cpus_of(node) {
            Some(usable) if usable.0.is_empty() => Finding::new(
                Level::Warning,
                "numa",
                format!("{message}, where this process may use no CPU"),
                "start fio with CPUs of that node: see its cpuset, taskset or CPUAffinity=",
            ),
            usable => Finding::new(
                Level::Note,
                "numa",
                message,
                format!(
                    "a sweep keeps its jobs there; give your own cpus_allowed={}",
                    usable.map_or_else(|| near(node), String::from)
                ),
            ),
        });
    }
    for device in system.list(DAX_DEVICES, "dax") {
        let Some(node) = system.number::<u32>(&format!("{DAX_DEVICES}/{device}/numa_node")) else {
            continue;
        };
        let message = format!("/dev/{device} is on node {node}");
        findings.push(match cards.iter().find(|(_, its)| *its == node) {
            Some((card, _)) => Finding::ok("numa", format!("{message}, with {card}")),
            None if cards.is_empty() => Finding::ok("numa", message),
            None => Finding::new(
                Level::Warning,
                "numa",
                format!("{message}, where no card is"),
                "serve PMem of a card's node, or move the card",
            ),
        });
    }
    if findings.is_empty() {
        let remedy = format!(
            "keep both ends on one, with --target-cpus and --client-cpus from {}",
            near(0)
        );
        findings.push(Finding::new(
            Level::Note,
            "numa",
            format!("the CPUs are on {nodes} nodes"),
            remedy,
        ));
    }
    findings
}

pub fn governor(system: &System) -> Finding {
    const CHECK: &str = "cpu governor";
    let policies = system.list(POLICIES, "policy");
    let governor = |policy| system.read(&format!("{POLICIES}/{policy}/scaling_governor"));
    let mut governors = policies.iter().filter_map(governor).unique();
    match governors.join(", ").as_str() {
        "" => Finding::ok(CHECK, "none: this kernel does not set the CPUs' speed"),
        "performance" => Finding::ok(CHECK, "performance"),
        others => Finding::new(
            Level::Warning,
            CHECK,
            format!("{others}: a CPU that sleeps slows down, which counts against blocking"),
            "cpupower frequency-set --governor performance",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::{assert_found, host};

    #[test]
    fn pmem_away_from_every_card_is_a_warning() {
        let (_root, system) = host(&[
            ("sys/devices/system/node/node0/cpulist", "0-7\n"),
            ("sys/devices/system/node/node1/cpulist", "8-15\n"),
            ("sys/devices/system/node/node2/cpulist", "\n"),
            ("proc/self/status", "Cpus_allowed_list:\t8-11\n"),
            ("sys/bus/dax/devices/dax0.0/numa_node", "0\n"),
            ("sys/bus/dax/devices/dax1.0/numa_node", "1\n"),
        ]);
        let findings = numa(&system, &[("mlx5_0", 1)]);
        assert_found(
            &findings,
            Level::Note,
            &["mlx5_0 is on node 1 of 2", "cpus_allowed=8-11"],
        );
        assert_found(
            &numa(&system, &[("mlx5_1", 0)]),
            Level::Warning,
            &["mlx5_1 is on node 0 of 2, where this process may use no CPU"],
        );
        assert_found(&findings, Level::Warning, &["/dev/dax0.0 is on node 0"]);
        assert_found(
            &findings,
            Level::Ok,
            &["/dev/dax1.0 is on node 1, with mlx5_0"],
        );
    }

    #[test]
    fn one_slow_governor_is_a_warning() {
        let (_root, system) = host(&[
            (
                "sys/devices/system/cpu/cpufreq/policy0/scaling_governor",
                "performance\n",
            ),
            (
                "sys/devices/system/cpu/cpufreq/policy1/scaling_governor",
                "powersave\n",
            ),
        ]);
        assert_found(
            &[governor(&system)],
            Level::Warning,
            &["powersave", "cpupower"],
        );
    }
}
