//! Asks a host about itself, by starting a server job there that ends before any client comes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Crew, Cut, Fio, Host, JobFile, Literal, Member, Output, output::ERROR_TAG, record::Record,
};
use crate::interrupt::Interrupted;

const PATIENCE: Duration = Duration::from_secs(60);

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
    let mut crew = Crew::new(fio, "normal");
    let mut asked = Vec::new();
    for (host, mut server) in hosts {
        crew.start(host, server.set("runtime", "1ms"))?;
        asked.push(host);
    }
    if crew.wait_until(PATIENCE, |members| members.iter().all(Member::ended))
        == Err(Cut::Interrupted)
    {
        bail!(Interrupted);
    }
    let answer = |(host, member): (&Host, &Member)| {
        ensure!(member.ended(), "no answer in {} s", PATIENCE.as_secs());
        let output = member.output();
        if *host != Host::Local {
            check_release(&output, &release)?;
        }
        read(&output)
    };
    Ok(asked.into_iter().zip(crew.members()).map(answer).collect())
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
                output.complaint().unwrap_or_default()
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
    let complaint = || {
        output
            .complaint()
            .unwrap_or_else(|| "fio ended without a reason".into())
    };
    ensure!(!output.log.contains(ERROR_TAG), complaint());
    ensure!(
        !output.log.contains("not loadable"),
        "fio cannot load the plugin ({}): install fiorpma there, or give the plugin's path",
        complaint()
    );
    Record::parse(output.records.first().with_context(complaint)?)
}
