//! The word that keeps this command's jobs and everybody else's apart.

use std::{fs::File, io::Read};

use anyhow::{Context, Result};

/// It reaches fio on its standard input, and is kept out of all that is printed or stored.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn random() -> Result<Self> {
        random_word().map(Self)
    }

    pub(super) fn option(&self) -> String {
        format!("token={}\n", self.0)
    }

    /// fio repeats a job's options in its JSON, and in its complaints.
    pub(super) fn conceal_in(&self, line: &str) -> String {
        line.replace(&self.0, "(hidden)")
    }
}

/// 32 hexadecimal digits that nobody can guess.
pub fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
    read.context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
