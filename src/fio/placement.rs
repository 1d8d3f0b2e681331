//! Where a server's workspace lies, from fio's `filename`, `offset` and `size`.
#![forbid(unsafe_code)]

use platform::System;

use super::{io::File, job::Job};
use crate::{
    error::{Error, Result, ensure},
    protocol::{BackingKind, Range},
    workspace::{Claim, Family, Sharing, Source, Workspace},
};

const DEFAULT_DRAM: u64 = 64 << 20;

/// What `filename` names, or `None` for DRAM, and the size from which fio is to pick a part.
pub fn find_source(job: Job, file: File) -> Result<(Option<Source>, u64)> {
    let is_dram = match job.text(c"filename") {
        Some(name) => name.trim().eq_ignore_ascii_case("malloc"),
        None => !job.is_set(c"filename_format") && !job.is_set(c"directory"),
    };
    if is_dram {
        // Fresh memory has no outside, and an offset from [global] is meant for the client.
        job.set(c"offset", 0);
        job.set(c"offset_increment", 0);
        return Ok((None, DEFAULT_DRAM));
    }
    let source = Source::open(&file.path())?;
    let (offset, size) = (job.number(c"offset"), source.size);
    ensure!(
        offset < size,
        ERANGE,
        "offset={offset} is beyond filename={}, which has {size} bytes; lower offset",
        source.path.display()
    );
    Ok((Some(source), size))
}

/// Opens the part that fio has picked, moved past the clones ahead of this one.
pub fn open_workspace(
    job: Job,
    file: File,
    source: Option<Source>,
    sharing: Sharing,
) -> Result<(Workspace, Range)> {
    let Range { offset, length } = file.window();
    let dram = match &source {
        // It is refused below, for that reason.
        Some(source) if length > source.size => 0,
        Some(source) => source.dram_needed(length),
        None => length,
    };
    let does_not_fit = |error: Error| error.within(format_args!("size={length} does not fit"));
    let claim = claim_dram(job, dram).map_err(does_not_fit)?;
    let go_on = || {
        job.go_on()
            .and_then(|()| claim.check().map_err(does_not_fit))
    };
    let Some(source) = source else {
        let workspace = Workspace::in_dram(length, sharing, &go_on)?;
        return Ok((workspace.holding(claim), Range { offset: 0, length }));
    };
    let verdict = source.backing.own_verdict();
    if let Some(caveat) = verdict.caveat.filter(|_| !verdict.persistent) {
        let path = source.path.display();
        job.note(format_args!(
            "filename={path} is not taken as persistent: {caveat}"
        ));
    }
    let ahead = length.saturating_mul(place_in_line(job, &source)?.into());
    let window = Range {
        offset: offset.saturating_add(ahead),
        length,
    };
    let workspace = Workspace::in_source(source, window, sharing, &go_on)?;
    Ok((workspace.holding(claim), window))
}

fn claim_dram(job: Job, dram: u64) -> Result<Claim> {
    // Only the first clone knows numjobs. fio numbers the others downwards, so for all of them this
    // sum is the number of the job that follows.
    let (place, clones) = (job.place(), job.number(c"numjobs").max(1));
    let following = match place.clone {
        0 => clones,
        clone => clone.into(),
    };
    let family = Family {
        id: u64::from(place.job) + following,
        clones,
    };
    let available = System::real().available_memory().unwrap_or(u64::MAX);
    job.host.siblings.budget().claim(dram, family, available)
}

/// How many workspaces lie ahead of this job's in the same device or file.
fn place_in_line(job: Job, source: &Source) -> Result<u32> {
    let place = job.place();
    // fio has spread the clones itself, or has given each its own file.
    let is_spread = job.is_set(c"offset_increment") || job.text(c"filename").is_none();
    ensure!(
        is_spread || !place.has_clones || job.is_set(c"size") || job.is_set(c"filesize"),
        EINVAL,
        "size is not set, so the first of the numjobs clones would take all of filename={}; give \
         the size of one clone's workspace",
        source.path.display()
    );
    Ok(match place.classic_name {
        _ if is_spread => 0,
        Some(_) if source.backing.kind == BackingKind::DeviceDax => place.job,
        _ => place.clone,
    })
}
