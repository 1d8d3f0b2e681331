//! Plain settings for either end, which a test changes where it cares.

use std::{cell::Cell, time::Duration};

use fiorpma::{
    client::{self, Method, Persist},
    polling::Polling,
    protocol::{Backing, Features, Greeting, Hello, Range, Region, Staging, Strand, Wish},
    server,
};

/// What each client gets of the workspace.
pub const SLICE: u64 = 16 << 10;

/// The most staging memory that a client gets, and its unit.
pub const STAGING: u64 = 2048;
pub const UNIT: u32 = 64;

/// What an end can offer: the classic wire, lists, and lists and immediates.
pub const OFFERS: [Option<Features>; 3] = [
    None,
    Some(Features::from_bits_retain(1)),
    Some(Features::from_bits_retain(3)),
];

/// What a client with `method=copy` offers.
pub const COPY: Features = Features::FAST.union(Features::STAGED).union(Features::COPY);

pub const fn range(offset: u64, length: u64) -> Range {
    Range { offset, length }
}

pub fn hello(offer: Option<Features>) -> Vec<u8> {
    hello_of(offer, None)
}

pub fn hello_of(offer: Option<Features>, strand: Option<Strand>) -> Vec<u8> {
    let wish = Wish {
        depth: u32::MAX,
        largest_block: u32::MAX,
    };
    offer.map_or(Vec::new(), |features| {
        let wish = features.has_staging().then_some(wish);
        Hello {
            wish,
            strand,
            ..Hello::offering(features.with(Features::STRIPED, strand.is_some()))
        }
        .encode()
    })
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
        staging: server::StagingTerms {
            most: STAGING,
            unit: UNIT,
            origin: 0,
            disk: None,
        },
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
        reaped_together: 1,
        trip_clock: None,
        polling: Polling::Spin,
        io_timeout: Duration::from_secs(10),
    }
}

/// One that `is_timed` has a clock on which each reading takes a microsecond.
pub fn durable_client(is_timed: bool) -> client::Settings {
    client::Settings {
        trip_clock: is_timed.then_some(tick),
        ..client(Persist::Write)
    }
}

pub fn tick() -> Duration {
    thread_local!(static NOW: Cell<Duration> = Cell::default());
    NOW.set(NOW.get() + Duration::from_micros(1));
    NOW.get()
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
        staging: None,
    }
}

/// With so many bytes of staging memory.
pub fn staged_greeting(length: u64, is_log: bool) -> Greeting {
    let agreed = (Features::FAST | Features::STAGED).with(Features::LOG, is_log);
    Greeting {
        region: Region {
            length,
            ..Region::default()
        },
        staging: Some(Staging {
            slice_size: SLICE,
            unit: UNIT,
            skew: 0,
            disk: None,
        }),
        ..greeting(Some(agreed))
    }
}
