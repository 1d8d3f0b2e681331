//! The engine's options, for `fio --enghelp` and for `man fiorpma-engine`.

use std::ffi::CStr;

pub use crate::Side;

pub struct Spec {
    pub name: &'static CStr,
    pub only_for: Option<Side>,
    pub help: &'static CStr,
}

const fn spec(name: &'static CStr, only_for: Option<Side>, help: &'static CStr) -> Spec {
    Spec {
        name,
        only_for,
        help,
    }
}

const BOTH: Option<Side> = None;
const CLIENT: Option<Side> = Some(Side::Client);
const SERVER: Option<Side> = Some(Side::Server);

#[rustfmt::skip]
pub const OPTIONS: [Spec; 36] = [
    spec(c"role", BOTH, c"client or server (required); or local, to write this host's own workspace as a baseline"),
    spec(c"transport", BOTH, c"rdma (default), or shm: one host, no RDMA device"),
    spec(c"serverip", BOTH, c"The server's IPv4 or IPv6 address or host name (required for rdma)"),
    spec(c"port", BOTH, c"Clone i of a job uses port + i (default 7204)"),
    spec(c"token", BOTH, c"A word that the two ends must share; any other peer is turned away (default none)"),
    spec(c"rdma_api", BOTH, c"verbs (default) or librpma: the library that drives the card"),
    spec(c"inline_size", BOTH, c"The largest write or message that is posted inline (default 220, if the card grants it)"),
    spec(c"tos", BOTH, c"The type of service, 0 to 255. On RoCE its top six bits are the DSCP, and the client's holds both ways"),
    spec(c"ack_timeout", BOTH, c"How long the card waits before it sends a packet again, such as 4ms (default the system's)"),
    spec(c"comp_vector", BOTH, c"The completion vector that wakes a blocking job (default spread over the card's)"),
    spec(c"relaxed_ordering", BOTH, c"1: register data memory with PCIe relaxed ordering (default 0)"),
    spec(c"busy_wait_polling", BOTH, c"1 (default): spin for completions. 0: block until one comes"),
    spec(c"spin_time", BOTH, c"Microseconds to keep polling before blocking (default 0)"),
    spec(c"wire", BOTH, c"auto (default): the fast protocol if both ends have it; or classic"),
    spec(c"cq_mod", BOTH, c"Ask for a send completion every N work requests (default from the depth)"),
    spec(c"connect_timeout", BOTH, c"How long to wait for the other end (client 30s, server none)"),
    spec(c"io_timeout", BOTH, c"How long the other end may fail to answer (default 10s)"),
    spec(c"announce", BOTH, c"0: print only errors. 1: under fio --server, send routine lines to the fio client too"),
    spec(c"report_file", BOTH, c"Write the run's conditions and counters there as JSON; - for fio's log"),
    spec(c"method", CLIENT, c"Client: gpspm (default), apm, flush (the RDMA FLUSH operation), or copy (by the server's CPU)"),
    spec(c"persist", CLIENT, c"Client: write (default), fsync or never"),
    spec(c"sourceip", CLIENT, c"Client: the local address, and so the card, to connect from"),
    spec(c"shared_port", CLIENT, c"Client: 1 connects all clones to port (default 0)"),
    spec(c"queue_pairs", CLIENT, c"Client: how many queue pairs the job spreads its I/Os over (default 1)"),
    spec(c"append_log", CLIENT, c"Client: 1 makes the workspace a log, whose tail each write persists too (default 0)"),
    spec(c"replicas", CLIENT, c"Client: HOST:PORT,... of further servers that get every write"),
    spec(c"quorum", CLIENT, c"Client: how many servers must have a write before it completes (default all)"),
    spec(c"replica_lag", CLIENT, c"Client: how far a server outside the quorum may fall behind (default 16MiB)"),
    spec(c"arrival_rate", CLIENT, c"Client: I/Os a second that are due, whatever the server does; lat runs from then"),
    spec(c"arrival_process", CLIENT, c"Client: fixed (default), or poisson, seeded by randseed"),
    spec(c"breakdown", CLIENT, c"Client: 1 records how lat divides among client, link, medium and the wait for the server"),
    spec(c"direct_write_to_pmem", SERVER, c"Server: 1 if it is set up so that APM is persistent (default 0)"),
    spec(c"connections", SERVER, c"Server: clients served at once, each in its own slice (default 1)"),
    spec(c"keep_serving", SERVER, c"Server: 1 waits for the next client instead of ending (default 0)"),
    spec(c"staging_size", SERVER, c"Server: the most staging memory for one client of a disk, or of method=copy (default 16MiB)"),
    spec(c"disk_flush", SERVER, c"Server: each write to a disk carries its own sync, a batch shares a flush, or auto (default)"),
];
