//! Holds fio's writes to the order of a log, without which its tail would describe other bytes.

use crate::{
    error::{Error, Result, failure},
    protocol::Range,
};

pub struct LogCursor {
    /// Where the last record has ended.
    end: u64,
    /// From here on a record may not fit, so the log may go round.
    wraps_from: u64,
}

impl LogCursor {
    /// The largest record fits in `size`.
    pub fn new(size: u64, largest_record: u64) -> Self {
        Self {
            end: 0,
            wraps_from: size - largest_record + 1,
        }
    }

    #[inline]
    pub fn check(&self, record: Range) -> Result<()> {
        match record.offset == self.end || (record.offset == 0 && self.end >= self.wraps_from) {
            true => Ok(()),
            false => Err(out_of_order(record, self.end)),
        }
    }

    #[inline]
    pub fn append(&mut self, record: Range) {
        self.end = record.end();
    }
}

#[cold]
#[inline(never)]
fn out_of_order(record: Range, end: u64) -> Error {
    failure!(
        EINVAL,
        "a write of {record} does not follow the record before it, which ends at {end}, as \
         append_log=1 needs; drop the option that moves fio's offset or starts it again"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_goes_round_only_where_a_record_may_not_fit() {
        let mut log = LogCursor::new(1000, 300);
        let takes = |log: &LogCursor, offset| log.check(Range::new(offset, 100)).is_ok();
        assert!(takes(&log, 0) && !takes(&log, 100));
        log.append(Range::new(0, 700));
        assert!(takes(&log, 700) && !takes(&log, 0) && !takes(&log, 800));
        log.append(Range::new(700, 1));
        assert!(takes(&log, 701) && takes(&log, 0));
    }
}
