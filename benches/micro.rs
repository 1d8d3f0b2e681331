//! The engine's own costs, one at a time: the codec, range merging and the ring.

use std::{hint::black_box, sync::atomic::AtomicU64};

use divan::{Bencher, counter::ItemsCount};
use fiorpma::{
    client::Unflushed,
    limits::MAX_MERGED_RANGE,
    protocol::{Answer, Encoder, MAX_RANGES, Range, Request, Wire},
    transport::shm::ring::{self, Consumer, Producer},
};

const BLOCK: u64 = 4096;

/// A wire, and the ranges in one request.
const REQUESTS: [(Wire, usize); 4] = [
    (Wire::Classic, 1),
    (Wire::Fast, 1),
    (Wire::Fast, 16),
    (Wire::Fast, MAX_RANGES),
];

fn main() {
    divan::main();
}

fn blocks(count: usize, stride: u64) -> impl ExactSizeIterator<Item = Range> {
    (0..count).map(move |index| Range {
        offset: black_box(index as u64 * stride),
        length: BLOCK,
    })
}

#[divan::bench(args = REQUESTS)]
fn encode_request(bencher: Bencher, (wire, count): (Wire, usize)) {
    let mut encoder = Encoder::default();
    bencher.counter(ItemsCount::new(count)).bench_local(|| {
        black_box(encoder.request(wire, 1, blocks(count, 2 * BLOCK)));
    });
}

#[divan::bench(args = REQUESTS)]
fn decode_request(bencher: Bencher, (wire, count): (Wire, usize)) {
    let mut encoder = Encoder::default();
    let bytes = encoder.request(wire, 1, blocks(count, 2 * BLOCK));
    let mut ranges = Vec::with_capacity(MAX_RANGES);
    bencher
        .counter(ItemsCount::new(count))
        .bench_local(|| Request::decode(wire, black_box(bytes), &mut ranges).unwrap());
}

#[divan::bench]
fn encode_and_decode_answer(bencher: Bencher) {
    let mut encoder = Encoder::default();
    bencher.bench_local(|| {
        Answer::decode(black_box(encoder.answer(black_box(7), Some(BLOCK), None))).unwrap()
    });
}

fn record(bencher: Bencher, count: usize, stride: u64) {
    let mut unflushed = Unflushed::new(count, MAX_MERGED_RANGE);
    bencher.counter(ItemsCount::new(count)).bench_local(|| {
        blocks(count, stride).for_each(|range| unflushed.add(range, 1));
        unflushed.remove(unflushed.len())
    });
}

#[divan::bench(args = [32, 3200])]
fn record_neighbours(bencher: Bencher, count: usize) {
    record(bencher, count, BLOCK);
}

#[divan::bench(args = [32, 3200])]
fn record_separate_ranges(bencher: Bencher, count: usize) {
    record(bencher, count, 2 * BLOCK);
}

/// On one thread, so without the cache misses that a second core adds.
#[divan::bench(args = [9, 196, ring::SLOT_BYTES])]
fn ring_push_and_take(bencher: Bencher, length: usize) {
    const SLOTS: u32 = 256;
    let words: Vec<_> = (0..ring::words_for(SLOTS))
        .map(|_| AtomicU64::new(0))
        .collect();
    let (mut producer, mut consumer) = (Producer::new(SLOTS), Consumer::new(SLOTS));
    let (message, mut buffer) = (vec![1; length], [0; ring::SLOT_BYTES]);
    bencher.bench_local(|| {
        producer.push(&words, 0, black_box(&message)).unwrap();
        consumer
            .drain(&words, &mut buffer, |_, bytes| _ = black_box(bytes))
            .unwrap()
    });
}
