//! A run's saved logs of its rate and its worst latency.

use std::{iter::zip, path::Path};

use anyhow::Result;
use itertools::Itertools;

use super::run::{End, read};
use crate::{
    fio::{
        Output,
        logs::{Entry, KINDS, by_thread},
    },
    plan::Point,
};

/// Of one thread that timed I/Os.
pub struct ThreadLogs {
    pub iops: Vec<Entry>,
    pub lat: Vec<Entry>,
}

/// The names and contents of the logs among what one end has left.
pub(super) fn files(side: &str, output: &Output) -> Vec<(String, String)> {
    let threads = by_thread(&output.files).into_iter().enumerate();
    let named = threads.flat_map(|(thread, logs)| zip(file_names(side, thread), logs));
    named.collect()
}

fn file_names(side: &str, thread: usize) -> [String; 2] {
    KINDS.map(|kind| format!("{side}.{kind}.{thread}.log"))
}

/// Those of every thread, or none if the run kept no logs.
pub fn read_all(folder: &Path, point: &Point, clients: usize) -> Result<Vec<ThreadLogs>> {
    let threads_of = |end: End| {
        let count = match end {
            End::Server(_) => 0,
            End::Client(_) => point.threads as usize,
            End::Local => point.threads as usize * clients,
        };
        (0..count).map(move |n| file_names(&end.file_stem(), n))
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
