//! `fiorpma agent`: the far end of a login, which starts programs and passes on what they print.

use std::{collections::HashMap, io, sync::mpsc::channel, thread};

use anyhow::{Context, Result};

use super::{
    facts::Facts,
    protocol::{self, GREETING, LONGEST_SILENCE, Reply, Request},
};
use crate::{
    console::print,
    fio::{Event, Fio, lines},
};

pub fn run(fio: &Fio) -> Result<()> {
    print(&format!("\n{GREETING}{}\n", release::VERSION))?;
    // Other threads read and write, so that this one still counts the silence if they are stuck.
    let (replies, outgoing) = channel();
    thread::spawn(move || {
        (outgoing.iter()).try_for_each(|it| protocol::send(&mut io::stdout(), &it))
    });
    let (incoming, requests) = channel();
    thread::spawn(move || lines(io::stdin()).try_for_each(|line| incoming.send(line)));
    let _ = replies.send(Reply::Facts(Facts::of_this_host(fio)));

    let mut children = HashMap::new();
    while let Ok(line) = requests.recv_timeout(LONGEST_SILENCE) {
        match serde_json::from_str(&line).context("this is not a request of fiorpma's")? {
            Request::Start {
                job,
                program,
                arguments,
                input,
            } => {
                let replies = replies.clone();
                let report = move |event| drop(replies.send(Reply::Event(job, event)));
                match program.spawn(fio, &arguments, &input, report.clone()) {
                    Ok(child) => drop(children.insert(job, child)),
                    Err(error) => Event::failure(&format!("{error:#}"))
                        .into_iter()
                        .for_each(report),
                }
            }
            Request::Stop(job, how) => children.get(&job).into_iter().for_each(|it| it.stop(how)),
            Request::Forget(job) => drop(children.remove(&job)),
            Request::Heartbeat => {}
        }
    }
    Ok(())
}
