//! The servers that a client writes to.

use std::{fmt, net::IpAddr};

use super::{
    options::{Values, invalid},
    rdma::plain_host,
};
use crate::{
    error::{Error, Result, ensure, failure},
    limits::{MAX_REPLICA_LAG, MAX_SERVERS},
};

pub const DEFAULT_PORT: u16 = 7204;
/// The only one on `shm`, whatever a job names.
pub const THIS_HOST: &str = "localhost";
const DEFAULT_LAG: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    /// This clone's own.
    pub port: u16,
}

impl Address {
    /// Of the `step`-th clone.
    pub fn new(host: String, base: u16, step: u32) -> Result<Self> {
        let port = u16::try_from(u32::from(base) + step).map_err(|_| {
            failure!(
                EINVAL,
                "port={base} is too high for numjobs: this job would use {base} + {step}, and \
                 ports end at 65535; lower port"
            )
        })?;
        Ok(Self { host, port })
    }

    fn is_same(&self, other: &Self) -> bool {
        let canonical = |address: &Self| {
            let host = address.host.to_lowercase();
            host.parse()
                .map_or(host, |ip: IpAddr| ip.to_canonical().to_string())
        };
        self.port == other.port && canonical(self) == canonical(other)
    }
}

/// As `replicas` spells it.
impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if host.contains(':') => write!(out, "[{host}]:{}", self.port),
            host => write!(out, "{host}:{}", self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaConfig {
    /// `serverip`, and then `replicas`.
    pub servers: Vec<Address>,
    pub quorum: usize,
    pub lag: u64,
}

impl ReplicaConfig {
    pub fn alone(server: Address) -> Self {
        Self {
            servers: vec![server],
            quorum: 1,
            lag: DEFAULT_LAG,
        }
    }

    /// Names the server that an error is about, if there are several.
    pub fn blame(&self, server: &Address, cause: Error) -> Error {
        match self.servers.len() {
            1 => cause,
            _ => cause.within(format_args!("server {server}")),
        }
    }

    /// A clone adds `step` to each port.
    pub fn parse(values: Values<'_>, first: Address, has_hosts: bool, step: u32) -> Result<Self> {
        let list = values.text("replicas");
        let mut servers = vec![first];
        let items = list.iter().flat_map(|list| list.split(',')).map(str::trim);
        for item in items.filter(|item| !item.is_empty()) {
            let expected = "HOST:PORT for each further server, with commas between them and an \
                            IPv6 address in brackets";
            let (host, port) = host_and_port(item, has_hosts)
                .ok_or_else(|| invalid("replicas", list.as_deref().unwrap_or(item), expected))?;
            let server = Address::new(host, port, step)?;
            ensure!(
                !servers.iter().any(|other| other.is_same(&server)),
                EINVAL,
                "the server {server} is named twice among serverip, port and replicas; name each once"
            );
            ensure!(
                servers.len() < MAX_SERVERS as usize,
                EINVAL,
                "replicas names too many servers: the limit is {MAX_SERVERS}, serverip included"
            );
            servers.push(server);
        }
        let count = servers.len();
        let quorum = values.number("quorum", 1..=count as u32).map_err(|error| {
            error.advise(format_args!("serverip and replicas name {count} in all"))
        })?;
        let lag = values.size("replica_lag", MAX_REPLICA_LAG)?;
        Ok(Self {
            servers,
            quorum: quorum.map_or(count, |quorum| quorum as usize),
            lag: lag.unwrap_or(DEFAULT_LAG),
        })
    }
}

/// Without hosts, as on `shm`, a port alone will do. With them, so will a host alone.
fn host_and_port(item: &str, has_hosts: bool) -> Option<(String, u16)> {
    let is_number = item.bytes().all(|byte| byte.is_ascii_digit());
    let (host, port) = match item.rsplit_once(':').filter(|_| !item.ends_with(']')) {
        Some((host, port)) => (host.trim(), port.trim().parse().ok()?),
        None if is_number => ("", item.parse().ok()?),
        None => (item, DEFAULT_PORT),
    };
    // Without brackets, the last group of an IPv6 address could be a port.
    let is_ambiguous = host.contains(':') && !host.starts_with('[');
    let named = plain_host(host).filter(|_| !is_ambiguous);
    let host = match has_hosts {
        true => named?,
        false => (named.is_some() || host.is_empty()).then(|| THIS_HOST.into())?,
    };
    (port > 0).then_some((host, port))
}
