//! Finds the fio and the plugin of this host.

use std::{
    env,
    ffi::OsString,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{
    child::{Child, Event, Input},
    host::Host,
    job_file::Literal,
};
use crate::ssh::Logins;

pub const LAYOUTS: fio_layout::Store = fio_layout::Store("fiorpma");
const PLUGIN: &str = "libfiorpma.so";

/// Which fio and which plugin to use.
#[derive(clap::Args)]
#[command(next_help_heading = "Programs")]
pub struct Fio {
    /// The fio to run on this host
    #[arg(long = "fio", value_name = "PROGRAM", default_value = "fio")]
    program: PathBuf,
    /// The plugin on this host [default: beside this command, in ../lib from it, or on the loader's
    /// path]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// A layout file for the plugin to take in place of any that it would find.
    #[arg(skip)]
    pub layout: Option<PathBuf>,
    /// The hosts whose own fio is run through ssh.
    #[arg(skip)]
    pub logins: Logins,
}

impl Fio {
    pub fn command(&self) -> Command {
        // It may be run in another folder.
        let absolute = |path: &Path| path::absolute(path).unwrap_or(path.into());
        let mut command = Command::new(match self.program.components().count() {
            1 => self.program.clone(),
            _ => absolute(&self.program),
        });
        let layout = (self.layout.clone()).or(env::var_os(LAYOUTS.variable()).map(PathBuf::from));
        command.envs(layout.map(|it| (LAYOUTS.variable(), absolute(&it))));
        command.stdin(Stdio::null());
        command
    }

    /// Those that choose the same programs.
    fn flags(&self) -> Vec<OsString> {
        let plugin = self.plugin.iter().map(|it| ("--plugin", it));
        let all = plugin.chain([("--fio", &self.program)]);
        Vec::from_iter(all.flat_map(|(flag, path)| [flag.into(), path.into()]))
    }

    pub fn path(&self) -> Result<PathBuf> {
        which::which(&self.program).with_context(|| self.cannot_run())
    }

    pub fn cannot_run(&self) -> String {
        format!(
            "cannot run {} (install fio, or name it with --fio)",
            self.program.display()
        )
    }

    /// What fio prints for an argument that runs no job.
    pub fn ask(&self, argument: &str) -> Result<String> {
        let output = self
            .command()
            .arg(argument)
            .output()
            .with_context(|| self.cannot_run())?;
        let error_message = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{} {argument} failed: {}",
            self.program.display(),
            error_message.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// Such as "fio-3.33".
    pub fn version(&self) -> Result<String> {
        let version = self.ask("--version")?;
        ensure!(
            version.starts_with("fio-"),
            "{} is not fio: name the right one with --fio",
            self.program.display()
        );
        Ok(version)
    }

    /// The value of `ioengine` on this host.
    pub fn engine(&self) -> Result<Literal> {
        let beside_us = || {
            let command = env::current_exe().ok()?;
            let folder = command.parent()?;
            let [lib, lib64] = ["lib", "lib64"].map(|name| folder.with_file_name(name));
            let paths = [folder, &lib, &lib64].map(|it| it.join(PLUGIN));
            paths.into_iter().find(|path| path.is_file())
        };
        let path = self.plugin.clone().or_else(beside_us);
        engine_at(path.map(path::absolute).transpose()?.as_deref())
    }

    /// The same on any host. One that has not been asked is taken to have it on its loader's path.
    pub fn engine_on(&self, host: &Host) -> Result<Literal> {
        let facts = match host {
            Host::Local => return self.engine(),
            Host::Remote { .. } => None,
            Host::Ssh(host) => self.logins.facts(host),
        };
        let Some(facts) = facts else {
            return engine_at(None);
        };
        let engine = facts.engine.and_then(|it| it.parse());
        engine.map_err(|why| anyhow!("{host}: {why}"))
    }
}

/// Each host has its own.
#[derive(Serialize, Deserialize)]
pub enum Program {
    Fio,
    /// `fiorpma doctor`, with the host's fio and plugin.
    Doctor,
    Named(String),
}

impl Program {
    /// Starts it on this host.
    pub fn spawn(
        &self,
        fio: &Fio,
        arguments: &[String],
        input: &Input,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Child> {
        let (mut command, failure) = match self {
            Self::Fio => (fio.command(), fio.cannot_run()),
            Self::Doctor => {
                let mut doctor = Command::new(env::current_exe()?);
                doctor.arg("doctor").args(fio.flags());
                (doctor, "cannot run the doctor".into())
            }
            Self::Named(name) => (Command::new(name), format!("cannot run {name}")),
        };
        command.args(arguments);
        let folder = input.keeps_files.then(|| TempDir::with_prefix("fiorpma-"));
        let folder = folder
            .transpose()
            .context("cannot make a folder for fio's logs (check TMPDIR)")?;
        Child::spawn(command, &input.stdin, folder, report).context(failure)
    }
}

/// The value of `ioengine` for a plugin at this path, or on the loader's path.
pub fn engine_at(path: Option<&Path>) -> Result<Literal> {
    match path {
        // Without "external:", after which fio would not take a comma.
        Some(path) => literal_path(path).context("the plugin's path"),
        None => PLUGIN.parse().map_err(anyhow::Error::msg),
    }
}

pub fn literal_path(path: &Path) -> Result<Literal> {
    ensure!(
        path.is_absolute(),
        "{path:?} is on another host, so it must start with /"
    );
    path.to_str()
        .with_context(|| format!("{path:?} is not UTF-8"))?
        .parse()
        .map_err(anyhow::Error::msg)
}

/// A release of fiorpma, written as [`release::name`] writes this one.
pub fn release_name(version: &str, commit: &Option<String>) -> String {
    match commit {
        Some(commit) => format!("{version} ({commit})"),
        None => version.into(),
    }
}
