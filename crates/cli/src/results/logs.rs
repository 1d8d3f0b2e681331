//! A run's saved logs of its rate and its worst latency.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::run::{End, read};
use crate::{fio::logs::Entry, plan::Point};

/// Of one thread that timed I/Os.
pub struct ThreadLogs {
    pub iops: Vec<Entry>,
    pub lat: Vec<Entry>,
}

pub(super) fn file_name(side: &str, kind: &str, thread: usize) -> String {
    format!("{side}.{kind}.{thread}.log")
}

/// Those of every thread, or none if the run kept no logs.
pub fn read_all(folder: &Path, point: &Point, clients: usize) -> Result<Vec<ThreadLogs>> {
    let threads_of = |end: End| {
        let count = match end {
            End::Server(_) => 0,
            End::Client(_) => point.threads as usize,
            End::Local => point.threads as usize * clients,
        };
        (0..count).map(move |n| ["iops", "lat"].map(|kind| file_name(&end.file_stem(), kind, n)))
    };
    let ends = End::all(point, clients).into_iter();
    let names = ends.flat_map(threads_of).collect_vec();
    let exists = |name: &String| folder.join(name).exists();
    if !names.iter().flatten().any(exists) {
        return Ok(Vec::new());
    }
    let logs = |[iops, lat]: &[String; 2]| {
        Ok(ThreadLogs {
            // fio may take no sample of the rate in a short run.
            iops: match exists(iops) {
                true => read(folder, iops, Entry::parse_all)?,
                false => Vec::new(),
            },
            lat: read(folder, lat, Entry::parse_all)?,
        })
    };
    names.iter().map(logs).collect()
}
