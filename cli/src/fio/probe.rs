//! Asks a host about itself, by starting a server job there that ends before any client comes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use record::Record;

use super::{
    Fio, Host, JobFile, Literal, Output, Process, Processes, WaitError, output::ERROR_TAG,
};
use crate::interrupt::Interrupted;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// A server that needs no RDMA device and next to no memory.
pub fn smallest_server(engine: &Literal, port: u16) -> JobFile {
    let mut jobs = JobFile::default();
    jobs.job("server")
        .set("ioengine", engine)
        .set("role", "server")
        .set("transport", "shm")
        .set("port", port);
    jobs.set("size", 4096)
        .set("busy_wait_polling", 0)
        .set("report_file", "-");
    jobs
}

/// Asks all hosts at once. Each job file ends with a job called `server`.
pub fn ask(fio: &Fio, hosts: Vec<(&Host, JobFile)>) -> Result<Vec<Result<Record>>> {
    let any_remote = hosts.iter().any(|(host, _)| **host != Host::Local);
    let release = if any_remote {
        fio.version()?
    } else {
        String::new()
    };
    // Only the normal format has the line in which a fio server tells its release.
    let mut processes = Processes::new(fio, "normal");
    let mut asked = Vec::new();
    for (host, mut server) in hosts {
        processes.start(host, server.set("runtime", "1ms"))?;
        asked.push(host);
    }
    if processes.wait_until(PROBE_TIMEOUT, |all| all.iter().all(Process::ended))
        == Err(WaitError::Interrupted)
    {
        bail!(Interrupted);
    }
    let answer = |(host, process): (&Host, &Process)| {
        ensure!(
            process.ended(),
            "no answer in {} s",
            PROBE_TIMEOUT.as_secs()
        );
        let output = process.output();
        if *host != Host::Local {
            check_release(&output, &release)?;
        }
        read(&output)
    };
    Ok(asked.into_iter().zip(processes.all()).map(answer).collect())
}

fn check_release(output: &Output, ours: &str) -> Result<()> {
    let greeting = output
        .log
        .lines()
        .find(|line| line.starts_with("hostname="));
    match greeting.and_then(|line| {
        line.split(", ")
            .find_map(|field| field.strip_prefix("fio="))
    }) {
        Some(theirs) if theirs == ours => Ok(()),
        Some(theirs) => {
            bail!("it runs {theirs} and this host {ours}: every host needs the same fio release")
        }
        None if ["fio: connect", "fio: failed to resolve"]
            .iter()
            .any(|sign| output.log.contains(sign)) =>
        {
            bail!(
                "it cannot be reached ({}): check the name, and run `fio --server` there",
                output.error_message().unwrap_or_default()
            )
        }
        // Releases that differ in protocol hang up on each other before they have given their
        // names.
        None => bail!(
            "it does not answer as a server of {ours} does: every host needs the same fio release as this one"
        ),
    }
}

fn read(output: &Output) -> Result<Record> {
    let error_message = || {
        output
            .error_message()
            .unwrap_or_else(|| "fio ended without a reason".into())
    };
    ensure!(!output.log.contains(ERROR_TAG), error_message());
    ensure!(
        !output.log.contains("not loadable"),
        "fio cannot load the plugin ({}): install fiorpma there, or give the plugin's path",
        error_message()
    );
    Ok(Record::parse(
        output.records.first().with_context(error_message)?,
    )?)
}
