//! Writes job files in which users' text stays text.

use std::{fmt, str::FromStr};

use serde::Serialize;

use super::{child::Input, token::Token};

/// Text that fio reads back from a job file unchanged.
///
/// A job file has no quoting: `#` and `;` start a comment, `$` a variable, and a line break a new
/// option.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Literal(String);

impl FromStr for Literal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = if let Some(special) = text
            .chars()
            .find(|&c| c.is_control() || "#;$\\".contains(c))
        {
            format!("contains {special:?}")
        } else if text.is_empty() || text.trim() != text {
            "is empty, or starts or ends with a blank".into()
        } else if text.len() > 1000 {
            "is longer than 1000 bytes".into()
        } else {
            return Ok(Self(text.into()));
        };
        Err(format!(
            "{text:?} {fault}, which a fio job file cannot hold (for a path, use a symbolic link to it)"
        ))
    }
}

impl Literal {
    /// fio splits a `filename` at every colon that has no backslash before it.
    pub fn as_filename(&self) -> String {
        self.0.replace(':', "\\:")
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Values are numbers, this program's own words, or made of [`Literal`]s.
#[derive(Default)]
pub struct JobFile {
    text: String,
    /// With its places in the text.
    token: Option<(Token, Vec<usize>)>,
    keeps_files: bool,
}

impl JobFile {
    pub fn job(&mut self, name: &str) -> &mut Self {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        self.text += &format!("{gap}[{name}]\n");
        // Forked jobs leave fio's process group. Threads end with their fio, even if it is killed.
        self.set("thread", 1)
    }

    pub fn set(&mut self, option: &str, value: impl fmt::Display) -> &mut Self {
        self.text += &format!("{option}={value}\n");
        self
    }

    pub fn set_some(&mut self, option: &str, value: Option<impl fmt::Display>) -> &mut Self {
        match value {
            Some(value) => self.set(option, value),
            None => self,
        }
    }

    /// The jobs of a file that have a token all have the same.
    pub fn set_token(&mut self, token: &Token) -> &mut Self {
        let (_, places) = self.token.get_or_insert((token.clone(), Vec::new()));
        places.push(self.text.len());
        self
    }

    /// Has fio run in a new folder. What it writes there comes back in [`super::Output::files`].
    pub fn keep_files(&mut self) -> &mut Self {
        self.keeps_files = true;
        self
    }

    /// The file for people. It lacks the token, and runs as well without.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn input(&self) -> Input {
        let mut text = self.text.clone();
        if let Some((token, places)) = &self.token {
            (places.iter().rev()).for_each(|&place| text.insert_str(place, &token.option()));
        }
        Input {
            stdin: text,
            keeps_files: self.keeps_files,
        }
    }

    pub(super) fn token(&self) -> Option<Token> {
        self.token.as_ref().map(|(token, _)| token.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_fio_would_interpret_is_refused() {
        for text in [
            "/a#b",
            "/a;b",
            "/${HOME}",
            "/$pagesize",
            "/a\nexec_prerun=x",
            "/a\r",
            "/a\\:b",
            "/a ",
            "",
        ] {
            assert!(text.parse::<Literal>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_colon_stays_in_one_filename() {
        let path: Literal = "/dev/by-path/pci-0000:01 [é]=x".parse().unwrap();
        assert_eq!(path.as_filename(), "/dev/by-path/pci-0000\\:01 [é]=x");
    }
}
