//! Where a server's workspace lies, from fio's `filename`, `offset` and `size`.

use std::path::PathBuf;

use fio_abi::{File, Job};
use platform::System;

use super::{console, end, siblings::siblings};
use crate::{
    config::ClassicName,
    error::{Error, Result, ensure, failure},
    protocol::{BackingKind, Range},
    workspace::{Claim, CloneGroup, DiskFile, Sharing, Source, Workspace},
};

const DEFAULT_DRAM: u64 = 64 << 20;

pub enum Opened {
    Memory(Workspace),
    Disk(DiskFile),
}

/// fio's own default of 0 does not hold here. Ask before the job's options are changed.
pub fn wants_direct(job: &Job) -> bool {
    let direct = job.option(c"direct");
    !direct.is_given() || direct.get() != 0
}

/// What `filename` names, or `None` for DRAM, and the size from which fio is to pick a part.
pub fn find_source(job: &Job, file: &File) -> Result<(Option<Source>, u64)> {
    let is_dram = match job.option(c"filename").text() {
        Some(name) => name.trim().eq_ignore_ascii_case("malloc"),
        None => !job.option(c"filename_format").is_given() && !job.option(c"directory").is_given(),
    };
    if is_dram {
        // Fresh memory has no outside, and an offset from [global] is meant for the client.
        job.option(c"offset").set(0);
        job.option(c"offset_increment").set(0);
        return Ok((None, DEFAULT_DRAM));
    }
    let path = match job.option(c"read_iolog").text() {
        Some(_) => replayed_path(job)?,
        None => file.path(),
    };
    let name = format!("filename={}", path.display());
    let source = Source::open(&System::real(), &path).map_err(|error| error.within(&name))?;
    let (offset, size) = (job.option(c"offset").get(), source.size);
    ensure!(
        offset < size,
        ERANGE,
        "offset={offset} is beyond {name}, which has {size} bytes; lower offset"
    );
    Ok((Some(source), size))
}

/// The files of a job that replays a log are those of the log, which must not be overwritten.
fn replayed_path(job: &Job) -> Result<PathBuf> {
    match job.option(c"filename").text() {
        Some(name) if !job.option(c"directory").is_given() => Ok(name.replace("\\:", ":").into()),
        _ => Err(failure!(
            EINVAL,
            "read_iolog cannot work with directory or filename_format; give the workspace's whole \
             path as filename"
        )),
    }
}

/// fio picks no part of the file for a job that replays a log, and so works out no percentage.
fn replayed_window(job: &Job, source: Option<&Source>) -> Result<Range> {
    let Some(source) = source else {
        let size = Some(job.option(c"size").get()).filter(|&size| size > 0);
        return Ok(Range::new(0, size.unwrap_or(DEFAULT_DRAM)));
    };
    let options = [c"size", c"offset", c"offset_increment"].map(|name| job.option(name));
    ensure!(
        options.iter().all(|it| it.get() > 0 || !it.is_given())
            && !job.option(c"filesize").is_given(),
        EINVAL,
        "read_iolog cannot work with filesize, nor with a size or an offset that is a percentage \
         or 0; give them in bytes, or leave them out"
    );
    let [size, offset, increment] = options.map(|it| it.get());
    let offset = increment
        .saturating_mul(job.clone_number().unwrap_or(0).into())
        .saturating_add(offset);
    Ok(match size {
        0 => Range::new(offset, source.size.saturating_sub(offset)),
        _ => Range::new(offset, size),
    })
}

/// Opens the part that fio has picked, moved past the clones ahead of this one.
pub fn open_workspace(
    job: &Job,
    file: &File,
    source: Option<Source>,
    sharing: Sharing,
    wants_direct: bool,
) -> Result<(Opened, Range)> {
    let Range { offset, length } = match job.option(c"read_iolog").text() {
        Some(_) => replayed_window(job, source.as_ref())?,
        None => end::window(file),
    };
    let dram = match &source {
        // It is refused below, for that reason.
        Some(source) if length > source.size => 0,
        Some(source) => source.dram_needed(length),
        None => length,
    };
    let does_not_fit = |error: Error| error.within(format_args!("size={length} does not fit"));
    let claim = claim_dram(job, dram).map_err(does_not_fit)?;
    let check_cancel = || end::check_stop(job).and_then(|()| claim.check().map_err(does_not_fit));
    let (mut opened, window) = match source {
        None => (
            Opened::Memory(Workspace::in_dram(length, sharing, &check_cancel)?),
            Range::new(0, length),
        ),
        Some(source) => {
            let name = format!("filename={}", source.path.display());
            let verdict = source.backing.own_verdict();
            if let Some(caveat) = verdict.caveat.filter(|_| !verdict.persistent) {
                console::note(job, format!("{name} is not taken as persistent: {caveat}"));
            }
            let ahead = length.saturating_mul(workspaces_ahead(job, &source)?.into());
            let window = Range::new(offset.saturating_add(ahead), length);
            let opened =
                match source.backing.kind.is_disk() {
                    true => DiskFile::open(source, window, wants_direct, &check_cancel)
                        .map(Opened::Disk),
                    false => Workspace::in_source(source, window, sharing, &check_cancel)
                        .map(Opened::Memory),
                };
            (opened.map_err(|error| error.within(name))?, window)
        }
    };
    match &mut opened {
        Opened::Memory(workspace) => workspace.claim = Some(claim),
        Opened::Disk(file) => file.claim = Some(claim),
    }
    Ok((opened, window))
}

fn claim_dram(job: &Job, dram: u64) -> Result<Claim> {
    // fio numbers the clones after the first downwards, so for all of them this sum is the number
    // of the job that follows.
    let clones = job.clones();
    let following = match job.clone_number() {
        None | Some(0) => clones,
        Some(clone) => clone.into(),
    };
    let group = CloneGroup {
        id: u64::from(job.number()) + following,
        clones,
    };
    let available = System::real().available_memory().unwrap_or(u64::MAX);
    siblings().budget.claim(dram, group, available)
}

/// How many workspaces lie ahead of this job's in the same device or file.
fn workspaces_ahead(job: &Job, source: &Source) -> Result<u32> {
    let clone = job.clone_number();
    // fio has spread the clones itself, or has given each its own file.
    let is_spread =
        job.option(c"offset_increment").is_given() || job.option(c"filename").text().is_none();
    ensure!(
        is_spread
            || clone.is_none()
            || job.option(c"size").is_given()
            || job.option(c"filesize").is_given(),
        EINVAL,
        "size is not set, so the first of the numjobs clones would take all of filename={}; give \
         the size of one clone's workspace",
        source.path.display()
    );
    Ok(match ClassicName::of(job.engine_name()) {
        _ if is_spread => 0,
        Some(_) if source.backing.kind == BackingKind::DeviceDax => job.number(),
        _ => clone.unwrap_or(0),
    })
}
