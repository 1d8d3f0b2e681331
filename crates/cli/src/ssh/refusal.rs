//! Why a host cannot be used, and what to do about it.

use std::fmt;

use super::destination::Destination;

/// What a shell exits with if it cannot find a command, or cannot run it.
const NO_COMMAND: [i32; 2] = [126, 127];
const BAD_USAGE: i32 = 2;
/// ssh's own. Any other code is that of the command on the other host.
const SSH_FAILED: i32 = 255;

#[derive(Debug)]
pub struct Refusal {
    pub why: String,
    pub remedy: String,
}

impl Refusal {
    pub fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            remedy: remedy.into(),
        }
    }

    pub(super) fn another_release(theirs: &str) -> Self {
        let ours = release::VERSION;
        Self::new(
            format!("its fiorpma is {theirs}, and this one is {ours}"),
            format!("install {ours} there, or give the path of that release with --remote-fiorpma"),
        )
    }

    /// For an ssh that has ended with this code and these lines, before the agent answered.
    pub(super) fn of(
        host: &Destination,
        code: Option<i32>,
        said: &[String],
        can_ask: bool,
    ) -> Self {
        let find = |words: &str| said.iter().rfind(|line| line.contains(words));
        let last = said[said.len().saturating_sub(2)..].join(" ");
        let ssh = host.by_hand();
        let (why, remedy) = match code.unwrap_or(SSH_FAILED) {
            BAD_USAGE if find("unrecognized subcommand").is_some() => {
                return Self::another_release("older than 0.2.0");
            }
            code if NO_COMMAND.contains(&code) => (
                format!("fiorpma cannot be run there ({last})"),
                "install it there, or give its path with --remote-fiorpma".into(),
            ),
            SSH_FAILED if find("IDENTIFICATION HAS CHANGED").is_some() => (
                "its host key is not the one that ssh knows".into(),
                format!("find out why it has changed; `{ssh}` names the line of the old one"),
            ),
            SSH_FAILED if find("Host key verification failed").is_some() => (
                "ssh does not know its host key".into(),
                format!("run `{ssh}` once in a terminal, and check the key that it shows"),
            ),
            SSH_FAILED => match find("Permission denied (").or(find("authentication failures")) {
                Some(line) if !can_ask && asks_for_password(line) => (
                    "it asks for a password, and there is no terminal to type it in".into(),
                    "run this in the foreground of a terminal, or give the host your key with \
                     ssh-copy-id and load that key with ssh-add"
                        .into(),
                ),
                Some(line) => (
                    format!("it refuses the login ({line})"),
                    format!(
                        "check the user and the key with `{ssh}`, and load a key that has a \
                         passphrase with ssh-add"
                    ),
                ),
                None => (
                    format!("it cannot be reached ({last})"),
                    format!("check the name, the port and that sshd runs there, with `{ssh}`"),
                ),
            },
            code => (
                format!("its login ended with code {code} before fiorpma answered ({last})"),
                format!("see that `{ssh} fiorpma --version` works"),
            ),
        };
        Self { why, remedy }
    }
}

/// The line lists the methods that the host offers.
fn asks_for_password(denial: &str) -> bool {
    denial.contains("password") || denial.contains("keyboard-interactive")
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.why, self.remedy)
    }
}
