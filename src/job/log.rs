//! Holds fio's writes to the order of a log, without which its tail would describe other bytes.

use fio_abi::Job;

use super::workload::ClientWorkload;
use crate::{
    error::{Error, Result, ensure, failure},
    protocol::Range,
};

/// With `time_based` and `verify_backlog`, fio starts again at offset 0 once it has written and
/// read twice the log's `size`. That is the log's end only if the reads keep exact step.
pub fn check_backlog(job: &Job, size: u64, workload: &ClientWorkload) -> Result<()> {
    let get = |name| job.option(name).get();
    let (backlog, record) = (get(c"verify_backlog"), workload.largest_block);
    let keeps_step = || {
        let is_plain = workload.depth == 1 && workload.smallest_write == record;
        is_plain && get(c"verify_backlog_batch") == 0 && size % backlog.saturating_mul(record) == 0
    };
    ensure!(
        [backlog, get(c"time_based"), get(c"verify")].contains(&0) || keeps_step(),
        EINVAL,
        "verify_backlog={backlog} cannot work with append_log=1 and time_based: fio would start \
         again in the middle of the log; drop verify_backlog, or use loops in place of time_based"
    );
    Ok(())
}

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

    pub fn check(&self, record: Range) -> Result<()> {
        match record.offset == self.end || (record.offset == 0 && self.end >= self.wraps_from) {
            true => Ok(()),
            false => Err(out_of_order(record, self.end)),
        }
    }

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
