//! Which combinations of method, workspace, wire and options can run. The plugin refuses the
//! others, and a sweep lists them as not possible.

use crate::{Backing, Caveat, Method, Persist, RdmaApi, TransportKind, WireChoice};

/// What a client is asked to do.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub method: Method,
    pub persist: Persist,
    pub append_log: bool,
}

/// How it reaches its server.
#[derive(Clone, Copy, Debug)]
pub struct Means {
    pub transport: TransportKind,
    pub wire: WireChoice,
    pub api: Option<RdmaApi>,
    pub relaxed_ordering: bool,
}

/// What a server has.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub backing: Backing,
    pub direct_write_to_pmem: bool,
    pub has_fast_wire: bool,
    pub has_flush: bool,
    pub takes_requests: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    NoCard(Method),
    FlushOnClassicWire,
    FlushThroughLibrpma,
    RelaxedApm,
    RelaxedDirectWrites,
    LogWithout(Persist),
    OrdinaryFile(Method),
    NeverOnFile,
    DirectWritesToFile,
    NoDirectWrites(Method),
    FlushAtClassicServer,
    FlushNotOffered,
    NoRequestSlots,
    ClassicOnFaultyPaging,
}

fn first<const N: usize>(rules: [(bool, Conflict); N]) -> Result<(), Conflict> {
    rules
        .into_iter()
        .try_for_each(|(is_broken, conflict)| if is_broken { Err(conflict) } else { Ok(()) })
}

impl Demand {
    /// Whether its writes give the server's CPU something to do.
    pub fn sends_requests(self) -> bool {
        self.method == Method::Gpspm && self.persist != Persist::Never
    }

    pub fn check_means(self, means: Means) -> Result<(), Conflict> {
        let Self {
            method,
            persist,
            append_log,
        } = self;
        let is_flush = method == Method::Flush;
        first([
            (
                method != Method::Gpspm && means.transport == TransportKind::Shm,
                Conflict::NoCard(method),
            ),
            (
                is_flush && means.wire == WireChoice::Classic,
                Conflict::FlushOnClassicWire,
            ),
            (
                is_flush && means.api == Some(RdmaApi::Librpma),
                Conflict::FlushThroughLibrpma,
            ),
            (
                method == Method::Apm && means.relaxed_ordering,
                Conflict::RelaxedApm,
            ),
            (
                append_log && persist != Persist::Write,
                Conflict::LogWithout(persist),
            ),
        ])
    }

    /// Also refuses a server on which the job's writes would not be what the job calls them.
    pub fn check_supply(self, server: Supply, writes: bool) -> Result<(), Conflict> {
        let Self {
            method, persist, ..
        } = self;
        let (is_flush, is_file) = (method == Method::Flush, server.backing.kind.is_staged());
        let is_undeclared = matches!(
            server
                .backing
                .verdict(method, server.direct_write_to_pmem)
                .caveat,
            Some(Caveat::ApmWithoutDirectWrites | Caveat::FlushWithoutDirectWrites)
        );
        first([
            (
                is_file && (is_flush || writes && method == Method::Apm),
                Conflict::OrdinaryFile(method),
            ),
            (
                is_flush && !server.has_fast_wire,
                Conflict::FlushAtClassicServer,
            ),
            (is_flush && !server.has_flush, Conflict::FlushNotOffered),
            (
                writes && is_file && persist == Persist::Never,
                Conflict::NeverOnFile,
            ),
            (
                writes && is_undeclared && persist != Persist::Never,
                Conflict::NoDirectWrites(method),
            ),
            (
                writes && self.sends_requests() && !server.takes_requests,
                Conflict::NoRequestSlots,
            ),
        ])
    }
}

/// Whether a server may declare `direct_write_to_pmem`. `backing` is `None` until it is known.
pub fn check_direct_writes(
    backing: Option<Backing>,
    relaxed_ordering: bool,
) -> Result<(), Conflict> {
    first([
        (relaxed_ordering, Conflict::RelaxedDirectWrites),
        (
            backing.is_some_and(|it| it.kind.is_staged()),
            Conflict::DirectWritesToFile,
        ),
    ])
}

/// Whether a server can take a client on the classic wire.
pub fn check_classic_client(backing: Backing) -> Result<(), Conflict> {
    first([(backing.needs_whole_pages(), Conflict::ClassicOnFaultyPaging)])
}

impl Conflict {
    /// For whoever wrote the job file: the option, the cause and what to do.
    pub fn refusal(self) -> String {
        match self {
            Self::NoCard(method) => format!(
                "method={method} cannot work with transport=shm, which has no card to flush; use \
                 method=gpspm or transport=rdma"
            ),
            Self::FlushOnClassicWire => {
                "method=flush cannot work: this client has wire=classic, on \
                 which the ends cannot agree on FLUSH; use wire=auto, or another method"
                    .into()
            }
            Self::FlushThroughLibrpma => {
                "method=flush cannot work with rdma_api=librpma, which has \
                 no way to do that; drop the option, or use rdma_api=verbs"
                    .into()
            }
            Self::RelaxedApm | Self::RelaxedDirectWrites => format!(
                "relaxed_ordering=1 cannot work with {}: APM's persistence rests on the order that \
                 it relaxes; drop one of the two",
                if self == Self::RelaxedApm {
                    "method=apm"
                } else {
                    "direct_write_to_pmem=1"
                }
            ),
            Self::LogWithout(persist) => format!(
                "persist={persist} cannot work with append_log=1, where a write completes once a \
                 tail that covers it is persistent; drop the option"
            ),
            Self::OrdinaryFile(method) => format!(
                "method={method} cannot work: the server's workspace is an ordinary file, which \
                 only the server can save to; use method=gpspm"
            ),
            Self::NeverOnFile => {
                "persist=never cannot work: the server's workspace is an ordinary \
                 file, and no write would reach it; use persist=write or persist=fsync, or serve \
                 filename=malloc"
                    .into()
            }
            Self::DirectWritesToFile => "direct_write_to_pmem=1 cannot hold: the workspace is an \
                 ordinary file, which no card writes to, so APM cannot work; drop the option, and \
                 use method=gpspm"
                .into(),
            Self::NoDirectWrites(method) => format!(
                "method={method} would not be persistent: the server has persistent memory but \
                 direct_write_to_pmem=0; set direct_write_to_pmem=1 there if its card's writes \
                 bypass the CPU cache or it has eADR, or use method=gpspm"
            ),
            Self::FlushAtClassicServer => {
                "method=flush cannot work: the server is a classic engine \
                 or has wire=classic, so it cannot agree on FLUSH; start a fiorpma server with \
                 wire=auto, or use another method"
                    .into()
            }
            Self::FlushNotOffered => "method=flush cannot work: the server does not offer FLUSH, \
                 because its card or kernel lacks it for that workspace, or it has \
                 rdma_api=librpma; run `fiorpma doctor` there, or use another method"
                .into(),
            Self::NoRequestSlots => {
                "method=gpspm cannot work: the server has no request slots, so \
                 it is a classic APM server; use method=apm, or start a GPSPM server"
                    .into()
            }
            Self::ClassicOnFaultyPaging => "a classic client cannot work: the server has fsdax on \
                 Soft-RoCE, which misplaces any packet that is not a whole page of 4 KiB; use a \
                 fiorpma client with wire=auto, or serve a device DAX"
                .into(),
        }
    }

    /// For a sweep's page, in the words of the command.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoCard(Method::Apm) => "APM needs an RDMA card to flush, and shm has none",
            Self::NoCard(_) => "FLUSH is an operation of an RDMA card, and shm has none",
            Self::FlushOnClassicWire | Self::FlushAtClassicServer => {
                "the ends cannot agree on FLUSH with wire=classic"
            }
            Self::FlushThroughLibrpma => "FLUSH needs --rdma-api verbs",
            Self::FlushNotOffered => "the target does not offer FLUSH",
            Self::RelaxedApm | Self::RelaxedDirectWrites => {
                "APM rests on the order that --relaxed-ordering gives up"
            }
            Self::LogWithout(_) => "a log takes only writes, and persists each",
            Self::OrdinaryFile(Method::Flush) => "FLUSH cannot make an ordinary file persistent",
            Self::OrdinaryFile(_) | Self::DirectWritesToFile => {
                "APM cannot make an ordinary file persistent"
            }
            Self::NeverOnFile => "without a flush, no write reaches an ordinary file",
            Self::NoDirectWrites(Method::Apm) => {
                "APM is persistent only on a target set up for it (--direct-write-to-pmem)"
            }
            Self::NoDirectWrites(_) => {
                "FLUSH on a card is persistent only on a target set up for it (--direct-write-to-pmem)"
            }
            Self::NoRequestSlots => "the target takes no flush requests",
            Self::ClassicOnFaultyPaging => "fsdax on Soft-RoCE takes no client with wire=classic",
        }
    }
}
