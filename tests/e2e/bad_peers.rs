//! Real fio against a mock that breaks the protocol, or says nothing.

use crate::mock::{self, Peer, WORKSPACE};
use fiorpma::protocol::{Answer, Encoder, Features, Greeting, MAX_RANGES, Range, Wire};
use fiorpma::transport::Reply::{self, Refusal};
use harness::{KIB, Lab, POLLING_MODES};
use std::time::Duration;

fn request(wire: Wire, ranges: &[(u64, u64)]) -> Vec<u8> {
    let ranges = ranges
        .iter()
        .map(|&(offset, length)| Range { offset, length });
    Encoder::default().request(wire, 1, ranges).to_vec()
}

/// For so many requests of a page each.
fn answer(number: u64) -> Vec<u8> {
    let bytes = number.wrapping_mul(4 * KIB);
    Encoder::default()
        .answer(number, Some(bytes), None)
        .to_vec()
}

fn cut_short(mut message: Vec<u8>) -> Vec<u8> {
    message.pop();
    message
}

/// Flushes one page and says goodbye, as a sound client does.
pub fn behave(client: &mut dyn Peer) {
    client.send(&request(Wire::Fast, &[(0, 4 * KIB)]));
    assert_eq!(client.receive(), Some(answer(1)));
    client.send(&request(Wire::Fast, &[]));
}

#[test]
fn a_bad_request_is_never_flushed_or_acknowledged() {
    use Wire::{Classic, Fast};
    let mut too_many = request(Fast, &[(0, 1); MAX_RANGES]);
    too_many[2] += 1;
    let (outside, malformed) = ("outside its workspace", "malformed flush request");
    let requests = [
        (Fast, request(Fast, &[(WORKSPACE, 1)]), outside),
        (Fast, request(Fast, &[(0, 8), (1, WORKSPACE)]), outside),
        (Fast, request(Fast, &[(u64::MAX, 2)]), outside),
        (Fast, cut_short(request(Fast, &[(0, 8)])), malformed),
        (Fast, too_many, malformed),
        (Fast, request(Classic, &[(0, 8)]), malformed),
        (Classic, request(Classic, &[(WORKSPACE - 1, 2)]), outside),
        (Classic, request(Classic, &[(8, u64::MAX - 3)]), outside),
        (Classic, cut_short(request(Classic, &[(0, 8)])), malformed),
        (Classic, Vec::new(), malformed),
    ];

    let lab = Lab::new();
    // With two slices, the byte after a client's workspace is the next client's.
    for (mode, layout) in POLLING_MODES
        .into_iter()
        .zip(["size=1m", "size=2m connections=2"])
    {
        let port = lab.port();
        let server = lab.server(port).with("keep_serving=1").with(layout);
        let mut server = lab.fio([server.with(mode)]).recording_flushes().listening();
        for (count, (wire, message, cause)) in (1..).zip(&requests) {
            let mut client = mock::client(port, (*wire == Fast).then_some(Features::FAST));
            client.send(message);
            // Only the fast wire has a message for the reason.
            if *wire == Fast {
                let told = Answer::decode(&client.receive().unwrap()).unwrap();
                assert!(matches!(told, Answer::Failure(reason) if reason.contains(cause)));
            } else {
                assert_eq!(client.receive(), None);
            }
            drop(client);
            server.wait_for_count("the client broke the protocol", count);
            assert!(server.stderr().lines().last().unwrap().contains(cause));
        }
        behave(&mut *mock::client(port, Some(Features::FAST)));

        let server = server.interrupt();
        assert_eq!(server.flushes().bytes(), 4 * KIB, "the sound client's");
        assert_eq!(server.job("server").written(), 4 * KIB);
    }
}

#[test]
fn a_bad_request_fails_a_server_that_is_for_one_client_even_if_it_stays() {
    let lab = Lab::new();
    let port = lab.port();
    let server = lab.fio([lab.server(port)]).listening();
    let mut client = mock::client(port, Some(Features::FAST));
    client.send(&request(Wire::Fast, &[(WORKSPACE, 4 * KIB)]));
    let server = server
        .finish()
        .failed_with(&["4096 bytes at offset 1048576, outside its workspace of 1048576 bytes"]);
    assert_eq!(server.job("server").count("error"), libc::EPROTO as u64);
}

#[test]
fn a_bad_answer_completes_nothing() {
    let unasked = "never asked for";
    // Each client has had one sound answer, and waits for its second.
    let answers = [
        ("early", answer(3), unasked),
        ("repeated", answer(1), unasked),
        ("huge", answer(u64::MAX), unasked),
        ("short", cut_short(answer(2)), "malformed answer"),
        ("empty", Vec::new(), "malformed answer"),
        (
            "failure",
            Encoder::default().failure("100%s\x1b[2J\nbad").to_vec(),
            "the server failed: 100%s [2J bad",
        ),
    ];
    let lab = Lab::new();
    let ports = answers.each_ref().map(|_| lab.port());
    let clients = (0..answers.len()).map(|index| {
        let client = lab.client(ports[index]).named(answers[index].0);
        client.with(POLLING_MODES[index % 2])
    });
    let clients = lab.fio(clients).start();
    for (port, (_, message, _)) in ports.into_iter().zip(&answers) {
        let mut server = mock::server(port, mock::welcome);
        for reply in [&answer(1), message] {
            server.receive().expect("a request");
            server.send(reply);
        }
        assert_eq!(server.receive(), None);
    }
    let run = clients.finish().failed_with(&[]);
    for (name, _, cause) in answers {
        run.assert_said(name, &["error", cause]);
        assert_eq!(run.job(name).written(), 4 * KIB, "{name}");
    }
}

#[test]
fn a_bad_greeting_is_refused() {
    type Spoil = fn(Greeting) -> Reply;
    let unusable = "cut short or names no workspace";
    let greetings: [(&str, Spoil, &str); 5] = [
        ("none", |_| Refusal(Vec::new()), unusable),
        (
            "short",
            |sound| Refusal(sound.encode()[..12].to_vec()),
            unusable,
        ),
        (
            "other",
            |_| Refusal(b"HTTP/1.1 400 Bad Request".repeat(2)),
            unusable,
        ),
        (
            "wrapping",
            |mut greeting| {
                greeting.region.address = u64::MAX;
                // A listener would fill a welcome's region in.
                Refusal(greeting.encode())
            },
            unusable,
        ),
        (
            "apm-only",
            |sound| mock::welcome(Greeting { slots: 0, ..sound }),
            "method=gpspm cannot work",
        ),
    ];
    let lab = Lab::new();
    let ports = greetings.map(|_| lab.port());
    let clients = ports.into_iter().zip(greetings);
    let clients = clients.map(|(port, (name, ..))| lab.client(port).named(name));
    let clients = lab.fio(clients).start();
    // A server that went at once might take its greeting with it.
    let mut servers = Vec::new();
    for (port, (_, spoil, _)) in ports.into_iter().zip(greetings) {
        let mut server = mock::server(port, spoil);
        server.receive();
        servers.push(server);
    }
    let run = clients.finish().failed_with(&[]);
    for (name, _, cause) in greetings {
        run.assert_said(name, &["error", cause]);
        assert_eq!(run.job(name).written(), 0, "{name}");
    }
}

#[test]
fn a_silent_client_is_left_alone_and_one_that_stays_after_its_goodbye_holds_nothing_up() {
    let lab = Lab::new();
    let ports = POLLING_MODES.map(|_| lab.port());
    let servers = ports.into_iter().zip(POLLING_MODES).map(|(port, mode)| {
        let server = lab.server(port).named(port).with(mode);
        server.with("io_timeout=2s")
    });
    let mut servers = lab.fio(servers).start();
    servers.wait_for_count("listening on", 2);
    let mut clients = ports.map(|port| mock::client(port, Some(Features::FAST)));
    // That nothing happens takes time to show.
    std::thread::sleep(Duration::from_secs(3));
    clients.iter_mut().for_each(|client| behave(&mut **client));
    servers.finish().succeeded();
}

#[test]
fn processes_that_never_finish_the_handshake_keep_no_client_out_on_shm() {
    use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};
    let lab = Lab::new();
    let port = lab.port();
    let server = lab.fio([lab.server(port)]).listening();
    let name = SocketAddrUnix::new_abstract_name(format!("fiorpma/{port}").as_bytes()).unwrap();
    let connect = || {
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &name).unwrap();
        socket
    };
    let _silent: Vec<_> = (0..100).map(|_| connect()).collect();
    drop(connect());
    net::send(connect(), b"FSH", SendFlags::empty()).unwrap();

    lab.fio([lab.client(port)]).run().succeeded();
    let server = server.finish().succeeded();
    assert_eq!(server.report("server").counter("clients"), 1);
}
