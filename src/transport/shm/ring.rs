//! A single-producer, single-consumer ring of messages, in words that a peer can change at will.
//!
//! Each end keeps its own index to itself, publishes a copy with release, reads the other's with
//! acquire, and masks whatever picks a slot. The loom test compiles this file with its own atomics.

use std::ops::Index;

use super::{
    atomic::{AtomicU64, Ordering, fence},
    prefetch_for_read,
};

/// The longest message.
pub const SLOT_BYTES: usize = 1024;

// The indices and the flag lie 128 bytes apart: CPUs fetch cache lines in pairs.
const PRODUCED: usize = 0;
const CONSUMED: usize = 16;
const ASLEEP: usize = 32;
const FIRST_SLOT: usize = 48;
/// A header word and the message, padded to whole cache lines.
const SLOT_WORDS: usize = (1 + SLOT_BYTES / 8).next_multiple_of(8);

/// The words that a ring of `slots`, a power of two, takes. They start as zeros.
pub const fn words_for(slots: u32) -> usize {
    FIRST_SLOT + slots as usize * SLOT_WORDS
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The consumer has left every slot occupied.
    Full,
    /// The producer published an index or a length that cannot be.
    Corrupt,
}

pub trait Words: Index<usize, Output = AtomicU64> {}

impl<W: Index<usize, Output = AtomicU64>> Words for W {}

/// Where the header of the message with that index lies. Its bytes follow.
fn slot(slots: u64, index: u64) -> usize {
    FIRST_SLOT + (index & (slots - 1)) as usize * SLOT_WORDS
}

pub struct Producer {
    slots: u64,
    produced: u64,
    /// As last read. Credits keep the ring from filling, so this is seldom read again.
    consumed: u64,
}

impl Producer {
    pub fn new(slots: u32) -> Self {
        assert!(slots.is_power_of_two());
        Self {
            slots: slots.into(),
            produced: 0,
            consumed: 0,
        }
    }

    pub fn push(&mut self, words: &impl Words, tag: u32, message: &[u8]) -> Result<(), Broken> {
        assert!(message.len() <= SLOT_BYTES);
        if self.is_full() {
            self.consumed = words[CONSUMED].load(Ordering::Acquire);
            if self.is_full() {
                return Err(Broken::Full);
            }
        }
        let slot = slot(self.slots, self.produced);
        words[slot].store(
            u64::from(tag) << 32 | message.len() as u64,
            Ordering::Relaxed,
        );
        let whole = message.chunks_exact(8);
        let (words_used, rest) = (whole.len(), whole.remainder());
        for (word, bytes) in (slot + 1..).zip(whole) {
            let bytes = bytes.try_into().expect("a chunk is a word");
            words[word].store(u64::from_le_bytes(bytes), Ordering::Relaxed);
        }
        if !rest.is_empty() {
            let last = rest
                .iter()
                .rfold(0, |word, &byte| word << 8 | u64::from(byte));
            words[slot + 1 + words_used].store(last, Ordering::Relaxed);
        }
        self.produced += 1;
        words[PRODUCED].store(self.produced, Ordering::Release);
        Ok(())
    }

    /// After a push: whether the consumer has to be woken. True at most once for each sleep.
    pub fn must_wake(&self, words: &impl Words) -> bool {
        // With the fence in `may_sleep`: either it sees our index, or we see its flag.
        fence(Ordering::SeqCst);
        words[ASLEEP].load(Ordering::Relaxed) != 0 && words[ASLEEP].swap(0, Ordering::Relaxed) != 0
    }

    fn is_full(&self) -> bool {
        self.produced.wrapping_sub(self.consumed) >= self.slots
    }
}

#[derive(Clone, Copy)]
pub struct Consumer {
    slots: u64,
    consumed: u64,
}

impl Consumer {
    pub fn new(slots: u32) -> Self {
        assert!(slots.is_power_of_two());
        Self {
            slots: slots.into(),
            consumed: 0,
        }
    }

    /// Hands over each message that is there, with its tag, and returns how many there were.
    /// A message is copied to `buffer` first, so the peer cannot change it once it is checked.
    pub fn drain(
        &mut self,
        words: &impl Words,
        buffer: &mut [u8; SLOT_BYTES],
        mut on_message: impl FnMut(u32, &[u8]),
    ) -> Result<usize, Broken> {
        // Watching the next slot too lets its cache miss overlap with that of the index.
        prefetch_for_read(&words[slot(self.slots, self.consumed)]);
        let count = words[PRODUCED]
            .load(Ordering::Acquire)
            .wrapping_sub(self.consumed);
        if count > self.slots {
            return Err(Broken::Corrupt);
        }
        for _ in 0..count {
            let slot = slot(self.slots, self.consumed);
            let header = words[slot].load(Ordering::Relaxed);
            let length = header as u32 as usize;
            if length > SLOT_BYTES {
                return Err(Broken::Corrupt);
            }
            let used = slot + 1..slot + 1 + length.div_ceil(8);
            for (bytes, word) in buffer.chunks_exact_mut(8).zip(used) {
                bytes.copy_from_slice(&words[word].load(Ordering::Relaxed).to_le_bytes());
            }
            self.consumed += 1;
            words[CONSUMED].store(self.consumed, Ordering::Release);
            on_message((header >> 32) as u32, &buffer[..length]);
        }
        Ok(count as usize)
    }

    /// Asks to be woken. If true, the next push wakes this end; if false, a message is there.
    pub fn may_sleep(&self, words: &impl Words) -> bool {
        words[ASLEEP].swap(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        !self.has_news(words)
    }

    pub fn has_news(&self, words: &impl Words) -> bool {
        words[PRODUCED].load(Ordering::Relaxed) != self.consumed
    }

    /// Spares the producer a wake-up that is no longer needed.
    pub fn awake(&self, words: &impl Words) {
        words[ASLEEP].swap(0, Ordering::Relaxed);
    }
}

/// Ahead of [`Consumer::has_news`].
pub fn prefetch(words: &impl Words) {
    prefetch_for_read(&words[PRODUCED]);
}
