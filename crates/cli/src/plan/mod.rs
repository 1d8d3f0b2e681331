//! What a sweep measures: studies, each a list of points.

mod file;
mod point;
mod study;

pub use file::{parse, read};
pub use point::{Against, Method, Pattern, Point, Setting, Show, Wait, Wire};
pub use study::{DAY_MS, Plan, Study};

pub fn built_in(quick: bool) -> &'static str {
    if quick {
        include_str!("../../plans/quick.toml")
    } else {
        include_str!("../../plans/full.toml")
    }
}
