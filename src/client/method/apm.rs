//! APM: a small read pushes the writes ahead of it out of the server's card.

use record::TailUpdate;

use super::{Connection, Mark, Method, Tail, Terms};
use crate::{
    error::Result,
    limits::MAX_MERGED_RANGE,
    protocol::{Greeting, Range},
    transport::{Transport, Work},
};

pub struct Apm;

impl Method for Apm {
    fn new(_: &Greeting, _: bool) -> Self {
        Self
    }

    fn terms(&self) -> Terms {
        Terms {
            credits: usize::MAX,
            ranges_per_flush: 1,
            longest_range: MAX_MERGED_RANGE,
            work_per_flush: 1,
            tail_update: TailUpdate::AfterAnswer,
        }
    }

    fn flush(
        &mut self,
        connection: &mut Connection<impl Transport>,
        _: u64,
        mut ranges: impl ExactSizeIterator<Item = Range>,
        _: Option<Tail>,
    ) -> Result<Mark> {
        let range = ranges.next().expect("a flush has a range");
        (connection.post_awaited(Work::ReadBack(range))).map(Mark::Completion)
    }

    fn move_tail(
        &mut self,
        connection: &mut Connection<impl Transport>,
        _: u64,
        tail: Tail,
    ) -> Result<(Mark, u64)> {
        connection.post(tail.write(false))?;
        let ticket = connection.post_awaited(Work::ReadBack(tail.place))?;
        Ok((Mark::Completion(ticket), tail.place.length))
    }
}
