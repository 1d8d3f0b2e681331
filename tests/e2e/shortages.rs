//! When descriptors, memory or a part of the RDMA stack are missing, the error names what is.

use std::{fmt::Display, fs, thread};

use harness::{Fio, KIB, Lab, Outcome, Process, guest};

/// What an end says whose peer has failed first.
const CONSEQUENCES: [&str; 3] = [
    "another job of this fio failed",
    "see its messages",
    "no client came",
];

fn with_open_files(fio: Fio, limit: u32) -> Fio {
    fio.under(["prlimit".to_owned(), format!("--nofile={limit}")])
}

#[track_caller]
fn assert_ran_or_named_the_limit(run: &Outcome, limit: u32) {
    let errors = run
        .stderr
        .lines()
        .filter(|line| line.contains("fiorpma: ") && line.contains("error: "));
    let remedy = format!("raise `ulimit -n`, which is {limit}");
    for error in errors {
        let is_consequence = CONSEQUENCES.iter().any(|words| error.contains(words));
        assert!(
            error.contains(&remedy) || is_consequence,
            "{error}\nfrom {run}"
        );
    }
    assert!(
        run.code() == Some(0) || run.stderr.contains(&remedy),
        "{run}"
    );
    assert!(
        !run.stderr.contains("got signal") && !run.stderr.contains("panicked"),
        "{run}"
    );
}

#[test]
fn any_limit_on_open_files_is_enough_or_is_named() {
    let lab = Lab::new();
    // fio itself needs 6. Starting it is slow in the guest.
    let (forked, threaded): (Vec<u32>, Vec<u32>) = match guest::inside() {
        true => (vec![7, 8, 9, 10, 11, 12, 13, 24], vec![10, 18, 64]),
        false => (
            (6..=16).collect(),
            (6..=30).step_by(2).chain([64]).collect(),
        ),
    };
    for (limits, mode) in [(forked, "thread=0"), (threaded, "thread numjobs=3")] {
        let start = |&limit: &u32| {
            let port = lab.ports(3);
            let pair = [lab.server(port), lab.client(port)];
            let pair = pair.map(|job| {
                job.with(mode)
                    .with("busy_wait_polling=0")
                    .without("report_file")
            });
            with_open_files(lab.fio(pair), limit).start()
        };
        let running = Vec::from_iter(limits.iter().map(start));
        let runs = Vec::from_iter(running.into_iter().map(Process::finish));
        for (run, &limit) in runs.iter().zip(&limits) {
            assert_ran_or_named_the_limit(run, limit);
        }
        let succeeded = |run: Option<&Outcome>| run.unwrap().code() == Some(0);
        assert!(!succeeded(runs.first()) && succeeded(runs.last()));
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_limit_on_open_files_that_librdmacm_hides_is_named_on_rdma() {
    let lab = Lab::new();
    let server = lab.fio([lab.server(lab.port()).without("report_file")]);
    let run = with_open_files(server.on_stand_in("starved"), 64).run();
    run.failed_with(&["raise `ulimit -n`, which is 64"]);
}

/// Leaves the process's last job room for only so many more descriptors.
fn leave_room(lab: &Lab, process: &Process, room: usize) {
    let job = *process.pids().last().unwrap();
    let mut free =
        (0..).filter(|number| fs::read_link(format!("/proc/{job}/fd/{number}")).is_err());
    let limit = free.nth(room).unwrap();
    lab.shell(&format!("prlimit --pid {job} --nofile={limit}:"));
}

#[test]
fn a_server_that_is_out_of_descriptors_says_so_and_loses_no_slice() {
    let lab = Lab::new();
    let test = |room| {
        let (server, client) = lab.pair();
        let mut server = lab
            .fio([server.with("connections=2 busy_wait_polling=0")])
            .listening();
        leave_room(&lab, &server, room);
        let clients = client.with("busy_wait_polling=0 connect_timeout=200");
        let clients = lab.fio(clients.variants(&[("a", ""), ("b", "")])).start();
        server.wait_for("raise `ulimit -n`");
        leave_room(&lab, &server, 64);
        clients.finish().succeeded();
        let server = server.finish().succeeded();
        server.assert_said("server", &["note: ", "used up no slice", "ulimit -n"]);
        assert_eq!(server.job("server").written(), 256 * KIB);
    };
    thread::scope(|scope| {
        scope.spawn(|| test(0));
        test(1);
    });
}

/// How often a process has gone to sleep, and its CPU time in hundredths of a second.
fn sleeps_and_cpu_ticks(pid: impl Display) -> (u64, u64) {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let number = |text: &str| text.trim().parse::<u64>().unwrap();
    let (status, stat) = (read("status"), read("stat"));
    let mut lines = status.lines();
    let sleeps = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let user_and_system = after_name.skip(11).take(2).map(number);
    (number(sleeps.unwrap()), user_and_system.sum())
}

#[test]
fn a_server_that_cannot_accept_sleeps_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let mut server = lab.fio([server.with("connections=2")]).listening();
    leave_room(&lab, &server, 0);
    lab.fio([client.with("connect_timeout=500ms")])
        .run()
        .failed_with(&["gave up"]);
    server.wait_for("cannot accept a client");
    // One that spins gives up its CPU now and then too, but uses a great deal of it in between.
    let job = *server.pids().last().unwrap();
    let (sleeps_before, ticks_before) = sleeps_and_cpu_ticks(job);
    harness::wait_until("the server to sleep", || {
        let (sleeps, ticks) = sleeps_and_cpu_ticks(job);
        let (sleeps, ticks) = (sleeps - sleeps_before, ticks - ticks_before);
        assert!(ticks < 20, "{ticks} ticks of CPU time for {sleeps} sleeps");
        (sleeps > 3).then_some(())
    });
    assert_eq!(server.stderr().matches("cannot accept").count(), 1);
}

#[test]
fn a_client_that_cannot_take_the_workspace_names_its_limit_and_gives_the_slice_back_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.without("report_file");
    let server = lab.fio([server.with("connections=2")]).listening();
    let run = with_open_files(lab.fio([client.clone()]), 8).run();
    run.failed_with(&[
        "cannot receive the shm server's memory",
        "`ulimit -n`, which is 8",
    ]);
    lab.fio([client.with("numjobs=2 shared_port=1 busy_wait_polling=0")])
        .run()
        .succeeded();
    server.finish().succeeded();
}

#[test]
fn a_limit_on_address_space_is_named_on_shm() {
    let lab = Lab::new();
    let server = lab.fio([lab.server(lab.port()).with("size=1g")]);
    let run = server.under(["prlimit", "--as=1073741824"]).run();
    run.failed_with(&["`ulimit -v`, which is 1048576"]);
}

#[test]
#[ignore = "needs the guest"]
fn a_missing_node_or_provider_is_named_on_rdma() {
    let lab = Lab::new();
    for (change, pieces) in guest::BROKEN_RDMA {
        let (server, client) = lab.pair();
        let run = lab
            .fio([server, client])
            .under(guest::after(change))
            .run()
            .failed_with(&[]);
        run.assert_said("server", &pieces);
        run.assert_said("client", &pieces);
    }
}
