//! The names of fio's old engines load this library.

use harness::{Job, KIB, Lab, Outcome, guest, release_folder};

/// Runs two servers in one fio and two clients in another, all on one `port`.
/// Each fio numbers its jobs from 1, so the classic rule pairs them up on `port` and `port + 1`.
fn run_two_pairs(lab: &Lab, method: &str) -> [Outcome; 2] {
    let port = lab.ports(2);
    // These names take librpma wherever it is installed.
    let needs_verbs = guest::inside() && guest::is_iwarp() && !guest::librpma_works();
    let start = |job: Job| {
        let role = job.name().to_owned();
        let job = job
            .without("role")
            .with(if needs_verbs { "rdma_api=verbs" } else { "" })
            .set("ioengine", format!("librpma_{method}_{role}"));
        let jobs = job
            .with("busy_wait_polling=0 thread create_serialize=0")
            .variants(&[("first", ""), ("second", "")]);
        lab.fio(jobs)
            .env("LD_LIBRARY_PATH", release_folder())
            .start()
    };
    let runs = [lab.server(port), lab.client(port)]
        .map(start)
        .map(|fio| fio.finish().succeeded());
    for (name, port) in [("first", port), ("second", port + 1)] {
        runs[0].assert_said(name, &[&format!("port {port}:"), "listening"]);
        let connected = format!("port {port}:");
        runs[1].assert_said(
            name,
            &[&connected, &format!("method={method}"), "wire=classic"],
        );
        assert_eq!(runs[1].job(name).written(), 128 * KIB);
    }
    runs
}

#[test]
fn the_gpspm_names_imply_role_wire_and_the_classic_port_rule() {
    let lab = Lab::new();
    let [servers, _] = run_two_pairs(&lab, "gpspm");
    assert_eq!(servers.job("second").written(), 128 * KIB);
}

#[test]
#[ignore = "needs the guest"]
fn the_apm_names_imply_apm_on_rdma() {
    let lab = Lab::new();
    let [servers, _] = run_two_pairs(&lab, "apm");
    assert_eq!(servers.report("second").counter("requests"), 0);
}
