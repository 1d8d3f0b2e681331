//! The engine's limits that a plan must keep too.

/// The classic greeting counts slots in 16 bits.
pub const MAX_DEPTH: u32 = u16::MAX as u32;

/// librpma cuts lengths to 32 bits, and common cards stop here.
pub const MAX_BLOCK: u64 = 1 << 30;

/// The most staging memory of one connection.
pub const MAX_STAGING_SIZE: u64 = MAX_BLOCK;

/// So many I/Os of one client are with a disk, or being copied, at a time.
pub const MAX_TRANSFERS: u16 = 1024;

/// A replica set keeps a bit for each, in 16.
pub const MAX_SERVERS: u32 = 16;

/// The schedule of arrivals counts in nanoseconds.
pub const MAX_RATE: u32 = 1_000_000_000;

/// Of one job to one server.
pub const MAX_QUEUE_PAIRS: u16 = 1024;

/// The clients of one server thread. Their further queue pairs may be as many again.
pub const MAX_CONNECTIONS: u16 = 4096;
