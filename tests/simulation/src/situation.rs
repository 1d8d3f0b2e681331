//! What a run has met with. A check that no run gets near proves nothing.

use std::fmt;

macro_rules! situations {
    ($($name:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Situation { $($name),+ }

        const ALL: &[Situation] = &[$(Situation::$name),+];
    };
}

situations![
    ClassicRequest,
    ListOfRanges,
    FullList,
    Immediate,
    ReadBack,
    PersistentFlush,
    GlobalFlush,
    FlushNotAgreed,
    MergedWrites,
    OverlappingWrites,
    ReadOfWrittenBytes,
    SyncOfWrites,
    SyncOfNothing,
    TripOfAllParts,
    UnsyncedRecordFull,
    WriteNeverPersisted,
    FenceForSeveralClients,
    FlushInPieces,
    DoneOutOfOrder,
    DoneAfterClientLeft,
    AnswerBeforeSendCompletion,
    ClientSendQueueFull,
    ServerSendQueueFull,
    LastReceiveUsed,
    LastSharedReceiveUsed,
    ShortLastRun,
    CompletionWithoutEvent,
    WakeUpByEvent,
    SpuriousWakeUp,
    Probe,
    CloseWithIosInFlight,
    CloseWithIosUncommitted,
    SliceReused,
    ClientWithdrew,
    WithdrawnSliceReused,
    ClientRejected,
    ClientKilled,
    ClientLeftWithoutClosing,
    LinkErrorReported,
    ClientTimedOut,
    ServerTimedOut,
    ServerPaused,
    ServerStopped,
    FlushFailed,
    FenceFailed,
    ClientWorkRefused,
    ServerWorkRefused,
    ListTakenInPart,
    SignalledWorkRefused,
    GatheredWorkOutlivedConnection,
    FailureExplained,
    OneFailedAndAnotherClosed,
    CutLostArrivedBytes,
    CutBetweenFlushAndFence,
    CutBetweenWriteAndFlush,
    PersistenceReportedAfterCut,
    TailByServer,
    TailChained,
    TailAfterAnswer,
    SharedTail,
    LogWrapped,
    CutBetweenDataAndTail,
    ReplicatedLog,
    DoneWithoutLaggard,
    LagUsedUp,
    RingWrapped,
    ReplicaLost,
    QuorumLost,
    QuorumAfterCut,
    EveryArrivalIssued,
    ArrivalWaitedForRoom,
    ArrivalsGivenUp,
    ArrivalsCutShort,
    CopyIn,
    CopyOut,
    StagedSync,
    ListOfTransfers,
    FullListOfTransfers,
    WriteInPieces,
    ReadInPieces,
    SkewedSlice,
    StagedOutOfOrder,
    StagedOpenLoop,
    StagedBesideInPlace,
    DirectRead,
    CachedRead,
    DirectWrite,
    CachedWrite,
    SyncedWrite,
    DirectTail,
    CachedTail,
    CommandsOutOfOrder,
    SharedDiskFlush,
    WriteEndedDuringFlush,
    DiskReadFailed,
    DiskWriteFailed,
    SyncedWriteFailed,
    DiskTailFailed,
    DiskFlushFailed,
    FailureDroppedCache,
    CutLostDiskCache,
    CutToreWrite,
    MixedReplicas,
    ReplicaOutOfOrder,
    UnsignalledTransfer,
    DiskPiecesSideBySide,
    StripedGpspm,
    StripedApm,
    StripedFlush,
    StripedCopy,
    StripedOnDisk,
    StripedSync,
    StripedOpenLoop,
    StripedReplicas,
    StripedOutOfOrder,
    StripedOverlap,
    StripedWithdrawal,
    StripesNotAgreed,
    TooManyQueuePairs,
    OneQueuePairDied,
    DiedBetweenHandshakes,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Situations(u128);

impl Situations {
    pub fn note(&mut self, situation: Situation) {
        self.note_if(true, situation);
    }

    pub fn join(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn note_if(&mut self, is_so: bool, situation: Situation) {
        self.0 |= u128::from(is_so) << situation as u32;
    }
}

/// How many runs met with each situation.
#[derive(Debug)]
pub struct Tally([u64; ALL.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Tally {
    pub fn add(&mut self, situations: Situations) {
        for (bit, runs) in self.0.iter_mut().enumerate() {
            *runs += (situations.0 >> bit & 1) as u64;
        }
    }

    #[cfg(test)]
    pub fn missed(&self) -> Vec<Situation> {
        let missed = ALL.iter().zip(self.0).filter(|&(_, runs)| runs == 0);
        missed.map(|(&situation, _)| situation).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        ALL.iter()
            .zip(self.0)
            .try_for_each(|(situation, runs)| writeln!(out, "{runs:9} runs: {situation:?}"))
    }
}
