//! Builds a job's end on its transport. No other file of this module names one.

use fio_abi::Job;
use record::{Method, RdmaApi};

use super::{
    client::ClientJob,
    console,
    end::{self, End},
    server::{Endpoint, ServerJob},
    siblings::{self, siblings},
    workload::{self, ClientWorkload},
};
use crate::{
    client::Settings,
    config::{ClientConfig, Config, Role, ServerConfig, TransportKind, options::Side},
    error::{CancelCheck, Error, Result},
    protocol::{Greeting, Hello},
    retry,
    transport::{
        Device, Link,
        rdma::{Backend, Librpma, RdmaAddress, RdmaLink, RdmaListener, Route, Verbs},
        shm::{self, ShmLink, ShmListener},
    },
    workspace::Sharing,
};

pub fn end(job: &Job, config: &Config) -> Result<Box<dyn End>> {
    // The classic engines ran on librpma, so their figures compare best with that.
    let classic = || Librpma::is_installed().then_some(RdmaApi::Librpma);
    let is_rdma = config.transport != TransportKind::Shm;
    match config.rdma.api.or_else(|| is_rdma.then(classic)?) {
        Some(RdmaApi::Librpma) => end_on::<Librpma>(job, config),
        _ => end_on::<Verbs>(job, config),
    }
}

fn end_on<B: Backend>(job: &Job, config: &Config) -> Result<Box<dyn End>> {
    match config.role {
        Role::Client(options) => client::<B>(job, config, options),
        Role::Server(options) => server::<B>(job, config, options),
    }
}

/// Connects now, because fio needs the workspace's size before it plans any I/O.
fn client<B: Backend>(job: &Job, config: &Config, options: ClientConfig) -> Result<Box<dyn End>> {
    let workload = workload::prepare_client(job, options.persist)?;
    let settings = Settings {
        depth: workload.depth,
        method: options.method,
        persist: options.persist,
        cq_mod: config.cq_mod_at(workload.depth),
        polling: config.polling,
        io_timeout: config.io_timeout,
    };
    let hello = |device: &Device| {
        let offer = config.offer(device);
        offer.map_or_else(Vec::new, |features| Hello { features }.encode())
    };
    let (port, sleeps) = (config.port, config.polling.sleeps());
    match &config.transport {
        TransportKind::Rdma { host } => connect(job, config, workload, settings, |check_cancel| {
            let route = Route {
                host,
                port,
                source: config.rdma.source.as_deref(),
                tuning: config.rdma.tuning,
                queues: settings.queues(),
                needs_flush: options.method == Method::Flush,
            };
            RdmaLink::<B>::connect(route, hello, check_cancel)
        }),
        TransportKind::Shm => connect(job, config, workload, settings, |check_cancel| {
            ShmLink::connect(port, &hello(&shm::device()), sleeps, check_cancel)
        }),
    }
}

fn connect<L: Link + 'static>(
    job: &Job,
    config: &Config,
    workload: ClientWorkload,
    settings: Settings,
    attempt: impl FnMut(CancelCheck<'_>) -> Result<(L, Greeting)>,
) -> Result<Box<dyn End>> {
    let since = siblings::now();
    siblings().add_client();
    let check_cancel = || {
        end::check_stop(job)?;
        siblings().check(Side::Server, since)
    };
    let on_delay =
        |cause: &Error| console::note(job, format_args!("waiting for the server: {cause}"));
    let limit = config.connect_timeout;
    let connection = retry::retry(config.port, limit, &check_cancel, on_delay, attempt)?;
    Ok(Box::new(ClientJob::new(
        config, workload, settings, connection,
    )))
}

/// Listens only later, when fio has picked the workspace.
fn server<B: Backend>(job: &Job, config: &Config, options: ServerConfig) -> Result<Box<dyn End>> {
    let workload = workload::prepare_server(job, options.connections)?;
    let port = config.port;
    Ok(match &config.transport {
        TransportKind::Rdma { host } => {
            let address =
                RdmaAddress::<B>::find(host, port, config.rdma.tuning, &|| end::check_stop(job))?;
            let endpoint = Endpoint {
                device: address.device(),
                sharing: Sharing::Private,
                listen: Box::new(move |job, memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    RdmaListener::listen(address, &memory, &slices, queues, &|| {
                        end::check_stop(job)
                    })
                }),
            };
            Box::new(ServerJob::new(config, options, workload, endpoint))
        }
        TransportKind::Shm => {
            let endpoint = Endpoint {
                device: shm::device(),
                sharing: Sharing::Shared,
                listen: Box::new(move |_, memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    ShmListener::listen(port, memory, slices, queues, settings.polling.sleeps())
                }),
            };
            Box::new(ServerJob::new(config, options, workload, endpoint))
        }
    })
}
