//! Builds a job's end on its transport. No other file of this module names one.

use fio_abi::Job;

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
        rpma::{RpmaAddress, RpmaLink, RpmaListener},
        shm::{self, ShmLink, ShmListener},
    },
    workspace::Sharing,
};

pub fn end(job: &Job, config: &Config) -> Result<Box<dyn End>> {
    match config.role {
        Role::Client(options) => client(job, config, options),
        Role::Server(options) => server(job, config, options),
    }
}

/// Connects now, because fio needs the workspace's size before it plans any I/O.
fn client(job: &Job, config: &Config, options: ClientConfig) -> Result<Box<dyn End>> {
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
            RpmaLink::connect(host, port, settings.queues(), hello, check_cancel)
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
fn server(job: &Job, config: &Config, options: ServerConfig) -> Result<Box<dyn End>> {
    let workload = workload::prepare_server(job, options.connections)?;
    let port = config.port;
    Ok(match &config.transport {
        TransportKind::Rdma { host } => {
            let address = RpmaAddress::find(host, port, &|| end::check_stop(job))?;
            let endpoint = Endpoint {
                device: address.device().clone(),
                sharing: Sharing::Private,
                listen: Box::new(move |job, memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    RpmaListener::listen(address, &memory, &slices, queues, &|| {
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
