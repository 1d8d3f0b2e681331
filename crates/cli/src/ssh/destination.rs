//! `ssh://[USER@]HOST[:PORT]`.

use std::{fmt, net::Ipv6Addr, str::FromStr};

const SCHEME: &str = "ssh://";
const LONGEST: usize = 300;

/// Its parts hold nothing that ssh, or a shell that ssh's config hands them to, would interpret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    typed: String,
    user: Option<String>,
    name: String,
    port: Option<u16>,
}

impl Destination {
    pub fn is_meant_by(text: &str) -> bool {
        (text.get(..4)).is_some_and(|it| it.eq_ignore_ascii_case("ssh:"))
            && text[4..].starts_with('/')
    }

    /// They name only what was typed, so that ssh's config decides the rest.
    pub fn arguments(&self) -> Vec<String> {
        let user = self.user.iter().flat_map(|it| ["-l".into(), it.clone()]);
        let port = self
            .port
            .iter()
            .flat_map(|it| ["-p".into(), it.to_string()]);
        Vec::from_iter(user.chain(port).chain(["--".into(), self.name.clone()]))
    }

    /// The command with which a user logs in there by hand.
    pub fn by_hand(&self) -> String {
        format!("ssh {}", self.arguments().join(" ").replace("-- ", ""))
    }

    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_at_checked(SCHEME.len())?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        // A user of a directory service is often NAME@DOMAIN.
        let (user, place) = match rest.rsplit_once('@') {
            Some((user, place)) => (Some(user), place),
            None => (None, rest),
        };
        let (name, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&it| it > 0)?)),
            None => (place, None),
        };
        let is_word = |word: &str, signs: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && (word.chars()).all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
        };
        let name = match name.strip_prefix('[') {
            Some(rest) => (rest.strip_suffix(']')).filter(|it| it.parse::<Ipv6Addr>().is_ok())?,
            None => is_word(name, "._-+").then_some(name)?,
        };
        let is_valid = scheme.eq_ignore_ascii_case(SCHEME)
            && text.len() <= LONGEST
            && user.is_none_or(|it| is_word(it, "._-@"));
        is_valid.then(|| Self {
            typed: text.into(),
            user: user.map(String::from),
            name: name.into(),
            port,
        })
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!(
                "{text:?} is not a host for ssh: write ssh://[USER@]HOST[:PORT], with a host name, \
                 an alias or an IP address, and with brackets round an IPv6 address. Anything else \
                 belongs in ~/.ssh/config"
            )
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

#[cfg(test)]
mod tests {
    use crate::fio::Host;

    #[test]
    fn ssh_gets_just_the_parts_that_were_typed() {
        for (text, arguments) in [
            ("ssh://pmem1", "-- pmem1"),
            ("SSH://Pmem1/", "-- Pmem1"),
            (
                "ssh://alice@192.0.2.1:2222",
                "-l alice -p 2222 -- 192.0.2.1",
            ),
            ("ssh://a.b@corp.example@h", "-l a.b@corp.example -- h"),
            ("ssh://[2001:db8::1]", "-- 2001:db8::1"),
            ("ssh://root@[::1]:22", "-l root -p 22 -- ::1"),
        ] {
            let host: Host = text.parse().unwrap();
            assert_eq!(host.to_string(), text);
            let Host::Ssh(destination) = host else {
                panic!("{text}")
            };
            assert_eq!(destination.arguments().join(" "), arguments);
        }
    }

    #[test]
    fn no_name_becomes_an_option_a_command_or_a_line() {
        let long = "a".repeat(400);
        #[rustfmt::skip]
        let rests = [
            "", "/", "-oProxyCommand=x", "-v", "-v@h", "a@-v", "@h", "a@", "a:secret@h", "h:", "h:0",
            "h:70000", "h:22:22", "h,22", "h/path", "h x", "h;x", "h|x", "$(x)", "`x`", "%h", "h'",
            "h\nx", "a\nb@h", "2001:db8::1", "[h]", "[::1", "[::1]22", "é", &long,
        ];
        for text in rests.map(|it| format!("ssh://{it}")) {
            let error = text.parse::<Host>().unwrap_err();
            assert!(error.contains("ssh://[USER@]HOST[:PORT]"), "{error}");
        }
    }
}
