//! Runs the real client and server on a simulated link, clock, memory and disk. See `docs/simulation.md`.
#![forbid(unsafe_code)]

mod card;
mod disk;
mod handshake;
mod host;
mod job;
mod log;
mod memory;
mod open_loop;
mod plan;
mod queue_pair;
mod reads;
mod replicas;
mod rng;
mod run;
mod situation;
mod staging;
mod storage;
mod trips;
mod world;

use std::{env, ops::Range, panic, process::ExitCode, sync::Mutex, thread};

use situation::{Situations, Tally};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let Some(seeds) = parse(&arguments) else {
        eprintln!("give one seed, such as 17, or a range of them, such as 0..1000");
        return ExitCode::from(2);
    };
    match run_all(seeds.clone()) {
        Ok(tally) => {
            println!("{tally}seeds {seeds:?} passed");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}

fn parse(arguments: &[String]) -> Option<Range<u64>> {
    let [seeds] = arguments else { return None };
    let seeds = match seeds.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => seeds.parse().ok()?..seeds.parse::<u64>().ok()?.checked_add(1)?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

/// Panics if a check fails.
fn run(seed: u64, is_traced: bool) -> Situations {
    match seed % 4 {
        3 => replicas::run(seed, is_traced),
        _ => run::run(seed, is_traced),
    }
}

/// Runs on every CPU, and stops at a seed that fails. A seed that runs alone prints every step.
fn run_all(seeds: Range<u64>) -> Result<Tally, String> {
    let is_alone = seeds.end - seeds.start == 1;
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let take_seed = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = take_seed() {
            let Ok(situations) = panic::catch_unwind(|| run(seed, is_alone)) else {
                *seeds.lock().unwrap() = 0..0;
                return Err(format!(
                    "seed {seed} failed; replay it with: make simulate SEEDS={seed}"
                ));
            };
            tally.lock().unwrap().add(situations);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let workers = Vec::from_iter((0..cpus).map(|_| scope.spawn(work)));
        workers.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    Ok(tally.into_inner().unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_seeds_pass_and_reach_every_situation() {
        let tally = run_all(0..4000).unwrap();
        assert_eq!(tally.missed(), []);
    }

    /// A stripe polled a queue pair that it then left out of its sleep.
    #[test]
    fn a_rare_seed_passes() {
        run(778_011, false);
    }

    #[test]
    fn a_seed_replays() {
        for seed in 0..50 {
            assert_eq!(run(seed, false), run(seed, false));
        }
    }
}
