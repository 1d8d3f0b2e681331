//! Asks a host about itself, by starting a server job there that ends before any client comes.

use std::{process, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use record::Record;

use super::{
    host::Host,
    job_file::{JobFile, Literal},
    message::{Fault, Message},
    output::Output,
    processes::{Process, Processes, WaitError},
    program::Fio,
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

/// Starts and ends a job with this host's fio and plugin. The inner error is theirs.
pub fn try_plugin(fio: &Fio) -> Result<Result<Record>> {
    // On shm a port is only a name. This one is far from the usual ones, and from another trial's.
    let port = 49152 + (process::id() % 16384) as u16;
    Ok(match fio.engine() {
        Ok(engine) => ask(fio, vec![(&Host::Local, smallest_server(&engine, port))])?.remove(0),
        Err(error) => Err(error),
    })
}

/// Asks all hosts at once. Each job file ends with a job called `server`.
pub fn ask(fio: &Fio, hosts: Vec<(&Host, JobFile)>) -> Result<Vec<Result<Record>>> {
    let any_server = hosts.iter().any(|(host, _)| host.is_fio_server());
    let release = any_server.then(|| fio.version()).transpose()?;
    // Only the normal format has the line in which a fio server tells its release.
    let mut processes = Processes::new(fio, "normal");
    for (number, (host, mut server)) in hosts.into_iter().enumerate() {
        processes.start(number, host, server.set("runtime", "1ms"))?;
    }
    let waited = processes.wait_until(PROBE_TIMEOUT, |all| all.values().all(Process::ended));
    ensure!(waited != Err(WaitError::Interrupted), Interrupted);
    let answer = |process: &Process| {
        ensure!(
            process.ended(),
            "no answer in {} s",
            PROBE_TIMEOUT.as_secs()
        );
        let output = process.output();
        if let (Host::Remote { .. }, Some(ours)) = (&process.host, &release) {
            check_release(&output, ours)?;
        }
        read(&output)
    };
    Ok(processes.all.values().map(answer).collect())
}

fn check_release(output: &Output, ours: &str) -> Result<()> {
    let release = output.messages.iter().find_map(|message| match message {
        Message::ServerRelease(release) => Some(release),
        _ => None,
    });
    match release {
        Some(theirs) if theirs == ours => Ok(()),
        Some(theirs) => {
            bail!("it runs {theirs} and this host {ours}: every host needs the same fio release")
        }
        None if output.has(Fault::Unreachable) => bail!(
            "it cannot be reached ({}): check the name, and run `fio --server` there, or write the host as ssh://HOST",
            output.error_message().unwrap_or_default()
        ),
        // Releases that differ in protocol hang up on each other before they have given their
        // names.
        None => bail!(
            "it does not answer as a server of {ours} does: every host needs the same fio release as this one"
        ),
    }
}

/// What to say of a host whose plugin is not of this command's version.
pub fn another_release(theirs: &str) -> String {
    format!(
        "its fiorpma plugin is {theirs}, and this command is {0}: a sweep needs the same release \
         of fiorpma on every host, so install {0} there, or give its plugin's path with --plugin \
         or --remote-plugin",
        release::VERSION
    )
}

fn read(output: &Output) -> Result<Record> {
    let why = output.error_message();
    let why = why.unwrap_or_else(|| "fio ended without a reason".into());
    ensure!(output.engine_error().is_none(), why);
    ensure!(
        !output.has(Fault::EngineNotLoadable),
        "fio cannot load the plugin ({why}): install fiorpma there, or give the plugin's path"
    );
    ensure!(
        !output.has(Fault::NoTokenOption),
        another_release("older than 0.2.0")
    );
    let records = output.records.iter().map(|it| Record::parse(it));
    let records: Vec<_> = records.collect::<Result<_, _>>()?;
    // Clones differ in nothing else that a host is asked for.
    let telling = records.into_iter().min_by_key(|it| !it.has_holes());
    telling.context(why)
}
