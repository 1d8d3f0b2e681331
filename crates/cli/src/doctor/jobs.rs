//! The check `rdma job`: which trials run on which address, and what they come to.

use std::net::IpAddr;

use anyhow::Result;
use itertools::{Itertools, iproduct};
use platform::rdma::PortState;
use record::{Link, Method, RdmaApi};

use super::{
    finding::{Finding, Level},
    libraries,
    rdma::Card,
    trial::{Options, Outcome, SMALLEST_BLOCK, Trial},
};
use crate::{
    console::tell,
    fio::Fio,
    units::{Size, counted},
};

const CHECK: &str = "rdma job";
const BLOCKING: Options = &[("busy_wait_polling", "0")];
const METHODS: [Method; 4] = [Method::Gpspm, Method::Apm, Method::Flush, Method::Copy];

/// The trials on one address.
pub struct Series {
    pub place: String,
    /// Of the default job.
    pub first: Outcome,
    pub further: Vec<(String, Outcome)>,
}

/// The further trials of `is_thorough` run once for each port.
pub fn try_all(fio: &Fio, cards: &[Card], is_thorough: bool) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for card in cards {
        for port in card.ports.iter().filter(|it| it.state == PortState::Active) {
            for (index, address) in port.addresses.iter().enumerate() {
                let place = format!(
                    "{} port {} at {}",
                    card.device.name, port.number, address.ip
                );
                let first = match Trial::plain().run(fio, address.ip)? {
                    // Every card has to do this much.
                    Outcome::NotPossible(why) => Outcome::Failed(why),
                    outcome => outcome,
                };
                let mut series = Series {
                    place,
                    first,
                    further: Vec::new(),
                };
                if is_thorough && index == 0 {
                    series.go_further(fio, address.ip)?;
                }
                all.push(series);
            }
        }
    }
    Ok(all)
}

impl Series {
    pub fn link(&self) -> Option<&Link> {
        match &self.first {
            Outcome::Passed(link) => Some(link),
            _ => None,
        }
    }

    fn go_further(&mut self, fio: &Fio, address: IpAddr) -> Result<()> {
        let trials = further_trials(&self.link().cloned().unwrap_or_default());
        let has_librpma = libraries::find_librpma()?.is_some();
        tell(&format!(
            "Running {} on {}.",
            counted(trials.len(), "trial"),
            self.place
        ));
        for trial in trials {
            let outcome = match (trial.api, trial.method) {
                (RdmaApi::Librpma, _) if !has_librpma => {
                    Outcome::NotPossible("librpma is not installed".into())
                }
                (RdmaApi::Librpma, Method::Flush) => {
                    Outcome::NotPossible("method=flush needs rdma_api=verbs".into())
                }
                _ => trial.run(fio, address)?,
            };
            self.further.push((trial.name, outcome));
        }
        Ok(())
    }

    pub fn findings(&self) -> Vec<Finding> {
        let place = &self.place;
        let failure = |what: &str, why: &str, remedy| {
            let message = format!("{what} failed on {place}: {why}");
            Finding::new(Level::Warning, CHECK, message, remedy)
        };
        let mut findings = vec![match &self.first {
            Outcome::Passed(_) => Finding::ok(
                CHECK,
                format!("a job on {place} read back all that it wrote"),
            ),
            Outcome::Failed(why) | Outcome::NotPossible(why) => failure(
                "the default job",
                why,
                "mend what that error and the other findings name; if it still fails, report it \
                 with the block that `fiorpma doctor --thorough` ends with",
            ),
        }];
        // Trials that end in the same words make one finding.
        let outcomes = self.further.iter().map(|(_, outcome)| outcome);
        for verdict in outcomes.clone().map(Outcome::to_string).unique() {
            let alike = self
                .further
                .iter()
                .filter(|(_, it)| it.to_string() == verdict);
            let alike = alike.collect_vec();
            let what = match alike[..] {
                [(name, _)] => format!("the trial \"{name}\""),
                _ => counted(alike.len(), "trial"),
            };
            findings.push(match &alike[0].1 {
                Outcome::Passed(_) => Finding::ok(CHECK, format!("{what} passed on {place}")),
                Outcome::NotPossible(why) => Finding::new(
                    Level::Note,
                    CHECK,
                    format!("{what} cannot run on {place}: {why}"),
                    "leave that out of your jobs, or mend what that reason names",
                ),
                Outcome::Failed(why) => failure(
                    &what,
                    why,
                    "mend what that error names; if it still fails, report it with the block at the end",
                ),
            });
        }
        findings
    }
}

/// `link` is what the default job was granted.
fn further_trials(link: &Link) -> Vec<Trial> {
    let mtu = link.mtu.unwrap_or(1024).into();
    let inline = SMALLEST_BLOCK.max(link.inline_size.unwrap_or(0).into());
    let large = link.max_message.unwrap_or(u64::MAX).min(1 << 20);
    let sizes = [
        ("tiny", SMALLEST_BLOCK, 64),
        ("inline", inline, 64),
        ("one MTU", mtu, 64),
        ("many MTUs", 16 * mtu + 8, 16),
        ("large", large, 4),
    ];
    let mut trials = Vec::new();
    for api in [RdmaApi::Verbs, RdmaApi::Librpma] {
        let trial = |method: Method, what: &str| Trial {
            name: format!("{api}, {method}, {what}"),
            api,
            method,
            ..Trial::plain()
        };
        for (method, (class, block, blocks)) in iproduct!(METHODS, sizes) {
            trials.push(Trial {
                block,
                blocks,
                // A write that has the connection to itself goes another way.
                depth: if block <= inline { 1 } else { 2 },
                ..trial(method, &format!("{class} ({})", Size(block)))
            });
        }
        for method in METHODS {
            trials.push(Trial {
                block: inline,
                blocks: 1024,
                depth: 128,
                client: &[
                    ("iodepth_batch_submit", "32"),
                    ("iodepth_batch_complete_max", "128"),
                ],
                ..trial(method, "deep batches")
            });
            trials.push(Trial {
                block: 256,
                client: &[("append_log", "1"), ("rw", "write")],
                ..trial(method, "a log")
            });
        }
        let gpspm = |what| trial(Method::Gpspm, what);
        trials.extend([
            Trial {
                blocks: 256,
                depth: 32,
                client: &[("rw", "randrw")],
                ..gpspm("reads among writes")
            },
            Trial {
                blocks: 256,
                depth: 32,
                client: &[("rw", "randrw")],
                ..trial(Method::Copy, "reads among writes")
            },
            Trial {
                both_ends: BLOCKING,
                ..gpspm("blocking")
            },
            Trial {
                both_ends: &[("wire", "classic")],
                ..gpspm("the classic wire")
            },
            Trial {
                connections: 4,
                both_ends: BLOCKING,
                ..gpspm("several connections")
            },
            Trial {
                depth: 1,
                is_quiet: true,
                both_ends: BLOCKING,
                ..gpspm("quiet for 10 s")
            },
        ]);
    }
    trials
}
