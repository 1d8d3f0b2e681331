//! Shorthands for the draws that a run makes from its one seeded generator.

pub use fastrand::Rng;

pub trait Draw {
    fn one_in(&mut self, odds: u32) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
}

impl Draw for Rng {
    fn one_in(&mut self, odds: u32) -> bool {
        self.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.choice(choices).unwrap()
    }
}
