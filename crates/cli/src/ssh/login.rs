//! Logs in to each host once, and keeps the sessions until the command ends.

use std::{
    cell::RefCell, collections::HashMap, env, fs::File, path::PathBuf, process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rustix::{process::getpgrp, termios::tcgetpgrp};

use super::{
    destination::Destination,
    facts::Facts,
    refusal::Refusal,
    session::{Greeting, Job, Session},
};
use crate::{
    console::tell,
    fio::{Event, Input, Literal, Program, literal_path},
    interrupt::{self, Interrupted},
};

/// They override only what, in a user's config, would open a port, leave a process behind, or come
/// between the command and its agent. A master connection that already runs is used.
const SETTINGS: [&str; 8] = [
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ControlMaster=no",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
];
const WITH_NOBODY_TO_ASK: [&str; 2] = ["BatchMode=yes", "ConnectTimeout=30"];
/// With nobody to ask. A person may take as long as they like, and has Ctrl-C.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(120);
/// sshd's `PATH` may lack the places of `make install`.
const LAUNCHER: &str = r#"PATH=$PATH:/usr/local/bin:$HOME/.local/bin; exec "$0" "$@""#;

/// The programs of the other hosts.
#[derive(clap::Args)]
#[group(id = "remote")]
#[command(next_help_heading = "Programs")]
pub struct Options {
    /// This command on the ssh hosts [default: on their PATH, or in /usr/local/bin or ~/.local/bin]
    #[arg(long, value_name = "PROGRAM", value_parser = remote_path)]
    remote_fiorpma: Option<String>,
    /// The fio to run on the ssh hosts [default: on their PATH]
    #[arg(long, value_name = "PROGRAM", value_parser = remote_path)]
    remote_fio: Option<String>,
    /// The plugin on the other hosts [default: where their fiorpma finds it; for a fio server, on
    /// its loader's path]
    #[arg(long, value_name = "FILE")]
    pub remote_plugin: Option<PathBuf>,
}

impl Options {
    /// For the user's login shell, of whatever kind. No host's name is a part of it.
    fn agent_command(&self) -> Result<String> {
        let plugin = self.remote_plugin.as_deref().map(literal_path);
        let plugin = plugin.transpose().context("--remote-plugin")?;
        let fiorpma = self.remote_fiorpma.as_deref().unwrap_or("fiorpma");
        let words = ["/bin/sh", "-c", LAUNCHER, fiorpma, "agent"].map(String::from);
        let fio = self.remote_fio.as_ref().map(|it| format!("--fio={it}"));
        let plugin = plugin.map(|it| format!("--plugin={it}"));
        let quote = |word: String| format!("'{}'", word.replace('\'', r"'\''"));
        let words = words.into_iter().chain(fio).chain(plugin);
        Ok(format!("exec {}", words.map(quote).join(" ")))
    }
}

/// As a [`Literal`], it has no backslash and no line break, which shells quote in different ways.
fn remote_path(text: &str) -> Result<String, &'static str> {
    if text.parse::<Literal>().is_err() || text.starts_with(['-', '~']) {
        return Err(
            "write a program's name, or its path from / or from the home folder, without ~ $ # ; or \\",
        );
    }
    Ok(text.into())
}

#[derive(Default)]
pub struct Logins(RefCell<HashMap<Destination, (Session, Facts)>>);

impl Logins {
    /// The inner error is that host's.
    pub fn log_in(&self, host: &Destination, options: &Options) -> Result<Result<Facts, Refusal>> {
        if let Some(facts) = self.facts(host) {
            return Ok(Ok(facts));
        }
        let has_terminal = is_in_foreground();
        let can_ask =
            has_terminal || env::var_os("SSH_ASKPASS_REQUIRE").is_some_and(|it| it != "never");
        let settings = SETTINGS
            .iter()
            .chain(WITH_NOBODY_TO_ASK.iter().filter(|_| !can_ask));
        let mut ssh = Command::new("ssh");
        ssh.args(settings.flat_map(|it| ["-o", it]))
            .args(host.arguments())
            .arg(options.agent_command()?);
        tell(&format!("Logging in to {host}."));
        let mut session = Session::open(ssh, has_terminal)
            .with_context(|| format!("cannot run ssh for {host} (install OpenSSH's client)"))?;
        let limit = if can_ask {
            Duration::MAX
        } else {
            LOGIN_TIMEOUT
        };
        Ok(Err(match session.greeting(limit)? {
            Greeting::Ready(facts) => {
                let mut all = self.0.borrow_mut();
                all.insert(host.clone(), (session, facts.clone()));
                return Ok(Ok(facts));
            }
            Greeting::AnotherRelease(theirs) => Refusal::another_release(&theirs),
            Greeting::Ended(code) => Refusal::of(host, code, &session.last_words(), can_ask),
            Greeting::TimedOut => Refusal::new(
                format!("its login did not get to fiorpma in {} s", limit.as_secs()),
                format!("see that `{} fiorpma --version` works", host.by_hand()),
            ),
        }))
    }

    /// `None` before the login.
    pub fn facts(&self, host: &Destination) -> Option<Facts> {
        self.0.borrow().get(host).map(|(_, facts)| facts.clone())
    }

    pub fn start(
        &self,
        host: &Destination,
        program: Program,
        arguments: Vec<String>,
        input: Input,
        report: impl Fn(Event) + Send + 'static,
    ) -> Job {
        let (session, _) = &self.0.borrow()[host];
        session.start(program, arguments, input, report)
    }

    /// So that a lost connection is not taken for something that a host cannot do.
    pub fn ensure_connected(&self) -> Result<()> {
        let all = self.0.borrow();
        let Some((host, (session, _))) = all.iter().find(|(_, (it, _))| it.is_over()) else {
            return Ok(());
        };
        let said = session.last_words().pop();
        // Ctrl-C reaches ssh too.
        if interrupt::requested() {
            bail!(Interrupted);
        }
        let said = said.map(|it| format!(" ({it})")).unwrap_or_default();
        bail!(
            "the ssh connection to {host} was lost{said}: its jobs end by themselves, so run this again"
        )
    }
}

/// In the background, ssh's question would stop the whole command.
fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
