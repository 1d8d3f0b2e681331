//! What a broken peer can send, and what must hold all the same. Each function here makes a peer
//! out of arbitrary bytes. The property tests and `tests/fuzz/` both run them.

pub mod allocations;
mod draw;
mod greetings;
mod messages;
pub mod mock;
pub mod settings;
pub mod shm;
mod strands;
mod transfers;
pub mod turn;

use arbitrary::Unstructured;

/// Far above what an end needs at these depths, and far below what a peer's field can name.
const MOST_ALLOCATED: usize = 1 << 20;

/// Which end met the peer, and whether it found fault with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Server { refused: bool },
    Client { refused: bool },
}

type Trial = fn(&mut Unstructured<'_>) -> arbitrary::Result<Verdict>;

pub fn greetings(data: &[u8]) -> Verdict {
    run(
        data,
        &[
            greetings::to_server,
            greetings::to_client,
            strands::to_server,
        ],
    )
}

pub fn messages(data: &[u8]) -> Verdict {
    run(data, &[messages::to_server, messages::to_client])
}

pub fn transfers(data: &[u8]) -> Verdict {
    run(data, &[transfers::to_server, transfers::to_client])
}

pub fn shm(data: &[u8]) -> Verdict {
    run(data, &[shm::to_server, shm::to_client])
}

fn run(data: &[u8], trials: &[Trial]) -> Verdict {
    let mut input = Unstructured::new(data);
    let (verdict, allocated) = allocations::during(|| input.choose(trials)?(&mut input));
    assert!(allocated.bytes < MOST_ALLOCATED, "{allocated:?}");
    verdict.expect("input that has run out reads as zeros")
}
