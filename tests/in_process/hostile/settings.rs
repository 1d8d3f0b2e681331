//! Plain settings for either end, which a test changes where it cares.

use std::time::Duration;

use fiorpma::{
    client::{self, Method, Persist},
    polling::Polling,
    protocol::{Backing, Features, Greeting, Hello, Range, Region},
    server,
};

/// What each client gets of the workspace.
pub const SLICE: u64 = 16 << 10;

/// What an end can offer: the classic wire, lists, and lists and immediates.
pub const OFFERS: [Option<Features>; 3] = [
    None,
    Some(Features::from_bits_retain(1)),
    Some(Features::from_bits_retain(3)),
];

pub const fn range(offset: u64, length: u64) -> Range {
    Range { offset, length }
}

pub fn hello(offer: Option<Features>) -> Vec<u8> {
    offer.map_or(Vec::new(), |features| Hello::offering(features).encode())
}

pub fn server(connections: u16) -> server::Settings {
    server::Settings {
        workspace_size: SLICE * u64::from(connections),
        backing: Backing::default(),
        direct_write_to_pmem: false,
        slots: 4 * connections,
        connections,
        keep_serving: false,
        features: Some(Features::offered(true)),
        token: None,
        mtu: None,
        cq_mod: 4,
        polling: Polling::Spin,
        io_timeout: Duration::from_secs(10),
    }
}

pub fn client(persist: Persist) -> client::Settings {
    client::Settings {
        depth: 8,
        method: Method::Gpspm,
        persist,
        is_log: false,
        cq_mod: 4,
        polling: Polling::Spin,
        io_timeout: Duration::from_secs(10),
    }
}

pub fn greeting(agreed: Option<Features>) -> Greeting {
    Greeting {
        slots: 4,
        direct_write_to_pmem: false,
        region: Region {
            length: SLICE,
            ..Region::default()
        },
        backing: Backing::default(),
        agreed,
        mtu: None,
        proof: None,
    }
}
