//! Finds the fio and the plugin of this host.

use std::{
    env,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::job_file::Literal;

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
}

impl Fio {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.stdin(Stdio::null());
        command.envs(self.layout.iter().map(|it| (LAYOUTS.variable(), it)));
        command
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
