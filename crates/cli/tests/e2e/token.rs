//! A sweep's token: whom it keeps out, and where it never shows.

use std::fs;

use harness::{Lab, MIB, wait_until};

use crate::{common::*, script::fio_after};

#[test]
fn several_client_hosts_write_nothing_to_a_stranger_that_takes_a_port_in_mid_sweep() {
    let lab = Lab::new();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    // The writers wait until the stranger listens, and the sweep's own server then never starts.
    let gated = fio_after(
        &lab,
        "until [[ $jobs != *rw=randwrite* || -e $here/gate ]]; do sleep 0.05; done
         while [[ $jobs == *role=server* && -e $here/gate ]]; do sleep 0.05; done",
    );
    let port = lab.ports(3);
    let command = across(sweep(&lab, port, &plan(1, briefly(), "")), &servers);
    let mut sweep = command
        .args(["--client", "local", "--fio"])
        .arg(gated)
        .start();
    sweep.wait_for("1/1, ");

    let data = vec![0xa5; MIB as usize];
    let file = lab.file("strangers-data", &data);
    let job = lab.server(port).set("filename", file.display());
    let mut stranger = lab.fio([job.with("busy_wait_polling=0")]).listening();
    lab.file("gate", "");
    let is_intact = || fs::read(&file).unwrap() == data;
    wait_until("a client to reach the stranger", || {
        (!sweep.is_running() || !is_intact()).then_some(())
    });
    assert!(
        is_intact(),
        "the sweep has overwritten another server's workspace"
    );
    sweep.finish().failed_with(&["token", "1 run failed"]);
    assert!(stranger.is_running());
}

#[test]
fn every_job_on_shm_has_the_token_and_nothing_shows_it() {
    let lab = Lab::new();
    let server = [FioServer::start(&lab, lab.program("fio"))];
    let spy = fio_after(
        &lab,
        r#"echo "$* $(env)" >> $here/visible
           [[ $jobs != *role=* ]] || grep ^token= <<< "$jobs" >> $here/tokens || echo none >> $here/tokens"#,
    );
    let port = lab.ports(2);
    let command = || {
        across(sweep(&lab, port, &plan(1, briefly(), "")), &server)
            .arg("--fio")
            .arg(&spy)
    };
    let the_token = || {
        let lines = lab.shell("sort -u tokens; rm tokens");
        let token = lines
            .trim()
            .strip_prefix("token=")
            .expect(&lines)
            .to_owned();
        assert!(token.len() == 32, "{lines}");
        token
    };
    let run = command().run().succeeded();
    let token = the_token();
    let everything = lab.shell("find . -type f -exec cat {} +");
    assert!(everything.contains("\"token\" : \"(hidden)\""));
    assert!(!everything.contains(&token), "{run}");

    let by_hand = |name: &str| {
        let file = lab.path(&format!("results/runs/blocking/1/{name}.fio"));
        lab.bare_fio()
            .env("LD_LIBRARY_PATH", harness::release_folder())
            .arg(file)
            .start()
    };
    let [_, client] = ["target", "client-1"]
        .map(by_hand)
        .map(|it| it.finish().succeeded());
    assert!(client.job("client").written() > 0);

    fs::remove_dir_all(lab.path("results")).unwrap();
    command().run().succeeded();
    assert_ne!(the_token(), token);
    let printed = command().arg("--dry-run").run().succeeded().stdout;
    assert!(printed.contains("random token") && !printed.contains("token="));
}

#[test]
fn a_host_on_shm_with_another_release_of_fiorpma_is_named() {
    let lab = Lab::new();
    let server = [FioServer::start(&lab, lab.program("fio"))];
    let version = format!(r#""fiorpma":"{}""#, release::VERSION);
    for (change, theirs) in [
        (format!(r#"s/{version}/"fiorpma":"7.0.0"/"#), "7.0.0"),
        ("s/<tokin=/<token=/".into(), "older than 0.2.0"),
    ] {
        // The target alone seems to be of that release. An older one does not know the option.
        let rename = if theirs == "7.0.0" { "token" } else { "tokin" };
        let body = format!(
            r#"[[ $* != *--client* ]] || {{ fio "$@" < <(echo "${{jobs/token=/{rename}=}}") 2>&1 | sed '{change}'; exit; }}"#
        );
        let command = across(sweep(&lab, lab.ports(2), &plan(1, briefly(), "")), &server);
        let run = command.arg("--fio").arg(fio_after(&lab, &body)).run();
        let named = format!(
            "target {}: its fiorpma plugin is {theirs}",
            server[0].address
        );
        let run = run.failed_with(&["nothing was run", &named, "--remote-plugin"]);
        assert!(!run.stderr.contains("the client"), "{run}");
    }
}
