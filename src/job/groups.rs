//! fio's reporting groups, pieced together from what each job knows of itself. A group's number is
//! no part of the layout that the engine knows.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use crate::config::options::Side;

const HAS_JOINED: u8 = 1;
const STARTS_GROUP: u8 = 2;
const CLIENT: u8 = 4;
const SERVER: u8 = 8;
/// Of the first job, for all of them.
const IS_TOLD: u8 = 16;

/// A byte for each of fio's jobs, in the order of the job file.
#[derive(Clone, Copy)]
pub struct Groups(pub &'static [AtomicU8]);

impl Groups {
    /// Whether this job is this fio's first to find a client and a server in its group. A job of
    /// another engine may start a group unseen, so nothing beyond one is taken for the same group.
    pub fn join(self, number: usize, starts_group: bool, side: Option<Side>) -> bool {
        let Some(own) = self.0.get(number) else {
            return false;
        };
        let side = match side {
            Some(Side::Client) => CLIENT,
            Some(Side::Server) => SERVER,
            None => 0,
        };
        let start = if starts_group { STARTS_GROUP } else { 0 };
        own.fetch_or(HAS_JOINED | start | side, SeqCst);

        let flags = |job: usize| self.0[job].load(SeqCst);
        let follows = |job: usize| {
            flags(job - 1) & HAS_JOINED != 0
                && flags(job) & (HAS_JOINED | STARTS_GROUP) == HAS_JOINED
        };
        let first = (1..=number).rfind(|&job| !follows(job)).unwrap_or(0);
        let rest = (first + 1..self.0.len()).take_while(|&job| follows(job));
        let all = rest.fold(flags(first), |all, job| all | flags(job));
        all & (CLIENT | SERVER) == CLIENT | SERVER
            && self.0[0].fetch_or(IS_TOLD, SeqCst) & IS_TOLD == 0
    }
}
