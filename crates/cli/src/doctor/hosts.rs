//! `fiorpma doctor HOST...`: has each host check itself, and then tries jobs between them.

use std::{iter::once, time::Duration};

use anyhow::Result;

use super::{
    Checkup, Options, examine,
    finding::{Finding, Level},
    trial::{Outcome, Route, Trial},
};
use crate::{
    console::tell,
    fio::{Fio, Host, Processes, Program},
    ssh::{Facts, Refusal},
};

const PAIR: &str = "pair job";
/// A host that listens answers within this many seconds, and a dead end should not take long.
const CONNECT_TIMEOUT: &str = "10";

/// One for each host, and a last one without a host for the jobs between them.
pub fn check(options: &Options) -> Result<Vec<(Option<&Host>, Checkup)>> {
    let (mut all, mut ready) = (Vec::new(), Vec::new());
    // They take turns, since each may ask for a password, and two may be one machine.
    for host in &options.hosts {
        let (checkup, facts) = check_one(host, options)?;
        ready.push(facts.filter(|_| checkup.can_run()).map(|it| (host, it)));
        all.push((Some(host), checkup));
    }
    let mut findings = Vec::new();
    for (host, other) in options.hosts.iter().zip(&ready).skip(1) {
        let (Some(first), Some(other)) = (&ready[0], other) else {
            let message = format!("none was tried between {} and {host}", options.hosts[0]);
            let remedy = "mend the errors above, and run this again";
            findings.push(Finding::new(Level::Note, PAIR, message, remedy));
            continue;
        };
        findings.extend(try_pair(&options.fio, first, other)?);
        findings.extend(try_pair(&options.fio, other, first)?);
    }
    all.extend((!findings.is_empty()).then(|| (None, Checkup::of(findings))));
    Ok(all)
}

fn check_one(host: &Host, options: &Options) -> Result<(Checkup, Option<Facts>)> {
    let fio = &options.fio;
    let Host::Ssh(destination) = host else {
        return Ok((examine(options)?, Some(Facts::of_this_host(fio))));
    };
    let failure = |Refusal { why, remedy }| {
        let finding = Finding::new(Level::Error, "ssh", why, remedy);
        Ok((Checkup::of(vec![finding]), None))
    };
    let facts = match fio.logins.log_in(destination, &options.remote)? {
        Ok(facts) => facts,
        Err(refusal) => return failure(refusal),
    };
    tell(&format!("Checking {host}."));
    let flags = Vec::from_iter(once("--json").chain(options.thorough.then_some("--thorough")));
    // The doctor there limits each of its own waits.
    let (json, errors) = Processes::run(fio, host, Program::Doctor, &flags, Duration::MAX)?;
    match serde_json::from_str(&json) {
        Ok(checkup) => Ok((checkup, Some(facts))),
        Err(_) => failure(Refusal::new(
            format!("its doctor did not finish ({})", errors.trim()),
            format!("try `{} fiorpma doctor`", destination.by_hand()),
        )),
    }
}

/// One address that works is enough: the others may be on networks that the client is not on.
fn try_pair(
    fio: &Fio,
    (server, of_server): &(&Host, Facts),
    (client, of_client): &(&Host, Facts),
) -> Result<Vec<Finding>> {
    let addresses = of_server.distinct_addresses().unwrap_or_default();
    let mut ways = Vec::from_iter(addresses.iter().map(|it| (Some(it.ip), format!("at {it}"))));
    if ways.is_empty() && of_server.is_on_machine_of(of_client) {
        ways.push((None, "on shm (sweep --shm)".into()));
    } else if ways.is_empty() {
        let message = format!("{server} has no RDMA address at which {client} could reach it");
        let remedy = "mend the warnings about its RDMA device above";
        return Ok(vec![Finding::new(Level::Error, PAIR, message, remedy)]);
    }
    let trial = Trial {
        client: &[("connect_timeout", CONNECT_TIMEOUT)],
        ..Trial::plain()
    };
    let mut outcomes = Vec::new();
    for (address, way) in ways {
        let job = format!("a job from {client} to {server} {way}");
        tell(&format!("Trying {job}."));
        let route = Route {
            server,
            client,
            address,
        };
        outcomes.push((job, trial.run_along(fio, route)?));
        fio.logins.ensure_connected()?;
    }
    let any_passed = (outcomes.iter()).any(|(_, it)| matches!(it, Outcome::Passed(_)));
    let finding = |(job, outcome)| match outcome {
        Outcome::Passed(_) => Finding::ok(PAIR, format!("{job} read back all that it wrote")),
        Outcome::Failed(why) | Outcome::NotPossible(why) => {
            let (level, remedy) = match any_passed {
                true => (Level::Note, "give a sweep the --address that works"),
                false => (
                    Level::Error,
                    "check that the RDMA interfaces can ping each other and have the same MTU, and \
                     on RoCE that UDP port 4791 is open",
                ),
            };
            Finding::new(level, PAIR, format!("{job} failed: {why}"), remedy)
        }
    };
    Ok(outcomes.into_iter().map(finding).collect())
}
