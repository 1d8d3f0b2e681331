//! The ways to make writes persistent in place. Each is a file here, which says what to post.

mod apm;
mod flush;
mod gpspm;

use record::TailUpdate;

use self::{apm::Apm, flush::Flush, gpspm::Gpspm};
use super::{
    Client, IoQueue, Settings, connection::Connection, ledger::Mark, staged::StagedClient,
};
use crate::{
    error::Result,
    protocol::{Greeting, Range, Tail},
    transport::{Transport, Work, poll_set::Waitable},
};

/// A client on `transport`, which is connected to `server` with [`Settings::queues`].
pub fn client<'a>(
    transport: impl Transport + Waitable + 'a,
    settings: Settings,
    server: Greeting,
) -> Box<dyn IoQueue + 'a> {
    if let Some(staging) = server.staging {
        return Box::new(StagedClient::new(transport, settings, server, staging));
    }
    match settings.method {
        // A job with `copy` only takes leave of a server that has no staging memory for it.
        record::Method::Gpspm | record::Method::Copy => {
            Box::new(Client::<Gpspm, _>::new(transport, settings, server))
        }
        record::Method::Apm => Box::new(Client::<Apm, _>::new(transport, settings, server)),
        record::Method::Flush => Box::new(Client::<Flush, _>::new(transport, settings, server)),
    }
}

/// What a method can do on one server.
#[derive(Clone, Copy)]
pub struct Terms {
    /// How many flushes the server allows to be out.
    pub credits: usize,
    pub ranges_per_flush: usize,
    /// Writes merge into ranges of up to so many bytes.
    pub longest_range: u64,
    /// How many work requests a flush takes.
    pub work_per_flush: u64,
    pub tail_update: TailUpdate,
}

/// The caller has checked for room. `number` counts the connection's flushes from 1, and the mark
/// says what will show that the flush is done.
pub trait Method {
    fn new(server: &Greeting, is_log: bool) -> Self;

    fn terms(&self) -> Terms;

    /// The immediate with which a write that has an idle connection to itself is its own flush.
    fn immediate_for_lone(&self, _range: Range) -> Option<u32> {
        None
    }

    /// Flushes ranges that have been written. In a log, `tail` covers them, and moves too unless
    /// the terms say [`TailUpdate::AfterAnswer`].
    fn flush(
        &mut self,
        connection: &mut Connection<impl Transport>,
        number: u64,
        ranges: impl ExactSizeIterator<Item = Range>,
        tail: Option<Tail>,
    ) -> Result<Mark>;

    /// Moves a tail whose data is persistent, in up to two work requests. Also gives how many bytes
    /// that flushes.
    fn move_tail(
        &mut self,
        connection: &mut Connection<impl Transport>,
        number: u64,
        tail: Tail,
    ) -> Result<(Mark, u64)>;
}

impl Tail {
    fn write(self, is_atomic: bool) -> Work<'static> {
        Work::Tail {
            offset: self.place.offset,
            value: self.value,
            is_atomic,
        }
    }
}
