//! What a sweep measures: studies, each a list of points.

mod background;
mod draft;
mod file;
mod fio_options;
mod objective;
mod point;
mod setting;
mod study;
mod study_file;
mod values;
mod words;

pub use draft::Draft;
pub use file::{parse, read};
pub use objective::{Inequality, Objective};
pub use point::{FIRST_AXES, Point, SECOND_AXES, THIRD_AXES};
pub use setting::Setting;
pub use study::{DAY_MS, OBJECTIVES, Plan, Study};
pub use values::Rate;
#[cfg(test)]
pub use words::Wire;
pub use words::{Against, Baseline, DiskFlush, Method, Pattern, Persist, Show, Wait};

pub fn built_in(quick: bool) -> &'static str {
    if quick {
        include_str!("../../plans/quick.toml")
    } else {
        include_str!("../../plans/full.toml")
    }
}
