//! Which server thread each client has. It is the same on all of a point's servers.

use std::ops::Range;

use super::request::Sweep;
use crate::plan::Point;

#[derive(Clone, Copy)]
pub struct Seating {
    /// Of the first stream, on all hosts.
    clients: usize,
    pub server_threads: usize,
    /// The background stream's clients on each server thread.
    pub background: usize,
}

impl Sweep<'_> {
    pub fn seating(&self, point: &Point) -> Seating {
        let clients = self.connections(point);
        Seating {
            clients,
            server_threads: match point.server_threads {
                0 => clients,
                count => clients.min(count as usize),
            },
            background: point
                .background_stream()
                .map_or(0, |it| it.threads as usize),
        }
    }
}

impl Seating {
    /// That many clients, each with a server thread of its own.
    pub fn apart(clients: usize) -> Self {
        Self {
            clients,
            server_threads: clients,
            background: 0,
        }
    }

    pub fn is_shared(self) -> bool {
        self.slices() > self.server_threads
    }

    /// Every client of either stream has one on each server.
    pub fn slices(self) -> usize {
        self.clients + self.background_clients()
    }

    pub fn background_clients(self) -> usize {
        self.server_threads * self.background
    }

    /// Clients are numbered host by host. No two threads differ by more than one.
    fn clients_of(self, thread: usize) -> Range<usize> {
        let first = |thread| thread * self.clients / self.server_threads;
        first(thread)..first(thread + 1)
    }

    pub fn slices_of(self, thread: usize) -> Range<usize> {
        let Range { start, end } = self.clients_of(thread);
        start + thread * self.background..end + (thread + 1) * self.background
    }

    /// The threads of each job of a server. Clones of a job are all alike.
    pub fn server_jobs(self) -> impl Iterator<Item = Range<usize>> {
        let clones = if self.is_shared() {
            1
        } else {
            self.server_threads
        };
        (0..self.server_threads)
            .step_by(clones)
            .map(move |it| it..it + clones)
    }

    /// The jobs of a host that has these clients, each as its first server thread and its clones.
    pub fn client_jobs(self, own: Range<usize>) -> Vec<(usize, usize)> {
        if !self.is_shared() {
            return vec![(own.start, own.len())];
        }
        let job = |thread| {
            let Range { start, end } = self.clients_of(thread);
            (thread, (start.max(own.start)..end.min(own.end)).len())
        };
        let jobs = (0..self.server_threads).map(job);
        jobs.filter(|&(_, clones)| clones > 0).collect()
    }

    pub fn most_connections(self) -> usize {
        self.slices().div_ceil(self.server_threads)
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn a_thread_may_have_clients_of_two_hosts() {
        let seating = Seating {
            server_threads: 3,
            ..Seating::apart(8)
        };
        assert_eq!(seating.client_jobs(0..4), [(0, 2), (1, 2)]);
        assert_eq!(seating.client_jobs(4..8), [(1, 1), (2, 3)]);
    }

    #[test]
    fn the_threads_take_every_client_and_slice_once_and_evenly() {
        for (clients, server_threads, background) in iproduct!(4..12, 1..=4, 0..3) {
            let seating = Seating {
                clients,
                server_threads,
                background,
            };
            let threads = || 0..server_threads;
            assert!(
                threads()
                    .flat_map(|it| seating.clients_of(it))
                    .eq(0..clients)
            );
            assert!(
                threads()
                    .flat_map(|it| seating.slices_of(it))
                    .eq(0..seating.slices())
            );
            let most = seating.most_connections();
            assert!(threads().all(|it| (most - 1..=most).contains(&seating.slices_of(it).len())));
        }
    }
}
