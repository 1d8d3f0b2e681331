//! FLUSH: the server's card makes a range persistent, or on volatile memory only visible.

use record::TailUpdate;

use super::{Connection, Mark, Method, Tail, Terms};
use crate::{
    client::settings::MOST_WORK_FOR_REQUEST,
    error::Result,
    limits::MAX_MERGED_FLUSH,
    protocol::{Greeting, Range},
    transport::{Transport, Work},
};

pub struct Flush {
    persistent: bool,
    /// An ATOMIC WRITE waits for the FLUSH ahead of it, so a tail can follow its data at once.
    chains_tail: bool,
}

impl Flush {
    fn of(&self, range: Range) -> Work<'static> {
        let persistent = self.persistent;
        Work::Flush { range, persistent }
    }

    fn post_tail(&self, connection: &mut Connection<impl Transport>, tail: Tail) -> Result<Mark> {
        connection.post(tail.write(self.chains_tail))?;
        (connection.post_awaited(self.of(tail.place))).map(Mark::Completion)
    }
}

impl Method for Flush {
    fn new(server: &Greeting, is_log: bool) -> Self {
        Self {
            persistent: server.backing.persistent,
            chains_tail: is_log && server.features().has_atomic_write(),
        }
    }

    fn terms(&self) -> Terms {
        let (work_per_flush, tail_update) = match self.chains_tail {
            true => (MOST_WORK_FOR_REQUEST.into(), TailUpdate::Chained),
            false => (1, TailUpdate::AfterAnswer),
        };
        Terms {
            credits: usize::MAX,
            ranges_per_flush: 1,
            longest_range: MAX_MERGED_FLUSH,
            work_per_flush,
            tail_update,
        }
    }

    fn flush(
        &mut self,
        connection: &mut Connection<impl Transport>,
        _: u64,
        mut ranges: impl ExactSizeIterator<Item = Range>,
        tail: Option<Tail>,
    ) -> Result<Mark> {
        let data = self.of(ranges.next().expect("a flush has a range"));
        let Some(tail) = tail.filter(|_| self.chains_tail) else {
            return connection.post_awaited(data).map(Mark::Completion);
        };
        connection.post(data)?;
        self.post_tail(connection, tail)
    }

    fn move_tail(
        &mut self,
        connection: &mut Connection<impl Transport>,
        _: u64,
        tail: Tail,
    ) -> Result<(Mark, u64)> {
        Ok((self.post_tail(connection, tail)?, tail.place.length))
    }
}
