//! The perftest baseline runs as the point does, and its errors are shown.

use std::{env, fs};

use harness::{Fio, Lab, guest};
use record::Record;

use crate::{common::*, script::script};

fn baseline(axes: &str) -> String {
    plan(1, briefly(), &format!("{axes}\nbaseline = 'perftest'"))
}

#[test]
fn a_dry_run_on_shm_hosts_gives_perftest_the_points_address_and_settings() {
    let lab = Lab::new();
    for (axes, flags, present, absent) in [
        (
            "depth = 32",
            "192.0.2.1",
            "--post_list=1 --cq-mod=1 ",
            "--ipv6-addr",
        ),
        (
            "depth = 32\nbatch = 8",
            "192.0.2.1",
            "--post_list=8 --cq-mod=8 ",
            "--tos",
        ),
        (
            "depth = 32\nbatch = 8\nread_percent = 100",
            "192.0.2.1",
            "--post_list=8 --cq-mod=1 ",
            "ib_write",
        ),
        (
            "depth = 32\nbatch = 16\nthreads = 2\nqueue_pairs = 4",
            "192.0.2.1",
            "--tx-depth=8 --post_list=4 --cq-mod=4 --qp=8 ",
            "Not possible",
        ),
        (
            "depth = 2048\nbatch = 2048",
            "192.0.2.1",
            "--cq-mod=1024 ",
            "--tos",
        ),
        (
            "",
            "[2001:db8::1]",
            "--ipv6-addr --disable_pcie_relaxed",
            "--tos",
        ),
        (
            "",
            "192.0.2.1 --relaxed-ordering --tos 8",
            "--tos=8",
            "--disable_pcie_relaxed",
        ),
        (
            "depth = 15001",
            "192.0.2.1",
            "perftest takes no depth above",
            "ib_write",
        ),
    ] {
        let command =
            sweep(&lab, 7000, &baseline(axes)).args(["--dry-run", "--target", "a", "--address"]);
        let printed = command.args(flags.split(' ')).run().succeeded().stdout;
        assert!(
            printed.contains(present) && !printed.contains(absent),
            "{axes}: {printed}"
        );
    }
}

/// A second device, on an interface of its own, until this is dropped.
struct SecondCard<'a>(&'a Lab);

impl<'a> SecondCard<'a> {
    const ADDRESS: &'static str = "198.51.100.1";

    fn add(lab: &'a Lab) -> Self {
        guest::require();
        lab.shell(&format!(
            "ip link add d1 mtu 9000 type dummy; ip address add {}/24 dev d1; ip link set d1 up
             rdma link add second type rxe netdev d1",
            Self::ADDRESS
        ));
        Self(lab)
    }
}

impl Drop for SecondCard<'_> {
    fn drop(&mut self) {
        self.0.shell("rdma link delete second; ip link delete d1");
    }
}

fn sweep_at(lab: &Lab, address: &str, plan: &str) -> Fio {
    let command = fiorpma(lab).args(["sweep", "--local", "--address", address, "--port"]);
    let command = command
        .arg(lab.ports(2).to_string())
        .arg("--out")
        .arg(lab.path("results"));
    let command = command.arg("--plan").arg(lab.file("plan.toml", plan));
    command.arg("--plugin").arg(harness::library())
}

#[test]
#[ignore = "needs the guest"]
fn perftest_takes_the_points_card_of_two_on_soft_roce() {
    let lab = Lab::alone();
    let _card = SecondCard::add(&lab);
    let plan = baseline("block_size = 64\ndepth = 8\nbatch = 4");
    sweep_at(&lab, SecondCard::ADDRESS, &plan).run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "ok"]);
    let record = Record::parse(&saved(&lab, &rows[0], 1, "client-1.report.0.json")).unwrap();
    assert_eq!(record.link.unwrap().device.unwrap(), "second");
    for log in ["client-1.log", "target.log"].map(|it| saved(&lab, &rows[1], 1, it)) {
        assert!(
            log.contains("--ib-port=1 ") && log.contains("--inline_size=64"),
            "{log}"
        );
    }
    let log = saved(&lab, &rows[1], 1, "client-1.log");
    let log = Vec::from_iter(log.split_whitespace()).join(" ");
    for setting in [
        "Device : second",
        "PCIe relax order: OFF",
        "CQ Moderation : 4",
    ] {
        assert!(log.contains(setting), "no {setting} in {log}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn perftest_has_ipv6_and_the_ack_timeout_just_where_its_release_does() {
    let lab = Lab::alone();
    let is_new = lab
        .program("ib_read_lat")
        .arg("--help")
        .run()
        .stdout
        .contains("--ipv6-addr");
    for (address, flags, flag, lack) in [
        (
            guest::IPV6_ADDRESS,
            &[][..],
            "--ipv6-addr",
            "unrecognized option",
        ),
        (
            guest::ADDRESS,
            &["--ack-timeout", "67ms"],
            "--qp-timeout=14",
            "perftest 24.10",
        ),
    ] {
        sweep_at(&lab, address, &baseline(""))
            .args(flags)
            .run()
            .succeeded();
        let rows = report_rows(&lab);
        if is_new {
            assert_eq!(column(&rows, "status"), ["ok", "ok"], "{rows:?}");
            let log = saved(&lab, &rows[1], 1, "client-1.log");
            assert!(log.contains(flag) || guest::is_iwarp(), "{log}");
        } else {
            assert!(rows[1]["remarks"].contains(lack), "{rows:?}");
        }
        fs::remove_dir_all(lab.path("results")).unwrap();
    }
}

#[test]
#[ignore = "needs the guest"]
fn an_error_of_perftest_on_the_target_is_shown() {
    let lab = Lab::alone();
    let complaint = "echo 'No such card; $sorry' >&2; echo 'Giving up' >&2; exit 1";
    script(&lab, "ib_read_lat", complaint);
    let path = format!("{}:{}", lab.path("").display(), env::var("PATH").unwrap());
    let target = [FioServer::start(&lab, lab.program("fio").env("PATH", path))];
    let files = || lab.shell("ls /dev/shm");
    let before = files();
    across(sweep(&lab, lab.ports(2), &baseline("")), &target)
        .run()
        .succeeded();
    let said = format!(
        "on target {}: No such card sorry Giving up",
        target[0].address
    );
    let rows = report_rows(&lab);
    assert!(rows[1]["remarks"].contains(&said), "{rows:?}");
    assert_eq!(files(), before);
}
