//! What the command and its agent say to each other: one JSON value on each line.
//!
//! Both are of one release, so only the greeting has to stay as it is.

use std::{io::Write, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::fio::{Event, Input, Program, Stop};

/// The agent's first line is this and its version. A login script may print others before it.
pub const GREETING: &str = "fiorpma-agent ";

/// sshd may take hours to notice that a network has gone, so an agent ends when it hears nothing.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start {
        job: u64,
        program: Program,
        arguments: Vec<String>,
        input: Input,
    },
    Stop(u64, Stop),
    /// Kills what is left of the job, and removes its files.
    Forget(u64),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// It follows the greeting.
    Facts(Facts),
    Event(u64, Event),
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    Ok(to.flush()?)
}
