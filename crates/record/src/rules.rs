//! Which combinations of method, workspace, wire and options can run. The plugin refuses the
//! others, and a sweep lists them as not possible.

use crate::{Backing, Caveat, LinkKind, Method, Persist, RdmaApi, TransportKind, WireChoice};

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
    pub queue_pairs: u16,
}

/// What a server has.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub backing: Backing,
    pub direct_write_to_pmem: bool,
    pub has_fast_wire: bool,
    pub has_flush: bool,
    pub takes_requests: bool,
    /// Whether it serves this client on the staged path.
    pub stages: bool,
}

/// What a server knows of a client that asks to connect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub has_fast_wire: bool,
    /// It can take the staged path.
    pub can_stage: bool,
    /// It takes no other.
    pub copies: bool,
}

impl Caller {
    pub fn of(method: Method, wire: WireChoice) -> Self {
        let has_fast_wire = wire == WireChoice::Auto;
        Self {
            has_fast_wire,
            can_stage: has_fast_wire && !method.flushes_by_card(),
            copies: has_fast_wire && method == Method::Copy,
        }
    }

    pub fn is_staged_on(self, backing: Backing) -> bool {
        self.can_stage && (self.copies || backing.kind.is_disk())
    }

    /// Whether a server of that workspace can take it.
    pub fn check(self, backing: Backing) -> Result<(), Conflict> {
        let is_staged = self.is_staged_on(backing);
        first([
            (backing.kind.is_disk() && !is_staged, Conflict::DiskUnstaged),
            (backing.copy_only && !is_staged, Conflict::CopyOnly),
            (
                backing.needs_whole_pages() && !self.has_fast_wire,
                Conflict::ClassicOnFaultyPaging,
            ),
        ])
    }
}

impl Method {
    /// Whether it needs no help from the server's CPU.
    pub fn flushes_by_card(self) -> bool {
        matches!(self, Self::Apm | Self::Flush)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    NoCard(Method),
    FlushOnClassicWire,
    FlushThroughLibrpma,
    RelaxedApm,
    RelaxedDirectWrites,
    LogWithout(Persist),
    StripedLog,
    StripedOnClassicWire,
    StripedOnIwarp(Persist),
    UntimedAnswers,
    Disk(Method),
    NeverOnUnstagedFile,
    DirectWritesToDisk,
    DiskUnstaged,
    CopyOnly,
    CopyOnClassicWire,
    CopyNotOffered,
    ClassicServerCannotStage,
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
    pub fn sends_requests(self, is_staged: bool) -> bool {
        is_staged || self.method == Method::Gpspm && self.persist != Persist::Never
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
                method.flushes_by_card() && means.transport == TransportKind::Shm,
                Conflict::NoCard(method),
            ),
            (
                is_flush && means.wire == WireChoice::Classic,
                Conflict::FlushOnClassicWire,
            ),
            (
                method == Method::Copy && means.wire == WireChoice::Classic,
                Conflict::CopyOnClassicWire,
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
            (append_log && means.queue_pairs > 1, Conflict::StripedLog),
            (
                means.queue_pairs > 1 && means.wire == WireChoice::Classic,
                Conflict::StripedOnClassicWire,
            ),
        ])
    }

    /// Whether its writes can go over several queue pairs of that link.
    pub fn check_striping(self, link: &LinkKind, is_staged: bool) -> Result<(), Conflict> {
        let may_overtake = *link == LinkKind::Iwarp && !is_staged && self.persist != Persist::Write;
        first([(may_overtake, Conflict::StripedOnIwarp(self.persist))])
    }

    /// Whether `breakdown=1` can work. `tells_times` is whether the server's answers have the medium's.
    pub fn check_breakdown(
        self,
        writes: bool,
        is_staged: bool,
        tells_times: bool,
    ) -> Result<(), Conflict> {
        let is_answered = (writes || is_staged) && self.sends_requests(is_staged);
        first([(is_answered && !tells_times, Conflict::UntimedAnswers)])
    }

    /// Also refuses a server on which the job's writes would not be what the job calls them.
    pub fn check_supply(self, server: Supply, writes: bool) -> Result<(), Conflict> {
        let Self {
            method, persist, ..
        } = self;
        let (is_flush, is_disk) = (method == Method::Flush, server.backing.kind.is_disk());
        let is_undeclared = matches!(
            server
                .backing
                .verdict(method, server.direct_write_to_pmem)
                .caveat,
            Some(Caveat::ApmWithoutDirectWrites | Caveat::FlushWithoutDirectWrites)
        );
        first([
            (
                is_disk && (is_flush || writes && method == Method::Apm),
                Conflict::Disk(method),
            ),
            (
                method == Method::Copy && !server.stages,
                Conflict::CopyNotOffered,
            ),
            (
                is_flush && !server.has_fast_wire,
                Conflict::FlushAtClassicServer,
            ),
            (is_flush && !server.has_flush, Conflict::FlushNotOffered),
            (
                writes && is_disk && !server.stages && persist == Persist::Never,
                Conflict::NeverOnUnstagedFile,
            ),
            (
                writes && is_undeclared && persist != Persist::Never,
                Conflict::NoDirectWrites(method),
            ),
            (
                (server.stages || writes && self.sends_requests(false)) && !server.takes_requests,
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
            backing.is_some_and(|it| it.kind.is_disk()),
            Conflict::DirectWritesToDisk,
        ),
    ])
}

/// Whether a server on that wire could take any client.
pub fn check_server_wire(backing: Backing, wire: WireChoice) -> Result<(), Conflict> {
    let needs_staging = backing.kind.is_disk() || backing.copy_only;
    first([(
        needs_staging && wire == WireChoice::Classic,
        Conflict::ClassicServerCannotStage,
    )])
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
            Self::StripedLog => {
                "queue_pairs cannot work with append_log=1: order holds only within \
                 a queue pair, so a tail could pass its data; drop one of the two"
                    .into()
            }
            Self::StripedOnClassicWire => {
                "queue_pairs cannot work: this client has wire=classic, on \
                 which a server cannot tell that they belong together; use wire=auto"
                    .into()
            }
            Self::StripedOnIwarp(persist) => format!(
                "queue_pairs cannot work with persist={persist} on iWARP, which completes a write \
                 once it is sent, so a later I/O on another queue pair could pass it; use \
                 persist=write or method=copy"
            ),
            Self::UntimedAnswers => "breakdown=1 cannot work: the server would not say how long its \
                 medium takes, since one end has wire=classic, or the server is a classic engine or \
                 a fiorpma before 0.2.0; use wire=auto and a newer server, or drop the option"
                .into(),
            Self::Disk(method) => format!(
                "method={method} cannot work: the server's workspace is a disk, which only the \
                 server can write to; use method=gpspm"
            ),
            Self::NeverOnUnstagedFile => "persist=never cannot work: the server is a fiorpma \
                 before 0.2.0, where no such write would reach its file; upgrade it, or use \
                 persist=write or persist=fsync"
                .into(),
            Self::DirectWritesToDisk => "direct_write_to_pmem=1 cannot hold: the workspace is a \
                 disk, which no card writes to, so APM cannot work; drop the option, and use \
                 method=gpspm"
                .into(),
            Self::DiskUnstaged => "the server's workspace is a disk (a block device or an \
                 ordinary file), where method=apm, method=flush, the classic wire and a fiorpma \
                 before 0.2.0 cannot work; use a client of 0.2.0 or later with wire=auto and \
                 method=gpspm"
                .into(),
            Self::CopyOnly => "the server has fsdax, which its card cannot use for lack of \
                 on-demand paging, so only method=copy can work; give the client method=copy, or \
                 serve a device DAX (`ndctl create-namespace --mode=devdax`)"
                .into(),
            Self::CopyOnClassicWire => "method=copy cannot work: this client has wire=classic, \
                 which has no staging memory; use wire=auto, or another method"
                .into(),
            Self::CopyNotOffered => "method=copy cannot work: the server is a classic engine or a \
                 fiorpma before 0.2.0, or has wire=classic; start a newer server with wire=auto, \
                 or use another method"
                .into(),
            Self::ClassicServerCannotStage => "no card can write to this workspace, and a server \
                 with wire=classic or a classic name has no staging memory; give both ends \
                 wire=auto, serve DRAM or a device DAX, or have a file mapped as memory with \
                 PMEM_IS_PMEM_FORCE=1, which is not persistent"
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
            Self::StripedLog => "a log keeps its order only on one queue pair",
            Self::StripedOnClassicWire => "wire=classic has only one queue pair",
            Self::StripedOnIwarp(_) => {
                "on iWARP, unflushed writes on several queue pairs lose their order"
            }
            Self::UntimedAnswers => {
                "the answers of wire=classic have no room for the server's part of the breakdown"
            }
            Self::Disk(Method::Flush) => "FLUSH cannot make a disk persistent",
            Self::Disk(_) | Self::DirectWritesToDisk => "APM cannot make a disk persistent",
            Self::NeverOnUnstagedFile => "without a flush, no write reaches this target's file",
            Self::DiskUnstaged => "a disk takes no client with wire=classic",
            Self::CopyOnly => "fsdax on a card without on-demand paging takes only method=copy",
            Self::CopyOnClassicWire | Self::CopyNotOffered | Self::ClassicServerCannotStage => {
                "wire=classic has no staging memory to copy from"
            }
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
