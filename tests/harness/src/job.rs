//! One section of a job file.

use std::fmt::{self, Display};

/// A job's name and options. Setting an option again replaces it; `{name}` in a value is the job's name.
#[derive(Clone, Debug)]
pub struct Job {
    name: String,
    options: Vec<(String, Option<String>)>,
}

impl Job {
    /// A job with no options. `Lab::server` and `Lab::client` give ones that are ready to run.
    pub fn new(name: impl Display) -> Self {
        Self {
            name: name.to_string(),
            options: Vec::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn named(mut self, name: impl Display) -> Self {
        self.name = name.to_string();
        self
    }

    /// Sets blank-separated options, such as `"rw=write iodepth=8 thread"`.
    pub fn with(self, options: impl AsRef<str>) -> Self {
        let options = options.as_ref().split_whitespace();
        options.fold(self, |job, option| match option.split_once('=') {
            Some((key, value)) => job.set(key, value),
            None => job.put(option, None),
        })
    }

    /// Sets one option, whose value may hold blanks.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        self.put(key, Some(value.to_string()))
    }

    /// A copy of this job for each `(name, options)`.
    pub fn variants(&self, variants: &[(&str, &str)]) -> Vec<Self> {
        let variant = |(name, options): &(&str, &str)| self.clone().named(name).with(options);
        variants.iter().map(variant).collect()
    }

    pub fn without(mut self, key: &str) -> Self {
        self.options.retain(|(known, _)| known != key);
        self
    }

    /// Has fio list its writes for `Outcome::writes`, and fill each with its own offset for `FlushLog`.
    pub fn traced(self) -> Self {
        self.with("write_iolog={name}.iolog verify=pattern verify_pattern=%o")
            .with("do_verify=0 verify_state_save=0")
    }

    fn put(mut self, key: &str, value: Option<String>) -> Self {
        match self.options.iter_mut().find(|(known, _)| known == key) {
            Some(option) => option.1 = value,
            None => self.options.push((key.into(), value)),
        }
        self
    }
}

impl Display for Job {
    fn fmt(&self, file: &mut fmt::Formatter) -> fmt::Result {
        writeln!(file, "[{}]", self.name)?;
        self.options
            .iter()
            .try_for_each(|(key, value)| match value {
                Some(value) => writeln!(file, "{key}={}", value.replace("{name}", &self.name)),
                None => writeln!(file, "{key}"),
            })
    }
}
