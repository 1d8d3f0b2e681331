//! GPSPM: a request has the server's CPU flush the ranges, fence and answer.

use std::iter;

use record::TailUpdate;

use super::{Connection, Mark, Method, Tail, Terms};
use crate::{
    error::Result,
    limits::MAX_MERGED_RANGE,
    protocol::{Encoder, Features, Greeting, Range, TAIL_CONTEXT, immediate_for},
    transport::{Transport, Work},
};

pub struct Gpspm {
    features: Features,
    slots: u16,
    encoder: Encoder,
}

impl Gpspm {
    fn request(
        &mut self,
        connection: &mut Connection<impl Transport>,
        context: u64,
        ranges: impl ExactSizeIterator<Item = Range>,
    ) -> Result<()> {
        let request = self.encoder.request(self.features.wire(), context, ranges);
        connection.post(Work::Send(request))
    }
}

impl Method for Gpspm {
    fn new(server: &Greeting, _: bool) -> Self {
        Self {
            features: server.features(),
            slots: server.slots,
            encoder: Encoder::default(),
        }
    }

    fn terms(&self) -> Terms {
        Terms {
            credits: self.slots.into(),
            ranges_per_flush: self.features.wire().ranges_per_request(),
            longest_range: MAX_MERGED_RANGE,
            work_per_flush: 1,
            tail_update: match self.features.has_log() {
                true => TailUpdate::ByServer,
                false => TailUpdate::AfterAnswer,
            },
        }
    }

    fn immediate_for_lone(&self, range: Range) -> Option<u32> {
        immediate_for(range.offset).filter(|_| self.features.has_immediates())
    }

    fn flush(
        &mut self,
        connection: &mut Connection<impl Transport>,
        number: u64,
        ranges: impl ExactSizeIterator<Item = Range>,
        _: Option<Tail>,
    ) -> Result<Mark> {
        self.request(connection, number, ranges)?;
        Ok(Mark::Answer(number))
    }

    fn move_tail(
        &mut self,
        connection: &mut Connection<impl Transport>,
        number: u64,
        tail: Tail,
    ) -> Result<(Mark, u64)> {
        // A server that moves the tail itself makes it 0 for a request of no bytes.
        let range = match self.features.has_log() {
            true => Range::default(),
            false => connection.post(tail.write(false)).map(|()| tail.place)?,
        };
        self.request(connection, number | TAIL_CONTEXT, iter::once(range))?;
        Ok((Mark::Answer(number), range.length))
    }
}
