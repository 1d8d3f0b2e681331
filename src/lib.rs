//! An fio ioengine that benchmarks persistent memory over RDMA. `docs/architecture.md` is the map.
//!
//! The interface is the five symbols below. The modules are public for this project's own tests,
//! benchmarks and fuzz targets only.

pub mod client;
pub mod config;
pub mod error;
mod job;
pub mod limits;
pub mod polling;
pub mod protocol;
pub mod range;
mod report;
pub mod retry;
pub mod server;
pub mod storage;
pub mod times;
pub mod transport;
pub mod workspace;

use fio_abi::Ops;

#[unsafe(no_mangle)]
static ioengine: Ops = Ops::new(c"fiorpma");
#[unsafe(no_mangle)]
static librpma_gpspm_client: Ops = Ops::new(c"librpma_gpspm_client");
#[unsafe(no_mangle)]
static librpma_gpspm_server: Ops = Ops::new(c"librpma_gpspm_server");
#[unsafe(no_mangle)]
static librpma_apm_client: Ops = Ops::new(c"librpma_apm_client");
#[unsafe(no_mangle)]
static librpma_apm_server: Ops = Ops::new(c"librpma_apm_server");

static ENGINES: [&Ops; 5] = [
    &ioengine,
    &librpma_gpspm_client,
    &librpma_gpspm_server,
    &librpma_apm_client,
    &librpma_apm_server,
];

/// Fills the tables as the library is loaded, before fio reads them.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        fio_abi::load::<job::Fiorpma>(&ENGINES);
    }
    on_load
};
