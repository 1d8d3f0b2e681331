//! The fuzz targets, on seeded random input.

use std::{cell::RefCell, collections::BTreeMap};

use proptest::{
    collection::vec,
    prelude::any,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use crate::hostile::{self, Verdict};

fn holds(target: fn(&[u8]) -> Verdict, cases: u32, longest_input: usize) {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let verdicts = RefCell::new(BTreeMap::<_, u32>::new());
    let inputs = vec(any::<u8>(), 0..longest_input);
    let outcome = TestRunner::new_with_rng(config, seeded).run(&inputs, |data| {
        let verdict = target(&data);
        *verdicts.borrow_mut().entry(verdict).or_default() += 1;
        Ok(())
    });
    outcome.unwrap();

    let verdicts = verdicts.take();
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
fn any_shm_handshake_or_ring_contents() {
    holds(hostile::shm, 1000, 200);
}
