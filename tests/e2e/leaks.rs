//! A server that has had many clients holds no more than one that has had a few.

use crate::{
    bad_peers::behave,
    mock::{self, Peer},
};
use fiorpma::protocol::{self, Direction, Encoder, Features, Tags, Transfer, TransferList, Wire};
use harness::{KIB, Lab, Process, guest, wait_until};
use std::{fs, ops::Range};

/// Enough that the allocator has settled.
const FIRST_CLIENTS: usize = 50;

/// Descriptors, mappings, pinned memory and, in the guest, the card's objects.
fn holdings(lab: &Lab, pid: u32) -> String {
    let card = match guest::inside() {
        true => "rdma resource show",
        false => "",
    };
    lab.shell(&format!(
        "cd /proc/{pid}; ls fd | wc -l; wc -l < maps; grep VmPin status; {card}"
    ))
}

fn private_memory(pid: u32) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find(|line| line.starts_with("Anonymous:"));
    let kib = line.unwrap().split_whitespace().nth(1).unwrap();
    kib.parse::<u64>().unwrap() * KIB
}

const COPYING: Features = Features::FAST.union(Features::STAGED).union(Features::COPY);

/// Has one page copied and says goodbye, as a sound client of `method=copy` does.
fn copy(client: &mut dyn Peer) {
    let mut request = TransferList::default();
    request.add(Transfer {
        tag: 0,
        direction: Direction::Write {
            is_durable: true,
            is_last: true,
        },
        range: protocol::Range::new(0, 4 * KIB),
        room: 0,
    });
    client.send(request.bytes());
    let answer = client.receive().unwrap();
    assert!(Tags::decode(&answer).unwrap().iter().eq([(0, None)]));
    client.send(Encoder::goodbye(Wire::Fast));
}

/// Of every ten clients, one just leaves and one breaks the protocol. Every third is staged.
fn visit(server: &mut Process, port: u16, visits: Range<usize>, mut on_arrival: impl FnMut()) {
    for visit in visits {
        let (features, work): (_, fn(&mut dyn Peer)) = match visit % 3 {
            0 => (COPYING, copy),
            _ => (Features::FAST, behave),
        };
        let mut client = mock::client(port, Some(features));
        on_arrival();
        match visit % 10 {
            8 => {}
            9 => {
                client.send(b"nonsense");
                client.receive();
            }
            _ => {
                work(&mut *client);
                continue;
            }
        }
        drop(client);
        server.wait_for_count("a client failed", visit / 10 * 2 + visit % 10 - 7);
    }
}

fn stays_level(clients: usize, connections: usize) {
    let lab = Lab::alone();
    let port = lab.port();
    // More failed clients than slots would show receives that a dead client took with it.
    let server = lab
        .server(port)
        .with("keep_serving=1 iodepth=8 busy_wait_polling=0");
    let mut server = lab
        .fio([server.set("connections", connections)])
        .listening();
    let job = server.pids()[1];
    let descriptors = || fs::read_dir(format!("/proc/{job}/fd")).unwrap().count();
    let when_alone = descriptors();

    // The heap keeps its greatest size, and as many ended connections may linger as the server has
    // slices. How many do depends on the clients' pace, so a full house sets that size first.
    let crowd = Vec::from_iter((0..connections).map(|_| mock::client(port, Some(COPYING))));
    let for_each = (descriptors() - when_alone).div_ceil(connections);
    crowd.into_iter().for_each(|mut client| copy(&mut *client));

    let mut most = 0;
    let mut measure_after = |visits| {
        visit(&mut server, port, visits, || most = most.max(descriptors()));
        wait_until("the last client's descriptors to close", || {
            (descriptors() == when_alone).then_some(())
        });
        (holdings(&lab, job), private_memory(job))
    };

    let (held, memory) = measure_after(0..FIRST_CLIENTS);
    let (held_later, memory_later) = measure_after(FIRST_CLIENTS..clients);
    println!("{held}{memory} bytes, then\n{held_later}{memory_later} bytes");
    let at_once = (most - when_alone).div_ceil(for_each);
    println!("{at_once} connections at once");
    assert_eq!(held_later, held);
    // The smallest allocation, lost by each of a thousand clients, would come to 30 KiB.
    assert!(memory_later <= memory + 24 * KIB);
    // Those that are connected, those that linger, and two that are being deleted.
    assert!(at_once <= 2 * connections + 2);
    let report = server.interrupt().report("server");
    assert_eq!(report.counter("clients"), (connections + clients) as u64);
}

// Values of `connections`.
const OWN_RECEIVES: usize = 1;
const SHARED_RECEIVES: usize = 4;

#[test]
fn a_thousand_clients_leave_nothing_behind() {
    stays_level(1000, OWN_RECEIVES);
    stays_level(1000, SHARED_RECEIVES);
}

#[test]
#[ignore = "needs the guest"]
fn a_hundred_clients_leave_none_of_the_cards_objects_behind_on_rdma() {
    stays_level(100, OWN_RECEIVES);
    stays_level(100, SHARED_RECEIVES);
}

#[test]
fn valgrind_finds_no_fault_of_ours_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = server.with("connections=4 size=4m");
    let clients = client.with("verify=crc32c verify_state_save=0").variants(&[
        ("deep", "rw=randwrite iodepth=8 iodepth_batch=3"),
        ("classic", "wire=classic persist=fsync fsync=4"),
        ("copy", "method=copy rw=randwrite iodepth=8"),
        ("too-large", "size=2m"),
    ]);
    let jobs = [server].into_iter().chain(clients);
    let valgrind = "valgrind --xml=yes --xml-file=valgrind.xml --fair-sched=yes --leak-check=full \
        --show-leak-kinds=all --num-callers=50";
    let fio =
        lab.fio(jobs.map(|job| job.with("thread busy_wait_polling=0 clocksource=clock_gettime")));
    let run = fio.under(valgrind.split(' ')).run();
    let run = run.failed_with(&["too-large: error"]);
    assert_eq!(run.job("server").written(), 384 * KIB);

    // fio has faults of its own. What the library keeps for good shows that its frames are seen.
    let findings = run.file("valgrind.xml");
    let ours = findings.split("<error>").skip(1);
    let (kept, faults): (Vec<_>, Vec<_>) = ours
        .filter(|finding| finding.contains("libfiorpma.so"))
        .partition(|finding| finding.contains("<kind>Leak_StillReachable</kind>"));
    assert!(faults.is_empty(), "{}", faults.concat());
    assert!(!kept.is_empty());
}
