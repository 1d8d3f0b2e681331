//! Whether writes survive a power cut, in the words that every line and page uses.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub persistent: bool,
    /// Why not, or why it is not certain. DRAM needs no reason.
    pub caveat: Option<Caveat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    /// What is wrong with the memory itself.
    Medium(&'static str),
    NoFlush,
    ApmOnFile,
    ApmWithoutDirectWrites,
    ApmOnSoftware,
    FlushOnFile,
    FlushWithoutDirectWrites,
    /// FLUSH is of the global type, since the workspace is not persistent.
    VisibilityOnly,
    VolatileReplica,
    PersistNever,
}

impl Verdict {
    /// On a write that goes to all of these servers. Any of them can be in a write's quorum.
    pub fn of_replicas(verdicts: &[Self]) -> Self {
        let persistent = verdicts.iter().all(|verdict| verdict.persistent);
        let caveat = match verdicts.iter().any(|it| it.persistent != persistent) {
            true => Some(Caveat::VolatileReplica),
            false => verdicts.iter().find_map(|verdict| verdict.caveat),
        };
        Self { persistent, caveat }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Medium(doubt) => doubt,
            Self::NoFlush => "PMEM_NO_FLUSH=1 turns the flushes off, and it has no eADR",
            Self::ApmOnFile | Self::FlushOnFile => "only the server can write to a disk",
            Self::VisibilityOnly => "FLUSH gives only visibility on this workspace",
            Self::VolatileReplica => "a quorum can include a server that is not persistent",
            Self::ApmWithoutDirectWrites => "APM needs direct_write_to_pmem=1",
            Self::FlushWithoutDirectWrites => "FLUSH on a card needs direct_write_to_pmem=1",
            Self::PersistNever => "persist=never flushes nothing",
            Self::ApmOnSoftware => {
                "a software device writes through the CPU's cache, which APM does not flush"
            }
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.persistent, self.caveat) {
            (true, None) => write!(out, "persistent"),
            (true, Some(caveat)) => write!(out, "persistent, but {caveat}"),
            (false, None) => write!(out, "not persistent"),
            (false, Some(caveat)) => write!(out, "not persistent: {caveat}"),
        }
    }
}
