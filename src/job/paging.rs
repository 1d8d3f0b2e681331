//! The I/Os that a server with fsdax on Soft-RoCE can be trusted with.
//!
//! For memory that is paged on demand, Linux's `rxe` copies each packet to or from the start of its
//! page, wherever it was meant to go, and reports success. So every packet must be a whole page.

use record::LinkKind;

use crate::{
    error::{Result, ensure},
    protocol::{Greeting, PAGE, Range},
    report::Conditions,
};

const CAUSE: &str = "the server has fsdax on Soft-RoCE, which misplaces any packet that is not a \
                     whole page of 4 KiB";

pub fn needs_whole_pages(conditions: &Conditions) -> bool {
    conditions.device.link != LinkKind::Shm
        && conditions.backing.needs_whole_pages()
        && conditions.staging.is_none()
}

pub fn check_link(server: &Greeting, conditions: &Conditions) -> Result<()> {
    let is_whole = conditions.device.mtu == Some(PAGE as u32) && server.region.address % PAGE == 0;
    ensure!(
        is_whole || !needs_whole_pages(conditions),
        EOPNOTSUPP,
        "this job cannot work: {CAUSE}; give this host's link an MTU of 4200 or more, and the \
         server an offset that is a multiple of 4k, or use method=copy, or serve a device DAX"
    );
    Ok(())
}

#[cold]
pub fn check_io(range: Range) -> Result<()> {
    ensure!(
        range.offset % PAGE == 0 && range.length % PAGE == 0,
        EINVAL,
        "an I/O of {range} cannot work: {CAUSE}; make bs and offset multiples of 4k, use \
         method=copy, or serve a device DAX"
    );
    Ok(())
}
