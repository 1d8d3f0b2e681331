//! Builds a job's end on its transport. No other file of this module names one.

use std::hash::{BuildHasher, RandomState};

use fio_abi::{Engine, Job};
use record::{Method, RdmaApi};

use super::{
    client::ClientJob,
    console, descriptors,
    end::{self, End},
    fit::ClientPlan,
    server::{Endpoint, ServerJob},
    servers::{Connections, Servers},
    siblings::{self, Turn, siblings},
    workload,
};
use crate::{
    client::{Lag, Replication, Settings, Striped},
    config::{
        ClientConfig, Config, Role, ServerConfig, TransportKind, options::Side, replicas::Address,
    },
    error::{CancelCheck, Error, Result, ensure, failure},
    protocol::{Greeting, Hello, Proof, Strand, Token, Wish},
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
    let count = options.queue_pairs;
    let all = u64::from(count) * replication.servers as u64;
    if count > 1 {
        descriptors::make_room(config, all, format_args!("queue_pairs={count}"))?;
    }
    let settings = Settings {
        depth: Striped::member_depth(replication.server_depth(), count),
        reaped_together: workload.reaped_together,
        method: options.method,
        persist: options.persist,
        is_log: options.append_log,
        cq_mod: config.cq_mod_at(workload.depth.div_ceil(count.into())),
        polling: config.polling,
        io_timeout: config.io_timeout,
        trip_clock: options.breakdown.then_some(fio_abi::now),
    };
    let wish = Wish {
        depth: settings.depth,
        largest_block: workload.largest_block as u32,
    };
    let client = RandomState::new().hash_one((std::process::id(), siblings::now()));
    let hello = |device: &Device, index| {
        let strand = (count > 1).then_some(Strand {
            client,
            index,
            count,
        });
        (config.hello(device, wish, strand)).map_or_else(Vec::new, Hello::encode)
    };
    let plan = ClientPlan {
        options,
        workload,
        settings,
        replication,
    };
    match config.transport {
        TransportKind::Rdma => connect(job, config, plan, |address, earlier, check_cancel| {
            let route = Route {
                host: &address.host,
                port: address.port,
                source: config.rdma.source.as_deref(),
                tuning: config.rdma.tuning,
                queues: settings.queues(),
                needs_flush: options.method == Method::Flush,
                wants_atomic_write: options.append_log,
            };
            let hello = |device: &Device| hello(device, earlier.len() as u16);
            RdmaLink::<B>::connect(route, earlier.first().map(|it| &it.0), hello, check_cancel)
        }),
        TransportKind::Shm => connect(job, config, plan, |address, earlier, check_cancel| {
            let sleeps = config.polling.sleeps();
            ShmLink::connect(
                address.port,
                &hello(&shm::device(), earlier.len() as u16),
                sleeps,
                check_cancel,
            )
        }),
    }
}

/// `attempt` gets the queue pairs that the job has to that server so far.
fn connect<L: Link + 'static>(
    job: &Job,
    config: &Config,
    plan: ClientPlan,
    attempt: impl Fn(&Address, &[(L, Greeting)], CancelCheck<'_>) -> Result<(L, Greeting)>,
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
    let (mut connections, count) = (Vec::<Connections<L>>::new(), plan.options.queue_pairs);
    let mut reach = |address: &Address| {
        let add = |earlier: &[(L, Greeting)]| {
            let attempt = |check: CancelCheck<'_>| attempt(address, earlier, check);
            retry::retry(
                address.port,
                config.connect_timeout,
                &check_cancel,
                on_delay,
                attempt,
            )
        };
        let (link, greeting) = add(&[])?;
        connections.push(vec![(link, greeting)]);
        check_proof(config.token, greeting.proof)?;
        check_distinct(&connections)?;
        let own = connections.last_mut().expect("it was added");
        add_queue_pairs(own, count, add)
    };
    let outcome = (config.replicas.servers.iter()).try_for_each(|address| {
        reach(address).map_err(|cause| config.replicas.blame(address, cause))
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

/// Brings a server's one queue pair up to `count`. Those that were made stay, even after a failure.
fn add_queue_pairs<L>(
    own: &mut Connections<L>,
    count: u16,
    add: impl Fn(&[(L, Greeting)]) -> Result<(L, Greeting)>,
) -> Result<()> {
    let first = own[0].1;
    ensure!(
        count == 1 || first.features().is_striped(),
        EOPNOTSUPP,
        "queue_pairs cannot work: the server is a classic engine or a fiorpma before 0.2.0, or has \
         wire=classic; start a newer server with wire=auto, or drop the option"
    );
    for number in 2..=count {
        let next =
            add(own).map_err(|it| it.within(format_args!("queue pair {number} of {count}")))?;
        let is_alike = next.1.is_like(&first);
        own.push(next);
        ensure!(
            is_alike,
            Kind::Protocol,
            "queue pair {number} has got other terms than the first; check that serverip and port \
             lead to one fiorpma server"
        );
    }
    Ok(())
}

/// Two names may lead to one server.
fn check_distinct(connections: &[Connections<impl Link>]) -> Result<()> {
    let mut peers = connections
        .iter()
        .rev()
        .filter_map(|own| own[0].0.device().peer);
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
    // Any client may bring further queue pairs.
    let count = options.connections;
    descriptors::make_room(config, count.into(), format_args!("connections={count}"))?;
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
                    ShmListener::listen(port, memory, settings.slices(), settings.polling.sleeps())
                }),
            };
            Box::new(ServerJob::new(config, options, workload, endpoint))
        }
    })
}
