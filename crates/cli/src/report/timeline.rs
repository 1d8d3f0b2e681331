//! A run's rate and worst latency in each window, from fio's logs as docs/results-format.md
//! describes them.

use std::iter::zip;

use itertools::Itertools;

use crate::{
    fio::logs::{Entry, window_ms},
    results::logs::ThreadLogs,
};

/// Of all threads together, each from the end of its own ramp.
pub struct Timeline {
    pub window_ms: u64,
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// `None` after fio's last sample of some thread.
    pub iops: Option<f64>,
    pub worst_us: Option<f64>,
    /// Nothing completed in it.
    pub is_empty: bool,
}

impl Timeline {
    pub fn new(threads: &[ThreadLogs], runtime_ms: u64) -> Self {
        let window_ms = window_ms(runtime_ms);
        let empty = Window {
            iops: Some(0.0),
            worst_us: None,
            is_empty: true,
        };
        let windows = vec![empty; (runtime_ms / window_ms).max(1) as usize];
        let mut timeline = Self { window_ms, windows };
        for (thread, is_read) in threads.iter().cartesian_product([true, false]) {
            let [iops, lat] = [&thread.iops, &thread.lat].map(|log| {
                let own = log.iter().filter(|it| it.is_read == is_read).copied();
                own.sorted_by_key(|it| it.millis).collect_vec()
            });
            if !lat.is_empty() {
                let is_busy = timeline.add_latencies(&lat);
                timeline.add_rates(&iops, &lat, &is_busy);
            }
        }
        timeline
    }

    fn window_at(&self, millis: u64) -> usize {
        (millis / self.window_ms) as usize
    }

    /// Returns the windows in which an I/O completed: the first, and those that have an entry.
    fn add_latencies(&mut self, lat: &[Entry]) -> Vec<bool> {
        let (mut is_busy, mut before) = (vec![false; self.windows.len()], 0);
        is_busy[0] = true;
        for entry in lat {
            let now = self.window_at(entry.millis);
            if let Some(is_busy) = is_busy.get_mut(now) {
                *is_busy = true;
            }
            // An entry closes the window before it. After a gap, its own I/O is the one that waited.
            let own = if now == before + 1 { before } else { now };
            let worst = &mut self.windows[own.min(is_busy.len() - 1)].worst_us;
            *worst = Some(worst.unwrap_or(0.0).max(entry.value / 1e3));
            before = now;
        }
        zip(&mut self.windows, &is_busy).for_each(|(window, is_busy)| window.is_empty &= !is_busy);
        is_busy
    }

    /// fio's samples come late on a busy host, so each is spread over the windows that it covers.
    fn add_rates(&mut self, iops: &[Entry], lat: &[Entry], is_busy: &[bool]) {
        let length = self.window_ms;
        let overlap = |window: usize, from: u64, to: u64| {
            let start = window as u64 * length;
            to.min(start + length).saturating_sub(from.max(start)) as f64
        };
        let (mut ios, mut sampled) = (vec![0.0; is_busy.len()], 0);
        for &Entry { millis, value, .. } in iops {
            // A sample of nothing leaves no entry, so the one after a gap covers only its own window.
            let next = lat.get(lat.partition_point(|it| it.millis <= sampled));
            let resumed = next.map(|it| self.window_at(it.millis));
            let from = match resumed.filter(|&it| it > self.window_at(sampled) + 1) {
                Some(it) => (it as u64 * length)
                    .min(millis.saturating_sub(length))
                    .max(sampled),
                None => sampled,
            };
            let busy_time = |window: usize| match is_busy.get(window) {
                Some(false) => 0.0,
                _ => overlap(window, from, millis),
            };
            let overtime = millis.saturating_sub(from.max(is_busy.len() as u64 * length));
            let total = (0..is_busy.len()).map(busy_time).sum::<f64>() + overtime as f64;
            for (window, ios) in ios.iter_mut().enumerate().filter(|_| total > 0.0) {
                *ios += value * (millis - from) as f64 / 1e3 * busy_time(window) / total;
            }
            sampled = millis;
        }
        for (index, window) in self.windows.iter_mut().enumerate() {
            let covered = overlap(index, 0, sampled);
            let own = match is_busy[index] {
                true => (2.0 * covered >= length as f64).then(|| 1e3 * ios[index] / covered),
                false => Some(0.0),
            };
            window.iops = window.iops.zip(own).map(|(others, own)| others + own);
        }
    }

    /// The longest stretch of windows in which nothing completed.
    pub fn longest_gap_ms(&self) -> u64 {
        let gaps = self.windows.split(|it| !it.is_empty).map(<[_]>::len);
        gaps.max().unwrap_or(0) as u64 * self.window_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread's writes, as milliseconds with I/Os a second and with microseconds.
    fn thread(iops: &[(u64, u64)], lat: &[(u64, u64)]) -> ThreadLogs {
        let log = |entries: &[(u64, u64)], unit: u64| {
            let line =
                |&(millis, value): &(u64, u64)| format!("{millis}, {}, 1, 0, 0", value * unit);
            Entry::parse_all(&entries.iter().map(line).join("\n")).unwrap()
        };
        ThreadLogs {
            iops: log(iops, 1),
            lat: log(lat, 1000),
        }
    }

    /// Of a run of 60 ms: the rates, the worst latencies, and the longest gap.
    fn drawn(threads: &[ThreadLogs]) -> (String, String, u64) {
        let timeline = Timeline::new(threads, 60);
        let row = |value: fn(&Window) -> Option<f64>| {
            let values = timeline.windows.iter().map(value);
            values
                .map(|it| it.map_or("-".into(), |it| format!("{it:.0}")))
                .join(" ")
        };
        (
            row(|it| it.iops),
            row(|it| it.worst_us),
            timeline.longest_gap_ms(),
        )
    }

    const STALLED: [(u64, u64); 4] = [(10, 5), (42, 27_000), (50, 6), (60, 7)];

    #[test]
    fn a_stall_is_a_gap_that_ends_in_its_latency() {
        let iops = [(10, 1000), (20, 500), (50, 800), (60, 1000)];
        assert_eq!(
            drawn(&[thread(&iops, &STALLED)]),
            ("1000 500 0 0 800 1000".into(), "5 - - - 27000 7".into(), 20)
        );
    }

    #[test]
    fn a_late_sample_neither_makes_a_stall_nor_hides_one() {
        let steady = [10, 20, 30, 40, 50, 60].map(|it| (it, 5));
        let (rates, _, gap) = drawn(&[thread(&[(10, 900), (50, 1000)], &steady)]);
        assert_eq!((&*rates, gap), ("900 1000 1000 1000 1000 -", 0));
        let (rates, _, gap) = drawn(&[thread(&[(60, 600)], &STALLED)]);
        assert_eq!((&*rates, gap), ("900 900 0 0 900 900", 20));
    }

    #[test]
    fn threads_add_their_rates_and_keep_the_worst_latency() {
        let steady = [10, 20, 30, 40, 50, 60].map(|it| (it, 100));
        let threads = [thread(&steady, &steady), thread(&[(60, 600)], &STALLED)];
        assert_eq!(
            drawn(&threads),
            (
                "1000 1000 100 100 1000 1000".into(),
                "100 100 100 100 27000 100".into(),
                0
            )
        );
    }

    #[test]
    fn a_stall_that_outlasts_the_run_is_in_its_last_window() {
        assert_eq!(
            drawn(&[thread(
                &[(10, 1000), (20, 100)],
                &[(10, 5), (u64::MAX, 90_000)]
            )]),
            ("1000 100 0 0 0 0".into(), "5 - - - - 90000".into(), 40)
        );
    }
}
