//! `libfiorpma.so`: the five symbols that fio looks for.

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
        fio_abi::load::<engine::Fiorpma>(&ENGINES);
    }
    on_load
};
