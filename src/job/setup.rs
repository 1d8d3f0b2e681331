//! Builds a job's end on its transport. No other file of this module names one.

use fio_abi::{Engine, Job};
use record::{Method, RdmaApi};

use super::{
    client::ClientJob,
    console,
    end::{self, End},
    fit::ClientPlan,
    server::{Endpoint, ServerJob},
    servers::Servers,
    siblings::{self, Turn, siblings},
    workload,
};
use crate::{
    client::{Lag, Replication, Settings},
    config::{
        ClientConfig, Config, Role, ServerConfig, TransportKind, options::Side, replicas::Address,
    },
    error::{CancelCheck, Error, Result, ensure, failure},
    protocol::{Greeting, Hello, Proof, Token, Wish},
    retry,
    transport::{
        Device, Link,
        rdma::{Backend, Librpma, RdmaAddress, RdmaLink, RdmaListener, Route, Verbs},
        shm::{self, ShmLink, ShmListener},
    },
    workspace::Sharing,
};

pub fn end(job: &Job, config: &mut Config) -> Result<Box<dyn End>> {
    if let Role::Client(client) = &mut config.role {
        workload::honour_sync(job, client);
    }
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
    let workload = workload::prepare_client(job, options)?;
    let replication = Replication {
        servers: config.replicas.servers.len(),
        quorum: config.replicas.quorum,
        lag: Lag::within(config.replicas.lag, workload.smallest_write),
        depth: workload.depth,
        largest_block: workload.largest_block,
    };
    let settings = Settings {
        depth: replication.server_depth(),
        method: options.method,
        persist: options.persist,
        is_log: options.append_log,
        cq_mod: config.cq_mod_at(workload.depth),
        polling: config.polling,
        io_timeout: config.io_timeout,
    };
    let wish = Wish {
        depth: settings.depth,
        largest_block: workload.largest_block as u32,
    };
    let hello = |device: &Device| {
        config
            .hello(device, wish)
            .map_or_else(Vec::new, Hello::encode)
    };
    let plan = ClientPlan {
        options,
        workload,
        settings,
        replication,
    };
    match config.transport {
        TransportKind::Rdma => connect(job, config, plan, |address, check_cancel| {
            let route = Route {
                host: &address.host,
                port: address.port,
                source: config.rdma.source.as_deref(),
                tuning: config.rdma.tuning,
                queues: settings.queues(),
                needs_flush: options.method == Method::Flush,
                wants_atomic_write: options.append_log,
            };
            RdmaLink::<B>::connect(route, hello, check_cancel)
        }),
        TransportKind::Shm => connect(job, config, plan, |address, check_cancel| {
            let sleeps = config.polling.sleeps();
            ShmLink::connect(address.port, &hello(&shm::device()), sleeps, check_cancel)
        }),
    }
}

fn connect<L: Link + 'static>(
    job: &Job,
    config: &Config,
    plan: ClientPlan,
    attempt: impl Fn(&Address, CancelCheck<'_>) -> Result<(L, Greeting)>,
) -> Result<Box<dyn End>> {
    let since = siblings::now();
    siblings().add_client();
    let check_cancel = || {
        end::check_stop(job)?;
        siblings().check(Side::Server, since)
    };
    let on_delay =
        |cause: &Error| console::note(job, format_args!("waiting for the server: {cause}"));
    let _turn = wait_for_turn(config, &check_cancel, on_delay)?;
    let mut connections = Vec::new();
    let outcome = config.replicas.servers.iter().try_for_each(|address| {
        let (limit, attempt) = (config.connect_timeout, |check: CancelCheck<'_>| {
            attempt(address, check)
        });
        retry::retry(address.port, limit, &check_cancel, on_delay, attempt)
            .and_then(|connection| {
                let proof = connection.1.proof;
                connections.push(connection);
                check_proof(config.token, proof).and(check_distinct(&connections))
            })
            .map_err(|cause| config.replicas.blame(address, cause))
    });
    if connections.is_empty() {
        return Err(outcome.expect_err("a job has a server"));
    }
    let mut client = ClientJob::new(Servers::new(config, plan, connections));
    // The servers that were reached get their slices back. The first failure is the one to tell.
    outcome.inspect_err(|_| _ = client.finish(job))?;
    Ok(Box::new(client))
}

/// A server gives out slices in order of arrival, so jobs that share replicas must not overtake each
/// other: a job's slice would differ from one server to the next. Sets are told apart by port alone,
/// since two names may lead to one host.
fn wait_for_turn(
    config: &Config,
    check_cancel: CancelCheck<'_>,
    on_delay: impl FnOnce(&Error),
) -> Result<Option<Turn>> {
    let servers = &config.replicas.servers;
    let lowest_port = servers.iter().map(|address| address.port).min();
    let wait = |port| {
        let attempt = |_: CancelCheck<'_>| siblings().take_turn(port);
        retry::retry(
            port,
            config.connect_timeout,
            check_cancel,
            on_delay,
            attempt,
        )
    };
    lowest_port
        .filter(|_| servers.len() > 1)
        .map(wait)
        .transpose()
}

/// A server that knows of tokens has turned a stranger away by itself.
fn check_proof(token: Option<Token>, proof: Option<Proof>) -> Result<()> {
    ensure!(
        token.is_none_or(|token| proof == Some(token.of_server)),
        EACCES,
        "this client has a token, which the server does not know: it is a classic engine, a \
         fiorpma before 0.2.0, or somebody else's; nothing was written. Check serverip and port, \
         and upgrade the server or drop the token"
    );
    Ok(())
}

/// Two names may lead to one server.
fn check_distinct(connections: &[(impl Link, Greeting)]) -> Result<()> {
    let mut peers = connections
        .iter()
        .rev()
        .filter_map(|(link, _)| link.device().peer);
    match peers
        .next()
        .filter(|&newest| peers.any(|peer| peer == newest))
    {
        None => Ok(()),
        Some(peer) => Err(failure!(
            EINVAL,
            "it is {peer}, and so is named twice among serverip, port and replicas; name each once"
        )),
    }
}

/// Listens only later, when fio has picked the workspace.
fn server<B: Backend>(job: &Job, config: &Config, options: ServerConfig) -> Result<Box<dyn End>> {
    let workload = workload::prepare_server(job, options.connections)?;
    let (host, port) = (&config.address().host, config.address().port);
    Ok(match config.transport {
        TransportKind::Rdma => {
            let address =
                RdmaAddress::<B>::find(host, port, config.rdma.tuning, &|| end::check_stop(job))?;
            let endpoint = Endpoint {
                device: address.device(),
                sharing: Sharing::Private,
                obstacle_to_paging: address.obstacle_to_paging(),
                listen: Box::new(move |job, memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    RdmaListener::listen(address, memory.as_ref(), &slices, queues, &|| {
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
                obstacle_to_paging: None,
                listen: Box::new(move |_, memory, settings| {
                    let (slices, queues) = (settings.slices(), settings.queues());
                    ShmListener::listen(port, memory, slices, queues, settings.polling.sleeps())
                }),
            };
            Box::new(ServerJob::new(config, options, workload, endpoint))
        }
    })
}
