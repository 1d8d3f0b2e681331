use record::LinkKind;
use serde_json::json;

use super::*;
use crate::{
    plan::{Persist, Wait, Wire},
    sweep::options::parsed,
};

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
