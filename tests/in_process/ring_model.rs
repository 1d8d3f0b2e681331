//! The `shm` ring under loom, which tries every order that the memory model allows.

use std::sync::Arc;

use loom::thread;

// The engine's own source, with `super::atomic` now the module below.
#[expect(dead_code, reason = "a prefetch has no order to check")]
#[path = "../../src/transport/shm/ring.rs"]
mod ring;

use ring::{Broken, Consumer, Producer};

fn prefetch_for_read(_: &atomic::AtomicU64) {}

mod atomic {
    pub use loom::sync::atomic::{Ordering, fence};

    /// Loom never lets a load see a store that comes after it, so it would miss a slot that is
    /// reused too early. As plain memory, a slot shows any access that the indices do not order.
    pub enum AtomicU64 {
        Control(loom::sync::atomic::AtomicU64),
        Slot(loom::cell::Cell<u64>),
    }

    // SAFETY: loom runs one thread at a time, and panics at accesses to a cell that could race.
    unsafe impl Sync for AtomicU64 {}

    impl AtomicU64 {
        pub fn load(&self, order: Ordering) -> u64 {
            match self {
                Self::Control(word) => word.load(order),
                Self::Slot(word) => word.get(),
            }
        }

        pub fn store(&self, value: u64, order: Ordering) {
            match self {
                Self::Control(word) => word.store(value, order),
                Self::Slot(word) => word.set(value),
            }
        }

        pub fn swap(&self, value: u64, order: Ordering) -> u64 {
            match self {
                Self::Control(word) => word.swap(value, order),
                Self::Slot(word) => word.replace(value),
            }
        }
    }
}

type Words = Arc<Vec<atomic::AtomicU64>>;

fn words(slots: u32) -> Words {
    (0..ring::words_for(slots))
        .map(|index| match index < ring::words_for(0) {
            true => atomic::AtomicU64::Control(Default::default()),
            false => atomic::AtomicU64::Slot(Default::default()),
        })
        .collect::<Vec<_>>()
        .into()
}

/// A whole word and a part of one, and unlike any other message.
fn message(number: u32) -> Vec<u8> {
    vec![number as u8; 8 + number as usize]
}

/// Takes what is there, which must be the next messages, whole.
fn drain(consumer: &mut Consumer, words: &Words, taken: &mut u32) {
    let drained = consumer.drain(&**words, &mut [0; ring::SLOT_BYTES], |tag, bytes| {
        *taken += 1;
        assert_eq!((tag, bytes), (*taken, &message(*taken)[..]));
    });
    drained.unwrap();
}

#[test]
fn messages_arrive_whole_and_in_order() {
    loom::model(|| pass_messages(2, 2));
}

#[test]
fn a_slot_is_not_reused_while_it_is_read() {
    loom::model(|| pass_messages(1, 2));
}

fn pass_messages(slots: u32, count: u32) {
    let words = words(slots);
    let producer = thread::spawn({
        let words = words.clone();
        move || {
            let mut producer = Producer::new(slots);
            let pushed = (1..=count).take_while(|&number| {
                producer.push(&*words, number, &message(number)) != Err(Broken::Full)
            });
            pushed.count() as u32
        }
    });
    let (mut consumer, mut taken) = (Consumer::new(slots), 0);
    drain(&mut consumer, &words, &mut taken);
    drain(&mut consumer, &words, &mut taken);
    let pushed = producer.join().unwrap();
    drain(&mut consumer, &words, &mut taken);
    assert!(taken == pushed && pushed >= slots);
}

#[test]
fn no_wake_up_is_lost() {
    loom::model(|| wake_for_each(1));
}

/// Every order of this one takes a minute, so it tries those with few switches between threads.
#[test]
fn a_later_sleep_is_woken_too() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(|| wake_for_each(2));
}

/// A sleep that nothing ends is a deadlock, which loom reports.
fn wake_for_each(count: u32) {
    let (words, sleeper) = (words(count), thread::current());
    let producer = thread::spawn({
        let words = words.clone();
        move || {
            let mut producer = Producer::new(count);
            for number in 1..=count {
                producer.push(&*words, number, &message(number)).unwrap();
                if producer.must_wake(&*words) {
                    // Like an eventfd, this is remembered until the next sleep.
                    sleeper.unpark();
                }
            }
        }
    });
    let (mut consumer, mut taken) = (Consumer::new(count), 0);
    while taken < count {
        if consumer.may_sleep(&*words) {
            thread::park();
        }
        consumer.awake(&*words);
        drain(&mut consumer, &words, &mut taken);
    }
    producer.join().unwrap();
}
