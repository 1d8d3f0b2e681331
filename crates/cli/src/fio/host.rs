//! Where a fio runs.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use crate::ssh::Destination;

const FIO_SERVER_PORT: u16 = 8765;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Local,
    /// A `fio --server`.
    Remote {
        name: String,
        port: u16,
    },
    /// It runs a plain fio, as this host does.
    Ssh(Destination),
}

impl Host {
    pub fn is_fio_server(&self) -> bool {
        matches!(self, Self::Remote { .. })
    }

    /// As it stands in a sentence.
    pub fn in_words(&self) -> String {
        match self {
            Self::Local => "this host".into(),
            other => other.to_string(),
        }
    }

    /// The argument that makes fio send its jobs there. The prefix keeps fio from taking the name
    /// for a file of hosts.
    pub fn client_argument(&self) -> Option<String> {
        let Self::Remote { name, port } = self else {
            return None;
        };
        Some(format!(
            "--client={}:{name},{port}",
            if name.contains(':') { "ip6" } else { "ip" }
        ))
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "local" {
            return Ok(Self::Local);
        } else if Destination::is_meant_by(text) {
            return text.parse().map(Self::Ssh);
        }
        let bad = || {
            format!(
                "{text:?} is not a host: write ssh://[USER@]HOST[:PORT], or for a fio server HOST or HOST,PORT, with a host name or an IP address"
            )
        };
        let bare = ["ip:", "ip4:", "ip6:"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(text);
        let colon = bare
            .rsplit_once(':')
            .filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
        let (name, port) = match bare.split_once(',').or(colon) {
            Some((name, port)) => (
                name,
                port.trim()
                    .parse()
                    .ok()
                    .filter(|&port| port > 0)
                    .ok_or_else(bad)?,
            ),
            None => (bare, FIO_SERVER_PORT),
        };
        let name = name.trim().trim_start_matches('[').trim_end_matches(']');
        let is_name = !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if is_name || name.parse::<Ipv6Addr>().is_ok() {
            Ok(Self::Remote {
                name: name.into(),
                port,
            })
        } else {
            Err(bad())
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local => f.write_str("local"),
            Self::Remote { name, port } => write!(f, "{name},{port}"),
            Self::Ssh(destination) => destination.fmt(f),
        }
    }
}

serde_plain::derive_serialize_from_display!(Host);
serde_plain::derive_deserialize_from_fromstr!(Host, "a host");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_taken_as_fio_and_as_other_tools_write_them() {
        for (text, argument) in [
            ("pmem1", "ip:pmem1,8765"),
            ("pmem1,9000", "ip:pmem1,9000"),
            ("192.0.2.1:9000", "ip:192.0.2.1,9000"),
            ("ip:pmem1,9000", "ip:pmem1,9000"),
            ("2001:db8::1", "ip6:2001:db8::1,8765"),
            ("ip6:::1,9000", "ip6:::1,9000"),
            ("[::1]:9000", "ip6:::1,9000"),
        ] {
            assert_eq!(
                text.parse::<Host>().unwrap().client_argument(),
                Some(format!("--client={argument}"))
            );
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            ":9000",
            "a,b",
            "a,0",
            "a,70000",
            "a b",
            "/etc/hosts",
            "sock:/run/fio",
            "a\nb",
            "${HOST}",
        ] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
