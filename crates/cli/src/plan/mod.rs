//! What a sweep measures: studies, each a list of points.

mod draft;
mod file;
mod objective;
mod point;
mod setting;
mod study;
mod values;
mod words;

pub use draft::Draft;
pub use file::{parse, read};
pub use objective::Objective;
pub use point::{FIRST_AXES, Point, SECOND_AXES, THIRD_AXES};
pub use setting::Setting;
pub use study::{DAY_MS, Plan, Study};
pub use words::{
    Against, Baseline, DiskFlush, Method, Pattern, Persist, Process, Show, Wait, Wire,
};

pub fn built_in(quick: bool) -> &'static str {
    if quick {
        include_str!("../../plans/quick.toml")
    } else {
        include_str!("../../plans/full.toml")
    }
}
