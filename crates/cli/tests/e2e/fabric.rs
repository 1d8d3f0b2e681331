//! FLUSH as a method of sweeps, and the flags for real fabrics.

use harness::{Lab, guest, native_flush};

use crate::common::*;

#[test]
#[ignore = "needs a guest with FLUSH"]
fn a_sweep_measures_the_flush_operation_on_the_nvdimm() {
    native_flush::require();
    let lab = Lab::alone();
    let plan = plan(1, briefly(), "method = 'flush'\nwire = ['auto', 'classic']");
    sweep(&lab, lab.ports(2), &plan)
        .args(["--local", "--yes", "--workspace"])
        .arg(guest::device_dax())
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
    assert_eq!(rows[0]["persistent"], "true");
    assert_agrees_with_fio(&rows[0], &saved(&lab, &rows[0], 1, "client-1.json"));
    assert!(saved(&lab, &rows[0], 1, "client-1.log").contains("method=flush"));
    assert!(!report_page(&lab).contains("FLUSH gave only visibility."));
}

#[test]
fn a_sweep_runs_flush_just_where_the_hosts_have_it() {
    let lab = Lab::new();
    let plan = plan(1, briefly(), "method = ['gpspm', 'flush']");
    let run = sweep(&lab, lab.ports(2), &plan)
        .arg("--local")
        .run()
        .succeeded();
    let lack = match guest::inside() {
        false => Some("shm has none"),
        true if !native_flush::device_has_it() => Some("the client's card"),
        true if !native_flush::library_has_it() => Some("the client's rdma-core"),
        true => None,
    };
    let (rows, page) = (report_rows(&lab), report_page(&lab));
    assert_eq!(page.contains("FLUSH gave only visibility."), lack.is_none());
    let Some(why) = lack else {
        return assert_eq!(column(&rows, "status"), ["ok", "ok"]);
    };
    assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
    assert!(rows[1]["remarks"].contains(why), "{rows:?}");
    assert!(run.stderr.contains("Leaving out 1 point: FLUSH"), "{run}");
}

#[test]
#[ignore = "needs the guest"]
fn the_doctor_finds_flush_just_where_the_host_has_it() {
    let lab = Lab::new();
    let run = fiorpma(&lab).args(["doctor", "--fio", "./no-fio"]).run();
    let (level, words) = match (
        native_flush::device_has_it(),
        native_flush::library_has_it(),
    ) {
        (true, true) => ("ok", "has FLUSH, for visibility and for persistence"),
        (true, false) => ("note", "cannot post it with rdma-core"),
        (false, _) => ("note", "has no FLUSH operation"),
    };
    let is_found = |line: &str| line.starts_with(level) && line.contains(words);
    assert!(run.stdout.lines().any(is_found), "{run}");
}

#[test]
#[ignore = "needs the guest"]
fn the_fabrics_flags_reach_the_engine_the_report_and_a_resumed_sweep() {
    let lab = Lab::new();
    let (port, plan) = (
        lab.ports(2),
        plan(1, briefly(), "method = ['gpspm', 'apm']"),
    );
    let command = || {
        let flags = [
            "--local",
            "--rdma-api",
            "verbs",
            "--sourceip",
            guest::ADDRESS,
        ];
        sweep(&lab, port, &plan)
            .args(flags)
            .arg("--relaxed-ordering")
    };
    let timeout = ["--ack-timeout", "67ms"];
    command()
        .args(["--tos", "104"])
        .args(timeout)
        .run()
        .succeeded();
    let (rows, page) = (report_rows(&lab), report_page(&lab));
    assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
    for end in ["target", "client-1"] {
        let record = saved(&lab, &rows[0], 1, &format!("{end}.report.0.json"));
        let options = record::Record::parse(&record).unwrap().options;
        assert_eq!(options.ack_timeout.as_deref(), Some("67ms"));
    }
    let record = saved(&lab, &rows[0], 1, "client-1.report.0.json");
    let record = record::Record::parse(&record).unwrap();
    let (options, link) = (record.options, record.link.unwrap());
    assert_eq!(
        (options.tos, options.relaxed_ordering),
        (Some(104), Some(1))
    );
    assert_eq!(options.sourceip.as_deref(), Some(guest::ADDRESS));
    let (inline_size, reads) = (link.inline_size.unwrap(), link.reads_in_flight.unwrap());
    for cell in [
        "<div>verbs</div>".into(),
        "<div>104</div>".into(),
        format!("{inline_size} bytes"),
        format!("Reads in flight</th><td class=\"\"><div>{reads}"),
        format!("from {}", guest::ADDRESS),
    ] {
        assert!(page.contains(&cell), "no {cell} in {page}");
    }
    command()
        .run()
        .failed_with(&["setup.tos was 104 and is now null"]);
    command()
        .args(["--tos", "104", "--ack-timeout", "1s"])
        .run()
        .failed_with(&["setup.ack_timeout was \"67000us\""]);
}

#[test]
fn a_dry_run_on_shm_hosts_passes_on_only_the_flags_that_are_given() {
    let lab = Lab::new();
    let dry_run = |flags: &str| {
        let plan = lab.file("plan.toml", plan(1, briefly(), ""));
        let command = fiorpma(&lab)
            .args(["sweep", "--dry-run", "--plan"])
            .arg(plan);
        command.args(flags.split_whitespace()).run()
    };
    let options = |flags: &str| {
        let names = [
            "rdma_api",
            "tos",
            "ack_timeout",
            "sourceip",
            "relaxed_ordering",
        ];
        let jobs = dry_run(flags).succeeded().stdout;
        let is_ours = |line: &&str| names.iter().any(|name| line.starts_with(name));
        Vec::from_iter(jobs.lines().filter(is_ours)).join(" ")
    };
    let hosts = "--target t --address a --client c --client d";
    assert_eq!(options(hosts), "");
    let each = "rdma_api=verbs tos=0 ack_timeout=1500us relaxed_ordering=1";
    let flags =
        "--rdma-api verbs --tos 0 --ack-timeout 1.5ms --relaxed-ordering --sourceip x --sourceip y";
    assert_eq!(
        options(&format!("{hosts} {flags}")),
        format!("{each} {each} sourceip=x {each} sourceip=y")
    );

    for (flags, words) in [
        ("--sourceip x", "1 time for 2 client hosts"),
        ("--sourceip x --sourceip y#z", "a fio job file cannot hold"),
        ("--tos 256", "256"),
        ("--ack-timeout 14", "a time with its unit"),
        ("--ack-timeout 0ms", "from 1us to 1h"),
        ("--ack-timeout 2h", "from 1us to 1h"),
        ("--ack-timeout 4ms --rdma-api librpma", "cannot work with"),
        ("--rdma-api ucx", "verbs, librpma"),
        (
            "--relaxed-ordering --direct-write-to-pmem",
            "cannot be used with",
        ),
    ] {
        dry_run(&format!("{hosts} {flags}")).failed_with(&[words]);
    }
    for flag in ["--tos 8", "--ack-timeout 4ms"] {
        dry_run(&format!("--local {flag}")).failed_with(&["do nothing on shm"]);
    }
}

#[test]
fn a_dry_run_on_shm_hosts_runs_flush_onto_pmem_only_with_the_declaration() {
    let lab = Lab::new();
    let dry_run = |flag: Option<&str>| {
        let flags = "--dry-run --target a --address 192.0.2.1 --workspace /dev/dax0.0".split(' ');
        let command = sweep(&lab, 7000, &plan(1, "1s", "method = 'flush'"));
        command.args(flags.chain(flag)).run().succeeded().stdout
    };
    assert!(dry_run(None).contains("Not possible: FLUSH on a card is persistent only"));
    assert!(dry_run(Some("--direct-write-to-pmem")).contains("\ndirect_write_to_pmem=1\n"));
}

#[test]
#[ignore = "needs the guest"]
fn a_block_or_a_depth_beyond_the_card_is_left_out_before_the_first_run() {
    let lab = Lab::alone();
    let largest = lab.shell("ibv_devinfo -v | awk '/max_msg_sz/ { print $2 }'");
    let largest = u64::from_str_radix(largest.trim().trim_start_matches("0x"), 16).unwrap();
    let deep =
        "[[study]]\nshow = 'latency'\nagainst = 'depth'\nwait = 'blocking'\ndepth = [256, 65535]";
    let plan = plan(1, "1s", &format!("block_size = '9m'\n{deep}")).replace("'1m'", "'9m'");
    let run = sweep(&lab, lab.ports(2), &plan)
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    let block = if largest < 9 << 20 {
        "not possible"
    } else {
        "ok"
    };
    assert_eq!(column(&rows, "status"), [block, "ok", "not possible"]);
    assert_eq!(
        run.stderr.contains("takes no message of more than"),
        block != "ok"
    );
    assert!(
        rows[2]["remarks"].contains("lower the plan's depth"),
        "{rows:?}"
    );
}
