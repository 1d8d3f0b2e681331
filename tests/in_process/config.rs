//! Options as people type them.

use std::time::Duration;

use fiorpma::{
    client::{Method, Persist},
    config::{
        ClassicName, ClientConfig, Config, Place, ReportTarget, Role, ServerConfig, TransportKind,
        options::{Side, Values},
        rdma::RdmaConfig,
        replicas::{Address, ReplicaConfig},
    },
    error::Result,
    polling::Polling,
    protocol::{Features, Wish},
};
use record::DiskFlush;

const CLIENT: &str = "role=client|transport=shm";

/// `options` are parted by `|`, and a later one wins.
fn parse_at(place: Place, options: &str) -> Result<Config> {
    let value_of = |name: &str| {
        let mut pairs = options.rsplit('|').filter_map(|pair| pair.split_once('='));
        pairs.find_map(|(key, value)| (key == name).then(|| value.to_owned()))
    };
    Config::parse(Values(&value_of), place)
}

fn client(options: &str) -> Result<Config> {
    parse_at(Place::default(), &format!("{CLIENT}|{options}"))
}

#[track_caller]
fn assert_refused(outcome: Result<Config>, words: &str) {
    let refusal = outcome.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn defaults() {
    let expected = Config {
        role: Role::Client(ClientConfig {
            method: Method::Gpspm,
            persist: Persist::Write,
            shared_port: false,
            append_log: false,
            queue_pairs: 1,
            breakdown: false,
            arrivals: None,
        }),
        transport: TransportKind::Shm,
        replicas: ReplicaConfig {
            servers: vec![Address::new("localhost".into(), 7204, 0).unwrap()],
            quorum: 1,
            lag: 16 << 20,
        },
        polling: Polling::Spin,
        wire: record::WireChoice::Auto,
        token: None,
        cq_mod: None,
        connect_timeout: Some(Duration::from_secs(30)),
        io_timeout: Duration::from_secs(10),
        rdma: RdmaConfig::default(),
        announce: None,
        report: None,
        notes: Vec::new(),
    };
    assert_eq!(client("").unwrap(), expected);
    let on_rdma = client("transport=rdma|serverip=h").unwrap();
    assert_eq!(on_rdma.rdma.api, Some(record::RdmaApi::Verbs));
    let server = Config {
        role: Role::Server(ServerConfig {
            direct_write_to_pmem: false,
            connections: 1,
            keep_serving: false,
            staging_size: 16 << 20,
            disk_flush: None,
        }),
        connect_timeout: None,
        ..expected
    };
    assert_eq!(client("role=server").unwrap(), server);
}

#[test]
fn case_blanks_and_carriage_returns_change_nothing() {
    let rdma = "transport=rdma|serverip=192.0.2.1";
    for clean in [
        "role=server",
        "transport=rdma",
        "serverip=192.0.2.7",
        "method=apm",
        "method=copy",
        "persist=fsync",
        "wire=classic",
        "port=9",
        "cq_mod=3",
        "shared_port=true",
        "busy_wait_polling=off",
        "io_timeout=500ms",
        "connect_timeout=none",
        "append_log=yes",
        "replicas=192.0.2.2:1,[::2]:2",
        "replica_lag=1mib",
        "arrival_rate=5k",
        "arrival_process=poisson",
    ] {
        let (name, value) = clean.split_once('=').unwrap();
        let expected = client(&format!("{rdma}|{clean}")).unwrap();
        for typed in [value.to_uppercase(), format!(" \t{value} \r")] {
            let config = client(&format!("{rdma}|{name}={typed}"));
            assert_eq!(config.unwrap(), expected, "{name}={typed:?}");
        }
    }
}

#[test]
fn the_most_connections_and_queue_pairs() {
    let server = client("role=server|connections=4096").unwrap();
    assert!(matches!(server.role, Role::Server(it) if it.connections == 4096));
    for count in [1, 2, 1024] {
        let config = client(&format!("queue_pairs={count}")).unwrap();
        assert!(matches!(config.role, Role::Client(it) if it.queue_pairs == count));
        let offer = config.offer(&Default::default()).unwrap();
        assert_eq!(offer.is_striped(), count > 1);
    }
    for other in ["append_log=1", "wire=classic"] {
        assert_refused(client(&format!("queue_pairs=2|{other}")), "queue_pairs");
    }
}

#[test]
fn times() {
    for (text, milliseconds) in [
        ("1s", 1000),
        ("500ms", 500),
        ("2", 2000),
        ("0.25", 250),
        ("3 s", 3000),
        ("2M", 120_000),
        ("1h", 3_600_000),
    ] {
        let config = client(&format!("io_timeout={text}|connect_timeout={text}")).unwrap();
        let time = Duration::from_millis(milliseconds);
        assert_eq!(
            (config.io_timeout, config.connect_timeout),
            (time, Some(time))
        );
    }
    for (text, microseconds) in [("0", 0), ("50", 50), ("50us", 50), ("2ms", 2000)] {
        let config = client(&format!("busy_wait_polling=0|spin_time={text}")).unwrap();
        let spin_time = Duration::from_micros(microseconds);
        assert_eq!(config.polling, Polling::Block { spin_time });
    }
}

#[test]
fn addresses() {
    let transport = |text| client(&format!("transport=rdma|serverip={text}"));
    for (text, host) in [
        ("192.0.2.1", "192.0.2.1"),
        ("::1", "::1"),
        ("[::1]", "::1"),
        (" [fe80::1%eth0] ", "fe80::1%eth0"),
        ("pmem-1.example", "pmem-1.example"),
    ] {
        assert_eq!(transport(text).unwrap().address().host, host);
    }
    for text in [
        "192.0.2.1:7204",
        "[::1]:7204",
        "host:1",
        "[::1",
        "a b",
        "[]",
    ] {
        assert_refused(transport(text), &format!("serverip={text} is not valid"));
    }
    assert_refused(client("transport=rdma"), "serverip is not set");
}

#[test]
fn a_bad_value_is_named_with_what_would_do() {
    for (option, remedy) in [
        ("role=both", "client or server"),
        ("transport=tcp", "rdma or shm"),
        ("wire=fast", "auto or classic"),
        ("persist=always", "write or fsync or never"),
        ("port=abc", "a whole number from 1 to 65535"),
        ("port=0", "a whole number from 1 to 65535"),
        ("port=70000", "a whole number from 1 to 65535"),
        ("cq_mod=0", "a whole number from 1 to 4096"),
        ("connections=4097", "a whole number from 1 to 4096"),
        ("queue_pairs=0", "a whole number from 1 to 1024"),
        ("queue_pairs=1025", "a whole number from 1 to 1024"),
        ("keep_serving=2", "0 or 1"),
        ("spin_time=-1", "a number of microseconds"),
        ("io_timeout=0", "a time from 1ms"),
        ("io_timeout=soon", "a time from 1ms"),
        ("io_timeout=none", "a time, as long as you like"),
        ("connect_timeout=999d", "a time from 1ms"),
        ("quorum=0", "a whole number from 1 to 1"),
        (
            "quorum=2",
            "a whole number from 1 to 1; serverip and replicas name 1",
        ),
        ("replica_lag=65g", "a size of up to 64g"),
        ("replica_lag=-1", "a size"),
        ("arrival_rate=0", "a whole number from 1"),
        ("arrival_rate=2.5", "a whole number from 1"),
        ("arrival_rate=2,000", "a whole number from 1"),
        ("arrival_rate=4kb", "a whole number from 1"),
        ("arrival_process=burst", "fixed or poisson"),
    ] {
        assert_refused(
            client(option),
            &format!("{option} is not valid; give {remedy}"),
        );
    }
    assert_refused(client("role=a\nb"), r"role=a\nb is not valid");
    assert_refused(client("method=apm"), "cannot work with transport=shm");
    assert_refused(client("method=flush"), "cannot work with transport=shm");
    assert_refused(
        client("transport=rdma|serverip=h|method=flush|wire=classic"),
        "this client has wire=classic",
    );
    assert_refused(parse_at(Place::default(), ""), "role is not set");
}

#[test]
fn flush_is_offered_by_a_client_that_uses_it_and_a_server_that_takes_it() {
    for (options, has_flush, expected) in [
        ("method=flush", true, true),
        ("method=gpspm", true, false),
        ("method=apm", true, false),
        ("role=server", true, true),
        ("role=server|method=flush", false, false),
        ("role=server|wire=classic", true, false),
    ] {
        let config = client(&format!("transport=rdma|serverip=h|{options}")).unwrap();
        let offer = config.offer(&fiorpma::transport::Device {
            has_flush,
            ..Default::default()
        });
        assert_eq!(
            offer.is_some_and(|it| it.has_flush()),
            expected,
            "{options}"
        );
    }
}

#[test]
fn an_option_that_does_nothing_gets_a_note() {
    let notes = client("keep_serving=1|spin_time=5").unwrap().notes;
    let expected = [
        "keep_serving does nothing on a client; it belongs to the other end",
        "spin_time does nothing without busy_wait_polling=0",
    ];
    assert_eq!(notes, expected);
}

const THIRD_CLONE: Place = Place {
    classic_name: None,
    clone: Some(2),
    job: 5,
};

#[test]
fn a_clone_has_its_own_port_and_report() {
    let clone = |options| parse_at(THIRD_CLONE, &format!("{CLIENT}|{options}"));
    assert_eq!(clone("port=100").unwrap().address().port, 102);
    assert_eq!(clone("port=100|shared_port=1").unwrap().address().port, 100);
    assert_refused(clone("port=65534"), "port=65534 is too high for numjobs");
    let file = ReportTarget::File("out/Run.2.json".into());
    assert_eq!(
        clone("report_file=out/Run.json").unwrap().report,
        Some(file)
    );
    assert_eq!(
        clone("report_file=-").unwrap().report,
        Some(ReportTarget::Log)
    );
}

#[test]
fn a_classic_name_implies_role_method_wire_and_port() {
    let (side, method) = (Side::Client, Method::Apm);
    let place = Place {
        classic_name: Some(ClassicName { side, method }),
        ..THIRD_CLONE
    };
    let config = parse_at(place, "serverip=h|port=100").unwrap();
    assert!(matches!(config.role, Role::Client(client) if client.method == method));
    assert_eq!(
        (
            config.address().port,
            config.wire == record::WireChoice::Auto
        ),
        (105, false)
    );
    for option in ["role=server", "method=gpspm"] {
        assert_refused(parse_at(place, option), &format!("{option} contradicts"));
    }
}

fn servers_of(config: Result<Config>) -> String {
    let servers = config.unwrap().replicas.servers;
    Vec::from_iter(servers.iter().map(Address::to_string)).join(" ")
}

#[test]
fn replicas_as_people_type_them() {
    let on_rdma = |list| client(&format!("transport=rdma|serverip=a|replicas={list}"));
    for (list, expected) in [
        ("b:1,c:2", "a:7204 b:1 c:2"),
        (" b : 1 , c:2, ", "a:7204 b:1 c:2"),
        (
            "b,[::1],[fe80::1%eth0]:3",
            "a:7204 b:7204 [::1]:7204 [fe80::1%eth0]:3",
        ),
        ("a:7205", "a:7204 a:7205"),
    ] {
        assert_eq!(servers_of(on_rdma(list)), expected);
    }
    for list in [
        "7205", ":7205", "::1:7205", "b:0", "b:70000", "b:1 c:2", "b:1;c:2", "[::1:2",
    ] {
        assert_refused(on_rdma(list), &format!("replicas={list} is not valid"));
    }
    for list in [
        "A",
        "b:1,B:1",
        "[::1]:1,[0:0::1]:1",
        "192.0.2.1,[::ffff:192.0.2.1]",
    ] {
        assert_refused(on_rdma(list), "is named twice");
    }
    let on_shm = "localhost:7204 localhost:1 localhost:2 localhost:3";
    assert_eq!(servers_of(client("replicas=1,:2,anywhere:3")), on_shm);
    assert_refused(client("replicas=anywhere:7204"), "is named twice");
    let ports = |count| Vec::from_iter((1..=count).map(|port: u16| port.to_string())).join(",");
    assert_eq!(
        client(&format!("replicas={}", ports(15)))
            .unwrap()
            .replicas
            .quorum,
        16
    );
    assert_refused(
        client(&format!("replicas={}", ports(16))),
        "the limit is 16",
    );
}

#[test]
fn a_clone_adds_its_number_to_every_port() {
    let clone = |options| parse_at(THIRD_CLONE, &format!("{CLIENT}|port=10|{options}"));
    assert_eq!(
        servers_of(clone("replicas=20")),
        "localhost:12 localhost:22"
    );
    assert_eq!(
        servers_of(clone("replicas=20|shared_port=1")),
        "localhost:10 localhost:20"
    );
    assert_refused(
        clone("replicas=65535"),
        "port=65535 is too high for numjobs",
    );
}

#[test]
fn sizes_count_in_1024s_and_rates_in_1000s() {
    for text in ["512k", "512KiB", "512 kB", "524288", "0.5m"] {
        assert_eq!(
            client(&format!("replica_lag={text}")).unwrap().replicas.lag,
            512 << 10
        );
    }
    for text in ["2500", "2.5k", "2.5 K", "2_500"] {
        let Role::Client(options) = client(&format!("arrival_rate={text}")).unwrap().role else {
            unreachable!()
        };
        assert_eq!(options.arrivals.unwrap().rate, 2500);
    }
}

#[test]
fn the_options_of_the_staged_path() {
    let server = |option: &str| client(&format!("role=server|{option}"));
    let options = |option: &str| match server(option).unwrap().role {
        Role::Server(options) => options,
        Role::Client(_) => unreachable!(),
    };
    for (text, size) in [
        ("4k", 4096),
        ("5000", 5000),
        (" 2 MiB", 2 << 20),
        ("1g", 1 << 30),
    ] {
        assert_eq!(options(&format!("staging_size={text}")).staging_size, size);
    }
    for text in ["0", "4095", "1025m", "-1", "lots"] {
        let option = format!("staging_size={text}");
        assert_refused(server(&option), &format!("{option} is not valid"));
    }
    for (text, flush) in [
        ("auto", DiskFlush::Auto),
        ("Each", DiskFlush::Each),
        (" batch\r", DiskFlush::Batch),
    ] {
        assert_eq!(
            options(&format!("disk_flush={text}")).disk_flush,
            Some(flush)
        );
    }
    assert_refused(
        server("disk_flush=fua"),
        "disk_flush=fua is not valid; give auto or each or batch",
    );
    for option in ["staging_size=1m", "disk_flush=each"] {
        let notes = client(option).unwrap().notes;
        assert!(
            matches!(&notes[..], [note] if note.contains("does nothing on a client")),
            "{notes:?}"
        );
    }
    assert_refused(
        client("method=copy|wire=classic"),
        "this client has wire=classic",
    );
}

#[test]
fn a_client_that_can_stage_says_so_with_its_wish() {
    let wish = Wish {
        depth: 8,
        largest_block: 512,
    };
    for (options, expected) in [
        ("method=gpspm", Features::STAGED),
        ("method=copy", Features::STAGED | Features::COPY),
        (
            "method=copy|append_log=1",
            Features::STAGED | Features::COPY | Features::LOG,
        ),
        ("method=apm", Features::empty()),
        ("method=flush", Features::FLUSH),
    ] {
        let config = client(&format!("transport=rdma|serverip=h|{options}")).unwrap();
        let hello = config.hello(&Default::default(), wish, None).unwrap();
        assert_eq!(hello.features, Features::FAST | expected, "{options}");
        assert_eq!(
            hello.wish,
            expected.contains(Features::STAGED).then_some(wish)
        );
    }
}
