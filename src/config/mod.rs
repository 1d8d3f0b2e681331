//! Options in, a validated [`Config`] out.
#![forbid(unsafe_code)]

mod local;
pub mod options;
pub mod rdma;
pub mod replicas;

use std::{
    ffi::{CStr, OsString},
    path::PathBuf,
    time::Duration,
};

pub use record::TransportKind;
use record::{
    DiskFlush, WireChoice, Word,
    rules::{self, Caller, Demand, Means},
};

pub use self::local::LocalConfig;
use self::{
    options::{OPTIONS, Side, Values, invalid},
    rdma::RdmaConfig,
    replicas::{Address, DEFAULT_PORT, ReplicaConfig, THIS_HOST},
};
use crate::{
    client::{Arrivals, Method, Persist, Process},
    error::{Result, ensure, failure},
    limits::{MAX_CONNECTIONS, MAX_CQ_MOD, MAX_QUEUE_PAIRS, MAX_RATE, MAX_STAGING_SIZE},
    polling::Polling,
    protocol::{Features, Hello, PAGE, Strand, Token, Wish},
    transport::{Device, send_queue::SendQueue},
};

const CLIENT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STAGING_SIZE: u64 = 16 << 20;
const IO_TIMEOUT: Duration = Duration::from_secs(10);

/// What a classic engine name implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassicName {
    pub side: Side,
    pub method: Method,
}

impl ClassicName {
    pub fn of(engine_name: &CStr) -> Option<Self> {
        let name = engine_name.to_str().ok()?.strip_prefix("librpma_")?;
        let (method, side) = name.split_once('_')?;
        let (side, method) = (side.parse().ok()?, method.parse().ok()?);
        Some(Self { side, method })
    }
}

/// Which job this is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub classic_name: Option<ClassicName>,
    /// Among the clones of one job, if it has any, and among all of fio's jobs; both from 0.
    pub clone: Option<u32>,
    pub job: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientConfig {
    pub method: Method,
    pub persist: Persist,
    pub shared_port: bool,
    pub append_log: bool,
    pub queue_pairs: u16,
    pub arrivals: Option<Arrivals>,
    pub breakdown: bool,
}

impl ClientConfig {
    pub fn demand(self) -> Demand {
        let Self {
            method,
            persist,
            append_log,
            ..
        } = self;
        Demand {
            method,
            persist,
            append_log,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerConfig {
    pub direct_write_to_pmem: bool,
    pub connections: u16,
    pub keep_serving: bool,
    pub staging_size: u64,
    /// `None` unless the job has set it.
    pub disk_flush: Option<DiskFlush>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client(ClientConfig),
    Server(ServerConfig),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReportTarget {
    Log,
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub role: Role,
    pub transport: TransportKind,
    pub rdma: RdmaConfig,
    /// A server has only its own address.
    pub replicas: ReplicaConfig,
    pub polling: Polling,
    pub wire: WireChoice,
    pub token: Option<Token>,
    pub cq_mod: Option<u32>,
    pub connect_timeout: Option<Duration>,
    pub io_timeout: Duration,
    pub announce: Option<bool>,
    pub report: Option<ReportTarget>,
    /// About options that are set and do nothing.
    pub notes: Vec<String>,
}

impl Config {
    pub fn parse(values: Values<'_>, place: Place) -> Result<Self> {
        values.refuse_garbled()?;
        let classic = place.classic_name;
        let side = implied("role", values, classic.map(|name| name.side))?;
        let remedy = "give role=client or role=server, after ioengine=";
        let side = side.ok_or_else(|| failure!(EINVAL, "role is not set; {remedy}"))?;
        // Both are read on either side, so that a mistake in [global] never passes unseen.
        let (client, server) = (parse_client(values, classic)?, parse_server(values)?);
        let role = match side {
            Side::Client => Role::Client(client),
            Side::Server => Role::Server(server),
        };
        let transport = values.choice("transport")?.unwrap_or(TransportKind::Rdma);
        let step = port_step(place, side == Side::Client && client.shared_port);
        let address = parse_address(values, transport, step)?;
        let by_name = classic.map_or(WireChoice::Auto, |_| WireChoice::Classic);
        let wire = values.choice("wire")?.unwrap_or(by_name);

        // The classic APM server had no completions to spin for.
        let spins_by_default =
            !classic.is_some_and(|name| (name.side, name.method) == (Side::Server, Method::Apm));
        let spin_time = values.microseconds("spin_time")?.unwrap_or_default();
        let polling = match values
            .switch("busy_wait_polling")?
            .unwrap_or(spins_by_default)
        {
            true => Polling::Spin,
            false => Polling::Block { spin_time },
        };
        let mut notes = misplaced(values, side);
        if polling == Polling::Spin && !spin_time.is_zero() {
            notes.push("spin_time does nothing without busy_wait_polling=0".to_owned());
        }

        let is_client = side == Side::Client;
        let uses_flush = is_client && client.method == Method::Flush;
        let mut rdma = RdmaConfig::parse(values, place, is_client, uses_flush)?;
        if transport == TransportKind::Shm {
            rdma = RdmaConfig::default();
            let set = rdma::NAMES
                .into_iter()
                .filter(|name| values.text(name).is_some());
            notes.extend(set.map(|name| format!("{name} does nothing with transport=shm")));
        }
        let relaxed_ordering = rdma.tuning.relaxed_ordering;
        match role {
            Role::Client(client) => client.demand().check_means(Means {
                transport,
                wire,
                api: rdma.api,
                relaxed_ordering,
                queue_pairs: client.queue_pairs,
            })?,
            Role::Server(server) if server.direct_write_to_pmem => {
                rules::check_direct_writes(None, relaxed_ordering)?
            }
            Role::Server(_) => {}
        }

        let replicas = match side {
            Side::Client => {
                ReplicaConfig::parse(values, address, transport == TransportKind::Rdma, step)?
            }
            Side::Server => ReplicaConfig::alone(address),
        };
        let is_idle = |name| is_client && values.text(name).is_some();
        if is_idle("replica_lag") && replicas.quorum == replicas.servers.len() {
            notes.push("replica_lag does nothing while the quorum is all servers".to_owned());
        }
        let has_no_record = values.text("report_file").is_none();
        if is_client && client.breakdown && has_no_record {
            notes.push("breakdown=1 goes into the record; set report_file to see it".to_owned());
        }
        if is_idle("arrival_process") && client.arrivals.is_none() {
            notes.push("arrival_process does nothing without arrival_rate".to_owned());
        }

        let connect_timeout = (side == Side::Client).then_some(CLIENT_CONNECT_TIMEOUT);
        let io_timeout = values.timeout("io_timeout")?.unwrap_or(Some(IO_TIMEOUT));
        let no_limit = || {
            invalid(
                "io_timeout",
                "none",
                "a time, as long as you like, such as 1h",
            )
        };
        Ok(Self {
            role,
            transport,
            rdma,
            replicas,
            polling,
            wire,
            token: parse_token(values)?,
            cq_mod: values.number("cq_mod", 1..=MAX_CQ_MOD)?,
            connect_timeout: values
                .timeout("connect_timeout")?
                .unwrap_or(connect_timeout),
            io_timeout: io_timeout.ok_or_else(no_limit)?,
            announce: values.switch("announce")?,
            report: values
                .text("report_file")
                .map(|text| report_target(&text, place)),
            notes,
        })
    }

    /// What this end offers the other. `None` under `wire=classic`.
    pub fn offer(&self, device: &Device) -> Option<Features> {
        let (flush, atomic_write, log) = match self.role {
            Role::Client(ClientConfig {
                method, append_log, ..
            }) => (
                method == Method::Flush,
                append_log,
                append_log && !method.flushes_by_card(),
            ),
            // Whether it offers a log depends on its slices.
            Role::Server(_) => (device.has_flush, true, false),
        };
        let caller = match self.role {
            Role::Client(client) => Caller::of(client.method, self.wire),
            Role::Server(_) => Caller::default(),
        };
        let features = Features::offered(device.has_immediates)
            .with(Features::STAGED, caller.can_stage)
            .with(Features::COPY, caller.copies)
            .with(
                Features::STRIPED,
                matches!(self.role, Role::Client(it) if it.queue_pairs > 1),
            )
            .with(
                Features::TIMED,
                !matches!(self.role, Role::Client(it) if !it.breakdown),
            )
            .with(Features::FLUSH, flush)
            .with(
                Features::ATOMIC_WRITE,
                flush && atomic_write && device.has_atomic_write,
            )
            .with(Features::LOG, log);
        (self.wire == WireChoice::Auto).then_some(features)
    }

    /// `None` for a client that is to pass for a classic one.
    pub fn hello(&self, device: &Device, wish: Wish, strand: Option<Strand>) -> Option<Hello> {
        let proof = self.token.map(|token| token.of_client);
        let features = self.offer(device).or(proof.and(Some(Features::empty())))?;
        let wish = features.has_staging().then_some(wish);
        Some(Hello {
            features,
            proof,
            wish,
            strand,
        })
    }

    /// The times and counts that are not at their defaults. fio's parser can garble any of them.
    pub fn unusual_numbers(&self) -> Vec<String> {
        let (connections, staging_size, connect_timeout) = match self.role {
            Role::Client(_) => (1, STAGING_SIZE, Some(CLIENT_CONNECT_TIMEOUT)),
            Role::Server(server) => (server.connections, server.staging_size, None),
        };
        let spin_time = match self.polling {
            Polling::Block { spin_time } => Some(spin_time).filter(|time| !time.is_zero()),
            Polling::Spin => None,
        };
        let times = [
            ("spin_time", spin_time),
            (
                "connect_timeout",
                self.connect_timeout
                    .filter(|&time| Some(time) != connect_timeout),
            ),
            (
                "io_timeout",
                Some(self.io_timeout).filter(|&time| time != IO_TIMEOUT),
            ),
        ];
        let times = times.into_iter().filter_map(|(name, time)| {
            Some(format!("{name}={}", humantime::format_duration(time?)))
        });
        let cq_mod = self.cq_mod.map(|every| format!("cq_mod={every}"));
        let connections = (connections > 1).then(|| format!("connections={connections}"));
        let staging =
            (staging_size != STAGING_SIZE).then(|| format!("staging_size={staging_size}"));
        connections
            .into_iter()
            .chain(staging)
            .chain(cq_mod)
            .chain(times)
            .collect()
    }

    /// That of `serverip` and `port`.
    pub fn address(&self) -> &Address {
        &self.replicas.servers[0]
    }

    pub fn cq_mod_at(&self, depth: u32) -> u32 {
        self.cq_mod.unwrap_or(SendQueue::default_cq_mod(depth))
    }

    pub fn side(&self) -> Side {
        match self.role {
            Role::Client(_) => Side::Client,
            Role::Server(_) => Side::Server,
        }
    }
}

/// An option that a classic engine name may have settled already.
fn implied<T: Word + PartialEq>(
    name: &str,
    values: Values<'_>,
    by_name: Option<T>,
) -> Result<Option<T>> {
    let given = values.choice::<T>(name)?;
    if let Some((given, by_name)) = given.zip(by_name) {
        ensure!(
            given == by_name,
            EINVAL,
            "{name}={} contradicts the engine's name, which means {name}={}; drop the option, or \
             use ioengine=libfiorpma.so",
            given.word(),
            by_name.word()
        );
    }
    Ok(given.or(by_name))
}

fn parse_client(values: Values<'_>, classic: Option<ClassicName>) -> Result<ClientConfig> {
    let by_name = classic
        .filter(|name| name.side == Side::Client)
        .map(|name| name.method);
    let process = values.choice("arrival_process")?;
    let arrivals = values
        .rate("arrival_rate", MAX_RATE.into())?
        .map(|rate| Arrivals {
            rate,
            process: process.unwrap_or(Process::Fixed),
        });
    Ok(ClientConfig {
        arrivals,
        queue_pairs: values
            .number("queue_pairs", 1..=MAX_QUEUE_PAIRS.into())?
            .unwrap_or(1) as u16,
        breakdown: values.switch("breakdown")?.unwrap_or(false),
        append_log: values.switch("append_log")?.unwrap_or(false),
        method: implied("method", values, by_name)?.unwrap_or(Method::Gpspm),
        persist: values.choice("persist")?.unwrap_or(Persist::Write),
        shared_port: values.switch("shared_port")?.unwrap_or(false),
    })
}

fn parse_token(values: Values<'_>) -> Result<Option<Token>> {
    let word = values.text("token");
    ensure!(
        word.as_deref() != Some(""),
        EINVAL,
        "token is empty, perhaps from a variable that is not set; give a word, or drop the option"
    );
    Ok(word.as_deref().map(Token::new))
}

fn parse_server(values: Values<'_>) -> Result<ServerConfig> {
    let staging_size = values
        .size("staging_size", MAX_STAGING_SIZE)?
        .unwrap_or(STAGING_SIZE);
    if staging_size < PAGE {
        return Err(invalid(
            "staging_size",
            &staging_size.to_string(),
            "at least 4k",
        ));
    }
    Ok(ServerConfig {
        staging_size,
        disk_flush: values.choice("disk_flush")?,
        direct_write_to_pmem: values.switch("direct_write_to_pmem")?.unwrap_or(false),
        connections: values
            .number("connections", 1..=MAX_CONNECTIONS.into())?
            .unwrap_or(1) as u16,
        keep_serving: values.switch("keep_serving")?.unwrap_or(false),
    })
}

/// What this job adds to the ports that it names.
fn port_step(place: Place, is_shared: bool) -> u32 {
    match place.classic_name {
        _ if is_shared => 0,
        Some(_) => place.job,
        None => place.clone.unwrap_or(0),
    }
}

fn parse_address(values: Values<'_>, transport: TransportKind, step: u32) -> Result<Address> {
    let host = match transport {
        TransportKind::Shm => THIS_HOST.into(),
        TransportKind::Rdma => rdma::host(values, "serverip")?.ok_or_else(|| {
            failure!(
                EINVAL,
                "serverip is not set, and transport=rdma needs it; give the address of the \
                 server's RDMA interface on both ends, or set transport=shm to run on one host \
                 without RDMA"
            )
        })?,
    };
    let port = values.number("port", 1..=u16::MAX.into())?;
    Address::new(host, port.map_or(DEFAULT_PORT, |port| port as u16), step)
}

fn report_target(text: &str, place: Place) -> ReportTarget {
    if text == "-" {
        return ReportTarget::Log;
    }
    let mut path = PathBuf::from(text);
    if let Some(clone) = place.clone {
        let mut extension = OsString::from(clone.to_string());
        extension.extend(
            path.extension()
                .into_iter()
                .flat_map(|old| [".".as_ref(), old]),
        );
        path.set_extension(extension);
    }
    ReportTarget::File(path)
}

fn misplaced(values: Values<'_>, side: Side) -> Vec<String> {
    let others = OPTIONS
        .iter()
        .filter(|spec| spec.only_for.is_some_and(|owner| owner != side));
    let names = others.filter_map(|spec| spec.name.to_str().ok());
    let set = names.filter(|name| values.text(name).is_some());
    set.map(|name| format!("{name} does nothing on a {side}; it belongs to the other end"))
        .collect()
}
