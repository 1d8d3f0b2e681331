//! Many clients for the price of two fio starts, which are slow in the guest.

use crate::{Fio, Job, Lab, Outcome, assert_same_bytes};

/// The outcome of clients that took turns on one server.
pub struct Series {
    pub server: Outcome,
    pub clients: Outcome,
    names: Vec<String>,
}

impl Lab {
    /// Runs the clients one after another against a `keep_serving` server in another fio, which
    /// records its flushes and is interrupted at the end. The clients may fail.
    #[track_caller]
    pub fn series(&self, server: Job, clients: impl IntoIterator<Item = Job>) -> Series {
        self.series_with(Fio::recording_flushes, server, clients)
    }

    /// A `series` in which `prepare` sets up the server's fio.
    #[track_caller]
    pub fn series_with(
        &self,
        prepare: impl FnOnce(Fio) -> Fio,
        server: Job,
        clients: impl IntoIterator<Item = Job>,
    ) -> Series {
        let clients: Vec<_> = clients
            .into_iter()
            .map(|job| job.with("stonewall"))
            .collect();
        let names = clients.iter().map(|job| job.name().into()).collect();
        let mut server = prepare(self.fio([server.with("keep_serving=1")])).start();
        let clients = self.fio(clients).start();
        server.wait_for("listening on");
        let clients = clients.finish();
        Series {
            server: server.interrupt(),
            clients,
            names,
        }
    }
}

impl Series {
    /// Asserts that no client failed, by its own account or the server's.
    #[track_caller]
    pub fn succeeded(mut self) -> Self {
        self.clients = self.clients.succeeded();
        let report = self.server.report("server");
        let failed = report.counter("failed_clients") > 0 || !report.get("job.error").is_null();
        assert!(!failed, "expected no failure from\n{}", self.server);
        self
    }

    /// Asserts, for `traced` clients, that the server flushed just what each wrote, and counted it truly.
    #[track_caller]
    pub fn assert_flushed_what_was_written(&self) {
        let log = self.server.flushes();
        let mut flushed = &log.ranges()[..];
        for name in &self.names {
            let ranges = self.clients.report(name).counter("ranges") as usize;
            let own;
            (own, flushed) = flushed.split_at(ranges.min(flushed.len()));
            assert_same_bytes(name, &self.clients.writes(name), own);
        }
        assert_eq!(flushed, [], "flushes that no client asked for");

        let written = self
            .names
            .iter()
            .map(|name| self.clients.job(name).written());
        let (statistics, report) = (self.server.job("server"), self.server.report("server"));
        assert_eq!(log.bytes(), written.sum::<u64>(), "the clients' bytes");
        assert_eq!(log.bytes(), statistics.written(), "the server's bytes");
        assert_eq!(log.bytes(), report.counter("bytes"), "the report's bytes");
        assert_eq!(
            log.fences,
            statistics.count("write.total_ios"),
            "the server's I/Os"
        );
        assert_eq!(log.fences, report.counter("fences"), "the report's fences");
    }
}
