//! The one source of chance in a run.

use std::ops::RangeInclusive;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    pub fn within(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.u32(..count as u32) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
