//! Builds a job's engine on its transport. No other file of this module names one.
#![forbid(unsafe_code)]

use super::{
    client_engine::ClientEngine,
    engine::Engine,
    job::Job,
    server_engine::{Endpoint, ServerEngine},
    siblings,
    workload::{self, ClientWorkload},
};
use crate::{
    client::Settings,
    config::{Carrier, ClientConfig, Config, Role, ServerConfig},
    error::{Error, Result},
    options::Side,
    patience::{self, GoOn},
    protocol::{Greeting, Hello},
    transport::{
        Device, Link,
        rpma::{RpmaAddress, RpmaLink, RpmaListener},
        shm::{self, ShmLink, ShmListener},
    },
    workspace::Sharing,
};

pub fn engine(job: Job, config: &Config) -> Result<Box<dyn Engine>> {
    match config.role {
        Role::Client(options) => client(job, config, options),
        Role::Server(options) => server(job, config, options),
    }
}

/// Connects now, because fio needs the workspace's size before it plans any I/O.
fn client(job: Job, config: &Config, options: ClientConfig) -> Result<Box<dyn Engine>> {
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
    match &config.carrier {
        Carrier::Rdma { host } => connect(job, config, workload, settings, |go_on| {
            RpmaLink::connect(host, port, settings.queues(), hello, go_on)
        }),
        Carrier::Shm => connect(job, config, workload, settings, |go_on| {
            ShmLink::connect(port, &hello(&shm::device()), sleeps, go_on)
        }),
    }
}

fn connect<L: Link + 'static>(
    job: Job,
    config: &Config,
    workload: ClientWorkload,
    settings: Settings,
    attempt: impl FnMut(GoOn<'_>) -> Result<(L, Greeting)>,
) -> Result<Box<dyn Engine>> {
    let since = siblings::now();
    job.host.siblings.add_client();
    let go_on = || {
        job.go_on()?;
        job.host.siblings.check(Side::Server, since)
    };
    let on_delay = |cause: &Error| job.note(format_args!("waiting for the server: {cause}"));
    let limit = config.connect_timeout;
    let (link, greeting) = patience::retry(config.port, limit, &go_on, on_delay, attempt)?;
    let engine = ClientEngine::new(config, workload, settings, link, greeting);
    Ok(Box::new(engine))
}

/// Listens only later, when fio has picked the workspace.
fn server(job: Job, config: &Config, options: ServerConfig) -> Result<Box<dyn Engine>> {
    let workload = workload::prepare_server(job, options.connections)?;
    let port = config.port;
    Ok(match &config.carrier {
        Carrier::Rdma { host } => {
            let address = RpmaAddress::find(host, port, &|| job.go_on())?;
            let endpoint = Endpoint {
                device: address.device().clone(),
                sharing: Sharing::Private,
                listen: Box::new(move |memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    RpmaListener::listen(address, &memory, &slices, queues, &|| job.go_on())
                }),
            };
            Box::new(ServerEngine::new(config, options, workload, endpoint))
        }
        Carrier::Shm => {
            let endpoint = Endpoint {
                device: shm::device(),
                sharing: Sharing::Shared,
                listen: Box::new(move |memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    ShmListener::listen(port, memory, slices, queues, settings.polling.sleeps())
                }),
            };
            Box::new(ServerEngine::new(config, options, workload, endpoint))
        }
    })
}
