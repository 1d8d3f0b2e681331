//! What one test has to itself: a scratch folder, some ports and, if it asks, the machine.

use crate::{Fio, Job, guest, library, wait_until};
use std::{
    any::Any,
    env, fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::PathBuf,
    process::Command,
    sync::{
        Mutex, PoisonError, RwLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};
use tempfile::TempDir;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const ENDLESS: &str = "time_based runtime=1h";
pub const POLLING_MODES: [&str; 2] = ["busy_wait_polling=1", "busy_wait_polling=0"];

/// Gives each of `POLLING_MODES` its own case, so that two runs cover two settings.
pub fn by_mode<T>(mode: &str, polling: T, blocking: T) -> T {
    if mode == POLLING_MODES[0] {
        polling
    } else {
        blocking
    }
}

const FIRST_PORT: u16 = 18000;
const PORT_BLOCKS: u16 = 29;
const PORTS_PER_BLOCK: u16 = 100;

static MACHINE: RwLock<()> = RwLock::new(());

/// One test's share of the machine.
pub struct Lab {
    scratch: TempDir,
    first_port: u16,
    ports_used: Mutex<u16>,
    runs: AtomicU32,
    _ports: UnixDatagram,
    _turn: Box<dyn Any + Sync>,
}

impl Lab {
    /// For a test that may run beside others, as most can: fio sleeps for most of a short run.
    pub fn new() -> Self {
        Self::holding(MACHINE.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// For a test that depends on time, spins for long, needs much memory or changes the guest.
    /// No other `Lab` of this process exists while this one does.
    pub fn alone() -> Self {
        Self::holding(MACHINE.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn holding(turn: impl Any + Sync) -> Self {
        let (first_port, ports) = wait_until("a free block of ports", claim_ports);
        Self {
            scratch: TempDir::with_prefix("fiorpma-test-").unwrap(),
            first_port,
            ports_used: Mutex::new(0),
            runs: AtomicU32::new(0),
            _ports: ports,
            _turn: Box::new(turn),
        }
    }

    /// `rdma` in the guest, `shm` on the host.
    pub fn transport(&self) -> &'static str {
        if guest::inside() { "rdma" } else { "shm" }
    }

    /// Runs `test` with each of `POLLING_MODES`, side by side: only one pair spins, and fio
    /// spends most of a short run asleep between jobs.
    pub fn in_both_modes(&self, test: impl Fn(&str) + Sync) {
        let [polling, blocking] = POLLING_MODES;
        thread::scope(|scope| {
            scope.spawn(|| test(blocking));
            test(polling);
        });
    }

    /// A port that no other test is using.
    pub fn port(&self) -> u16 {
        self.ports(1)
    }

    /// The first of `count` consecutive ports. A test that takes over 100 gets its first ones again.
    pub fn ports(&self, count: u16) -> u16 {
        assert!(count <= PORTS_PER_BLOCK);
        let mut used = self.ports_used.lock().unwrap();
        let start = if *used + count <= PORTS_PER_BLOCK {
            *used
        } else {
            0
        };
        *used = start + count;
        self.first_port + start
    }

    /// A path in the scratch folder, which goes when the test ends.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A new file in the scratch folder.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// A job named `server`, with 1 MiB of DRAM and a report.
    pub fn server(&self, port: u16) -> Job {
        self.job("server", port).with("size=1m")
    }

    /// A job named `client`, which writes 128 KiB in order, 4 KiB at a time, and has a report.
    pub fn client(&self, port: u16) -> Job {
        self.job("client", port).with("rw=write size=128k")
    }

    /// A server and a client on a fresh port.
    pub fn pair(&self) -> (Job, Job) {
        let port = self.port();
        (self.server(port), self.client(port))
    }

    /// One fio with these jobs in its job file, and JSON output.
    pub fn fio(&self, jobs: impl IntoIterator<Item = Job>) -> Fio {
        let job_file: String = jobs.into_iter().map(|job| job.to_string()).collect();
        self.bare_fio().job_file(job_file)
    }

    /// One fio with JSON output and no jobs yet.
    pub fn bare_fio(&self) -> Fio {
        self.program("fio").arg("--output-format=json")
    }

    /// Any program, run as fio is: in a folder of its own, watched, and killed on drop.
    pub fn program(&self, program: impl Into<PathBuf>) -> Fio {
        let folder = self.path(&format!(
            "run-{}",
            self.runs.fetch_add(1, Ordering::Relaxed)
        ));
        fs::create_dir(&folder).unwrap();
        Fio::new(program.into(), folder)
    }

    /// Runs a bash script in the scratch folder. It must succeed; its stdout comes back.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]);
        crate::output_of(bash.current_dir(self.scratch.path()))
    }

    fn job(&self, role: &str, port: u16) -> Job {
        let job = Job::new(role)
            .set("ioengine", format!("external:{}", library().display()))
            .set("role", role)
            .set("transport", self.transport())
            .set("port", port)
            .set("report_file", "{name}.json");
        match (guest::inside(), env::var("LAB_RDMA_API")) {
            (true, Ok(api)) => job.set("serverip", guest::ADDRESS).set("rdma_api", api),
            (true, Err(_)) => job.set("serverip", guest::ADDRESS),
            (false, _) => job,
        }
    }
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

/// `shm` ports are machine-wide, so test processes share them out by binding a name for each block.
fn claim_ports() -> Option<(u16, UnixDatagram)> {
    (0..PORT_BLOCKS).find_map(|block| {
        let first = FIRST_PORT + block * PORTS_PER_BLOCK;
        let name = SocketAddr::from_abstract_name(format!("fiorpma-test-ports/{first}")).unwrap();
        Some((first, UnixDatagram::bind_addr(&name).ok()?))
    })
}
