//! The two back ends of `rdma`, and the options that only one of them has.

use harness::{Job, KIB, Lab, Outcome, guest, release_folder};

const VERIFIED: &str = "rw=randwrite verify=crc32c verify_state_save=0 busy_wait_polling=0";

fn apis() -> Vec<&'static str> {
    ["verbs"]
        .into_iter()
        .chain(guest::librpma_works().then_some("librpma"))
        .collect()
}

/// CI runs this in each guest of `tests/lab/guests`.
#[test]
#[ignore = "needs the guest"]
fn each_back_end_serves_the_other_in_every_guest() {
    let lab = Lab::new();
    let work = [
        ("lone", "sync=1"),
        (
            "batched",
            "bssplit=256/50:4k/50 iodepth=32 iodepth_batch=16",
        ),
        ("classic", "wire=classic iodepth=4 persist=fsync fsync=8"),
        ("apm", "method=apm iodepth=4"),
    ];
    let (mut jobs, mut names) = (Vec::new(), Vec::new());
    for (server_api, client_api) in apis()
        .into_iter()
        .flat_map(|one| apis().into_iter().map(move |other| (one, other)))
    {
        let (server, client) = lab.pair();
        let server = server
            .named(format!("{server_api}-for-{client_api}"))
            .set("rdma_api", server_api);
        jobs.push(server.with("connections=4 busy_wait_polling=0 thread"));
        for (name, options) in work {
            let name = format!("{name}-{client_api}-to-{server_api}");
            let client = client.clone().named(&name).set("rdma_api", client_api);
            jobs.push(client.with(VERIFIED).with("size=64k thread").with(options));
            names.push((name, client_api));
        }
    }
    let run = lab.fio(jobs).run().succeeded();
    for (name, api) in names {
        let (job, report) = (run.job(&name), run.report(&name));
        assert!(
            job.written() >= 60 * KIB && job.read() == job.written(),
            "{name}"
        );
        assert_eq!(report.counter("bytes"), job.written(), "{name}");
        assert_eq!(report.text("link.api"), api);
        assert_eq!(report.text("link.kind"), guest::link_kind());
        let (inline_size, reads) = (
            report.count("link.inline_size"),
            report.count("link.reads_in_flight"),
        );
        assert_eq!((inline_size > 0, reads), (api == "verbs", 128), "{name}");
        let line = format!("rdma_api={api} inline_size={inline_size} reads_in_flight=128");
        run.assert_said(&name, &[&line]);
    }
}

/// Runs a pair under each of these ways to name the engine, and gives the API that each has used.
fn apis_chosen(lab: &Lab, wrapper: &[&str]) -> (Outcome, [String; 3]) {
    let ways = [("plain", ""), ("classic", ""), ("tuned", "tos=8")];
    let jobs = ways.into_iter().map(|(name, options)| {
        let server = lab
            .server(lab.ports(4))
            .named(name)
            .without("rdma_api")
            .with("runtime=1ms");
        match name {
            "plain" => server,
            _ => server.with("ioengine=librpma_gpspm_server").with(options),
        }
    });
    let asking = lab
        .server(lab.port())
        .named("asking")
        .with("rdma_api=librpma runtime=1ms");
    let fio = lab
        .fio(jobs.chain([asking]))
        .env("LD_LIBRARY_PATH", release_folder());
    let run = fio.under(wrapper).run();
    let chosen = ways.map(|(name, _)| run.report(name).text("link.api").to_owned());
    (run, chosen)
}

#[test]
#[ignore = "needs the guest"]
fn librpma_is_loaded_only_where_it_is_asked_for_and_installed_in_every_guest() {
    let lab = Lab::new();
    let hide = "for library in /usr/lib/*/librpma.so.0; do [ ! -e $library ] || mount --bind /dev/null $library; done";
    let script = format!("{hide} && exec \"$@\"");
    let (run, chosen) = apis_chosen(&lab, &["unshare", "--mount", "sh", "-c", &script, "sh"]);
    assert_eq!(chosen, ["verbs"; 3]);
    run.assert_said(
        "asking",
        &["error", "cannot load librpma", "rdma_api=verbs"],
    );
    if guest::librpma_works() {
        let (run, chosen) = apis_chosen(&lab, &[]);
        assert_eq!(chosen, ["verbs", "librpma", "verbs"]);
        assert_eq!(run.succeeded().report("asking").text("link.api"), "librpma");
    }
}

#[test]
#[ignore = "needs the guest"]
fn librpma_runs_on_iwarp_or_points_to_verbs() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let ends = [server, client].map(|end| end.with("rdma_api=librpma busy_wait_polling=0"));
    let run = lab.fio(ends).run();
    if guest::librpma_works() {
        assert_eq!(run.succeeded().job("server").written(), 128 * KIB);
    } else {
        let run = run.failed_with(&[]);
        for end in ["server", "client"] {
            run.assert_said(end, &["error", "use rdma_api=verbs"]);
        }
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_on_shm() {
    let lab = Lab::new();
    #[rustfmt::skip]
    let cases: [(&str, &[&str]); 11] = [
        ("rdma_api=librpma tos=96", &["tos=96", "rdma_api=librpma"]),
        ("rdma_api=librpma inline_size=64", &["inline_size=64", "rdma_api=librpma"]),
        ("rdma_api=librpma sourceip=192.0.2.1", &["sourceip=192.0.2.1", "rdma_api=librpma"]),
        ("rdma_api=librpma relaxed_ordering=1", &["relaxed_ordering=1", "rdma_api=librpma"]),
        ("rdma_api=librpma method=flush", &["method=flush", "rdma_api=librpma"]),
        ("relaxed_ordering=1 method=apm", &["relaxed_ordering=1", "method=apm"]),
        ("role=server relaxed_ordering=1 direct_write_to_pmem=1", &["relaxed_ordering=1", "direct_write_to_pmem=1"]),
        ("rdma_api=ibverbs", &["rdma_api=ibverbs", "verbs or librpma"]),
        ("tos=256", &["tos=256", "0 to 255"]),
        ("inline_size=1m", &["inline_size=1m", "0 to 4096"]),
        ("sourceip=127.0.0.1:7204", &["sourceip=127.0.0.1:7204", "host name alone"]),
    ];
    let client = lab
        .client(lab.port())
        .with("transport=rdma serverip=127.0.0.1");
    let job =
        |(index, (options, _)): (usize, &(&str, _))| client.clone().named(index).with(options);
    let run = lab
        .fio(cases.iter().enumerate().map(job))
        .run()
        .failed_with(&[]);
    for (index, (_, pieces)) in cases.iter().enumerate() {
        run.assert_said(&index.to_string(), pieces);
    }
}

#[test]
fn options_of_a_card_get_a_note_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let run = lab
        .fio([server, client.with("tos=96 rdma_api=verbs")])
        .run()
        .succeeded();
    run.assert_said("client", &["note", "tos does nothing with transport=shm"]);
    assert!(run.report("client").get("link").get("api").is_none());
}

#[test]
#[ignore = "needs the guest"]
fn sourceip_picks_the_address_that_a_client_connects_from_on_rdma() {
    let lab = Lab::alone();
    lab.shell("ip address replace 192.0.2.7/24 dev d0");
    let (server, client) = lab.pair();
    let server = lab.fio([server.with("busy_wait_polling=0")]).start();
    let client = client.with("rdma_api=verbs");
    let idle = client
        .clone()
        .with("sourceip=192.0.2.7 time_based runtime=1h rate_iops=1");
    let mut connected = lab.fio([idle]).start();
    connected.wait_for("sourceip=192.0.2.7");
    let connections = lab.shell("rdma resource show cm_id");
    assert!(connections.contains("dst-addr 192.0.2.7:"), "{connections}");
    connected.interrupt();
    server.finish().succeeded();
    lab.shell("ip address del 192.0.2.7/24 dev d0");

    let other_family = format!("sourceip={}", guest::IPV6_ADDRESS);
    let wrong: Vec<Job> =
        client.variants(&[("absent", "sourceip=192.0.2.9"), ("family", &other_family)]);
    let run = lab.fio(wrong).run().failed_with(&[]);
    run.assert_said(
        "absent",
        &["sourceip=192.0.2.9", "Usable addresses", guest::ADDRESS],
    );
    run.assert_said("family", &[&other_family, "one family"]);
}
