//! The `report_file` record.

use harness::{ENDLESS, Job, Json, KIB, Lab, MIB, Signal, guest};
use std::{env, fs, thread};

#[test]
fn a_report_holds_the_conditions_of_the_run() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.with("iodepth=4 cq_mod=3 busy_wait_polling=0 spin_time=7 io_timeout=20");
    let run = lab.fio([server, client]).run().succeeded();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap();

    for role in ["server", "client"] {
        let report = run.report(role);
        assert_eq!(
            (report.text("format"), report.count("version")),
            ("fiorpma-report", 1)
        );
        assert_eq!(
            (report.text("job.name"), report.text("job.role")),
            (role, role)
        );
        assert!(report.get("job.error").is_null());
        assert_eq!(report.text("versions.fiorpma"), env!("CARGO_PKG_VERSION"));
        assert_eq!(report.get("versions")["commit"].as_str(), release::COMMIT);
        assert_eq!(run.json().text("fio version"), report.text("versions.fio"));
        // It is null if the plugin was built without librpma's header, which CI installs first.
        if !report.get("versions.librpma").is_null() || env::var_os("CI").is_some() {
            assert!(report.text("versions.librpma").starts_with("1."));
        }
        assert_eq!(report.text("versions.kernel"), kernel.trim());
        assert_eq!(report.text("machine.boot_id"), boot_id.trim());
        assert!(cpu_info.contains(&format!(": {}\n", report.text("machine.cpu_model"))));

        assert_eq!(report.text("link.transport"), lab.transport());
        assert!(report.flag("link.software"));
        if lab.transport() == "rdma" {
            let link = (
                report.text("link.device"),
                report.text("link.kind"),
                report.get("link")["mtu"].as_u64(),
            );
            let mtu = (!guest::is_iwarp()).then_some(4096);
            assert_eq!(link, (guest::device(), guest::link_kind(), mtu));
        }
        assert!(
            report.get("numa.card").is_null(),
            "no software link has a node"
        );
        assert!(report.get("numa.cpu").is_u64());

        assert_eq!(
            (
                report.text("backing.kind"),
                report.flag("backing.persistent")
            ),
            ("dram", false)
        );
        assert_eq!(
            (report.count("backing.bytes"), report.text("wire")),
            (MIB, "fast")
        );
        assert_eq!(report.counter("bytes"), 128 * KIB);
    }
    let client = run.report("client");
    let options = ["iodepth", "cq_mod", "spin_time", "io_timeout"];
    assert_eq!(
        options.map(|name| client.number(&format!("options.{name}"))),
        [4.0, 3.0, 7.0, 20.0]
    );
    assert_eq!(run.report("server").count("options.iodepth"), 128);
    for counter in ["requests", "ranges", "immediates", "answers"] {
        assert_eq!(
            client.counter(counter),
            run.report("server").counter(counter),
            "{counter}"
        );
    }
}

#[test]
fn a_report_on_shm_counts_the_cpus_that_fio_has_and_not_the_jobs_or_the_hosts() {
    let lab = Lab::new();
    let cpus = |wrapper: &[&str]| {
        let server = lab.server(lab.port()).with("runtime=1ms cpus_allowed=0");
        let run = lab.fio([server]).under(wrapper).run().succeeded();
        run.report("server").count("machine.cpus") as usize
    };
    assert_eq!(cpus(&[]), thread::available_parallelism().unwrap().get());
    assert_eq!(cpus(&["taskset", "--cpu-list", "0"]), 1);
}

#[test]
fn a_dash_sends_the_report_through_fios_log_even_from_a_failed_job_on_shm() {
    let lab = Lab::new();
    let client = lab
        .client(lab.port())
        .with("report_file=- connect_timeout=100ms");
    let run = lab.fio([client]).run().failed_with(&["connect_timeout"]);
    let mut tagged = run
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("fiorpma-report: "));
    let report = Json(tagged.next().unwrap().parse().unwrap());
    assert_eq!(tagged.next(), None);
    assert!(report.text("job.error").contains("connect_timeout"));
    assert!(report.get("counters").is_null());
}

#[test]
fn an_earlier_runs_record_never_outlasts_a_job_that_is_refused_killed_or_local_on_shm() {
    let lab = Lab::new();
    let server = || lab.server(lab.port()).with("runtime=1ms");
    let earlier = lab.fio([server()]).run().succeeded().file("server.json");
    let on = |job: Job, name: &str, contents: &str| {
        let file = lab.file(name, contents);
        job.named(name).set("report_file", file.display())
    };
    let log = lab.file("log", "fio version 2 iolog\nfile add\nfile open\n");
    let chunked = format!("read_iolog={} read_iolog_chunked=1", log.display());
    let cases = [
        "port=0",
        "role=neither",
        "role=local",
        "role=local announce=2",
        &chunked,
    ];
    let jobs = cases.iter().enumerate().flat_map(|(index, options)| {
        [("record", &*earlier), ("other", "a night's work")]
            .map(|(kind, contents)| on(server().with(options), &format!("{kind}{index}"), contents))
    });
    lab.fio(jobs).run().failed_with(&[]);
    let read = |name: &str| fs::read_to_string(lab.path(name)).unwrap();
    for (index, options) in cases.iter().enumerate() {
        assert_eq!(read(&format!("record{index}")), "", "{options}");
        assert_eq!(read(&format!("other{index}")), "a night's work");
    }

    let killed = on(server().with(ENDLESS).with("thread"), "killed", &earlier);
    let waiting = on(server().with("stonewall"), "waiting", &earlier);
    let mut fio = lab.fio([killed, waiting]).start();
    fio.wait_for("listening on");
    fio.signal(Signal::KILL);
    assert_eq!(fio.finish().code(), None);
    assert_eq!([read("killed"), read("waiting")], ["", ""]);
}

#[test]
fn the_line_shows_the_times_and_counts_that_took_effect_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.with("busy_wait_polling=0 spin_time=20 cq_mod=3 io_timeout=55");
    let run = lab.fio([server, client]).run().succeeded();
    run.assert_said(
        "client",
        &["connected to", "; cq_mod=3 spin_time=20us io_timeout=55s"],
    );
}

#[test]
fn a_local_job_leaves_the_record_of_another_job_of_its_run_on_shm() {
    let lab = Lab::new();
    let server = lab.server(lab.port()).with("runtime=1ms");
    let local = server.clone().named("local").with("role=local stonewall");
    let jobs = [server, local].map(|job| job.with("report_file=run.json"));
    let run = lab.fio(jobs).run().succeeded();
    assert_eq!(run.report("run").text("job.name"), "server");
}

#[test]
fn a_server_and_a_client_in_one_group_get_one_note_that_names_new_group_on_shm() {
    let lab = Lab::new();
    let notes = |of_server: &str, of_client: &str| {
        let port = lab.ports(2);
        let jobs = [
            lab.server(port).with(of_server),
            lab.client(port).with(of_client),
        ];
        let jobs = jobs.map(|job| job.with("busy_wait_polling=0"));
        let run = lab.fio(jobs).run().succeeded();
        run.stderr
            .matches("give the first client new_group")
            .count()
    };
    assert_eq!(notes("", ""), 1);
    assert_eq!(notes("new_group group_reporting", "group_reporting"), 1);
    assert_eq!(notes("numjobs=2", "numjobs=2"), 1);
    assert_eq!(notes("", "new_group"), 0);
    assert_eq!(notes("numjobs=2", "numjobs=2 new_group"), 0);
    assert_eq!(notes("stats=0", ""), 0);
}
