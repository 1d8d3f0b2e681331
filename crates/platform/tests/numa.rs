//! NUMA nodes that this machine lacks, as Linux describes them in sysfs and procfs.

use std::fs;

use platform::System;

#[test]
fn a_node_has_the_cpus_that_this_process_may_use_where_there_is_a_choice() {
    let two = ["0-3,8-11", "4-7,12-15", ""];
    for (nodes, allowed, node, expected) in [
        (&two[..], "0-15", 1, Some("4-7,12-15")),
        (&two, "0-8191", 0, Some("0-3,8-11")),
        (&two, "2-5", 1, Some("4-5")),
        (&two, "0-3", 1, Some("")),
        (&two, "0-15", 2, Some("")),
        (&["0-999", "1000-1999"], "0-1999", 1, Some("1000-1023")),
        (&["0-15"], "0-15", 0, None),
        (&["0-15", ""], "0-15", 0, None),
        (&[], "0-15", 0, None),
    ] {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: String| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        write(
            "proc/self/status",
            format!("Cpus_allowed:\tf\nCpus_allowed_list:\t{allowed}"),
        );
        for (number, &cpus) in nodes.iter().enumerate() {
            write(
                &format!("sys/devices/system/node/node{number}/cpulist"),
                cpus.into(),
            );
        }
        let found = System(root.path().into()).usable_cpus_of(node);
        let found = found.map(String::from);
        assert_eq!(found.as_deref(), expected, "{nodes:?}, {allowed}, {node}");
    }
}
