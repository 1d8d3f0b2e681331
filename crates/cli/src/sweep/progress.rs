//! A progress bar on a terminal, and plain lines anywhere else.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::console::tell;

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    done: u32,
    total: u32,
    /// The length of a run, until there are some to go by.
    guess: Duration,
}

impl Progress {
    pub fn new(total: usize, guess: Duration) -> Self {
        let style = ProgressStyle::with_template("[{bar:14}] {wide_msg}")
            .expect("a valid template")
            .progress_chars("=> ");
        Self {
            bar: ProgressBar::new(total as u64).with_style(style),
            began: Instant::now(),
            done: 0,
            total: total as u32,
            guess,
        }
    }

    /// The bar is drawn only here, between runs, so that it takes no CPU from them.
    pub fn begin(&mut self, what: &str) {
        let each = self
            .began
            .elapsed()
            .checked_div(self.done)
            .unwrap_or(self.guess);
        let left = clock(each * (self.total - self.done));
        let line = format!("{}/{}, {left} left: {what}", self.done + 1, self.total);
        if self.bar.is_hidden() {
            tell(&line);
        }
        self.bar.set_position(self.done.into());
        self.bar.set_message(line);
        self.done += 1;
    }

    pub fn tell(&self, line: &str) {
        self.bar.suspend(|| tell(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn clock(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..100 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}
