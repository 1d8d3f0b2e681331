//! What the engine refuses at once. A device may allow less.

pub use record::limits::{
    MAX_BLOCK, MAX_CONNECTIONS, MAX_DEPTH, MAX_QUEUE_PAIRS, MAX_RATE, MAX_SERVERS,
    MAX_STAGING_SIZE, MAX_TRANSFERS,
};

/// Unsignalled work requests keep their places in the send queue.
pub const MAX_CQ_MOD: u32 = 4096;

/// With `persist=fsync`, this many separate ranges are flushed without waiting for a sync.
pub const MAX_UNSYNCED_RANGES: usize = 4096;

/// No card takes more inline.
pub const MAX_INLINE_SIZE: u32 = 4096;

/// A request gives a range's length in 32 bits.
pub const MAX_MERGED_RANGE: u64 = u32::MAX as u64;

/// Writes share a FLUSH up to this many bytes, since a card may hold it to its longest message.
pub const MAX_MERGED_FLUSH: u64 = 1 << 30;

/// A server knows a lagging I/O by 32 bits of its number.
pub const MAX_REPLICA_LAG: u64 = 64 << 30;

/// A server flushes or copies about so many bytes before it looks for other clients' requests.
pub const FLUSH_PIECE: u64 = 256 << 10;

/// A disk gets a longer I/O in pieces of this size, and a server starts one of each client's at a time.
pub const DISK_PIECE: u64 = 1 << 20;
