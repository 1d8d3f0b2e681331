//! The fuzz targets, on seeded random input.

use std::{collections::BTreeMap, panic};

use crate::hostile::{self, Verdict};

fn holds(target: fn(&[u8]) -> Verdict, cases: u64, longest_input: usize) {
    let mut verdicts = BTreeMap::<_, u32>::new();
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut input = vec![0; random.usize(..longest_input)];
        random.fill(&mut input);
        let Ok(verdict) = panic::catch_unwind(|| target(&input)) else {
            panic!("seed {seed} fails, with the input {input:?}");
        };
        *verdicts.entry(verdict).or_default() += 1;
    }

    let common = verdicts.values().filter(|&&count| count >= 50);
    assert_eq!(common.count(), 4, "the inputs miss a case: {verdicts:?}");
}

#[test]
fn any_hello_or_greeting() {
    holds(hostile::greetings, 4000, 128);
}

#[test]
fn any_requests_or_answers() {
    holds(hostile::messages, 3000, 400);
}

#[test]
fn any_staged_requests_or_answers() {
    holds(hostile::transfers, 3000, 400);
}

#[test]
fn any_shm_handshake_or_ring_contents() {
    holds(hostile::shm, 1000, 200);
}
