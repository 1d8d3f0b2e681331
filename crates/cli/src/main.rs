//! The `fiorpma` command: checks a host, sweeps fio over the engine, and charts the results.

#![forbid(unsafe_code)]

mod console;
mod doctor;
mod fio;
mod guard;
mod interrupt;
mod layout;
mod manual;
mod plan;
mod report;
mod results;
mod ssh;
mod sweep;
mod units;

use std::{path::PathBuf, process::ExitCode, sync::LazyLock};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use console::{print, tell};

static RELEASE: LazyLock<String> = LazyLock::new(release::name);

/// Benchmark durable writes over RDMA with fio, from checking a host to a report with charts
#[derive(Parser)]
#[command(name = "fiorpma", version = RELEASE.as_str())]
enum Command {
    /// Check this host or others and try their cards, with a remedy for each finding. Changes nothing
    Doctor(doctor::Options),
    /// Run a plan of fio jobs and write DIR/report.html. The same command resumes
    Sweep(Box<sweep::Options>),
    /// Make the report of a sweep again, or compare several sweeps
    Report(report::Options),
    /// Print the built-in plan, as a start for your own
    Plan {
        /// The plan of `sweep --quick`
        #[arg(long)]
        quick: bool,
    },
    /// Describe a stripped fio that the plugin does not know, from its debug file or its source
    Layout(layout::Options),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Serve a sweep or a doctor that has logged in with ssh
    #[command(hide = true)]
    Agent(fio::Fio),
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        tell(&format!("fiorpma: {}", format!("{error:#}").trim_end()));
        if error.is::<interrupt::Interrupted>() {
            ExitCode::from(interrupt::EXIT_CODE)
        } else {
            ExitCode::FAILURE
        }
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Doctor(options) => return doctor::run(&options),
        Command::Sweep(options) => sweep::run(&options)?,
        Command::Report(options) => return report::run(&options),
        Command::Plan { quick } => print(plan::built_in(quick))?,
        Command::Layout(options) => layout::run(options)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "fiorpma", &mut script);
            print(&String::from_utf8(script)?)?;
        }
        Command::Manual { folder } => manual::write(Command::command(), &folder)?,
        Command::Agent(fio) => ssh::agent::run(&fio)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_in_the_manual_pages_parse() {
        let commands = Vec::from_iter(manual::examples().filter(|it| it.starts_with("fiorpma ")));
        assert!(commands.len() > 5);
        for example in commands {
            let words = example.split(' ').take_while(|&word| word != ">");
            assert!(Command::try_parse_from(words).is_ok(), "{example}");
        }
    }
}
