//! The tables that fio reads: the engine's ops and options, laid out for this release.

use std::{
    cell::UnsafeCell,
    ffi::{CStr, c_char, c_void},
    mem::offset_of,
};

use super::{
    hooks,
    host::{Host, Struct},
    layout::Layout,
};
use crate::{
    client::Method,
    config::ClassicName,
    options::{OPTIONS, Side},
};

/// FIO_DISKLESSIO, FIO_NOEXTEND and FIO_NODISKUTIL: fio is to create, grow and watch no file.
const FLAGS: u32 = 4 | 8 | 16;

pub const MAGIC: u32 = 0x4652_504d;
const MAGIC_TEXT: &CStr = c"0x4652504d";

/// A job's engine options, which fio allocates, fills and copies to clones.
#[repr(C)]
pub struct OptionBlock {
    owned_by_fio: *mut c_void,
    pub magic: u32,
    pub values: [*const c_char; OPTIONS.len()],
    /// What was set aside while fio's main process sized the job: see `workload`.
    pub has_saved: u64,
    pub saved: [u64; 2],
}

/// Starts with room for any release's `struct ioengine_ops`, which is all that fio sees of it.
#[repr(C)]
pub struct Ops {
    table: UnsafeCell<[u64; 64]>,
    name: &'static CStr,
    pub(super) classic_name: Option<ClassicName>,
}

// SAFETY: the table is written once, at load and before any job exists; from then on it is fio's.
unsafe impl Sync for Ops {}

impl Ops {
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            table: UnsafeCell::new([0; 64]),
            name,
            classic_name: None,
        }
    }

    pub const fn classic(name: &'static CStr, side: Side, method: Method) -> Self {
        Self {
            classic_name: Some(ClassicName { side, method }),
            ..Self::new(name)
        }
    }

    pub(super) fn table(&self) -> Struct {
        Struct(self.table.get().cast())
    }
}

pub fn fill(host: &Host) {
    let layout = &host.layout;
    assert!(layout.ops_size <= size_of::<[u64; 64]>());
    // One table for all names, so that fio carries options from [global] into any of them.
    let options = option_table(layout);
    let functions = [
        (layout.ops_get_file_size, hooks::get_file_size as *const ()),
        (layout.ops_init, hooks::init as *const ()),
        (layout.ops_io_u_init, hooks::io_u_init as *const ()),
        (layout.ops_post_init, hooks::post_init as *const ()),
        (layout.ops_open_file, hooks::open_file as *const ()),
        (layout.ops_prep, hooks::prep as *const ()),
        (layout.ops_queue, hooks::queue as *const ()),
        (layout.ops_commit, hooks::commit as *const ()),
        (layout.ops_getevents, hooks::getevents as *const ()),
        (layout.ops_event, hooks::event as *const ()),
        (layout.ops_unlink_file, hooks::unlink_file as *const ()),
        (layout.ops_io_u_free, hooks::io_u_free as *const ()),
        (layout.ops_cleanup, hooks::cleanup as *const ()),
    ];
    for ops in host.engines {
        let table = ops.table();
        // SAFETY: the offsets lie within `ops_size`, and fio has not looked at the table yet.
        unsafe {
            table.write(layout.ops_name, ops.name.as_ptr());
            table.write(layout.ops_version, layout.ops_version_number as u32);
            table.write(layout.ops_flags, FLAGS);
            table.write(layout.ops_options_size, size_of::<OptionBlock>() as u32);
            table.write(layout.ops_options, options);
            functions
                .iter()
                .for_each(|&(offset, function)| table.write(offset, function));
        }
    }
}

/// An array of `struct fio_option` that ends in one of zeros, and lives as long as the process.
fn option_table(layout: &Layout) -> *mut u8 {
    let texts = OPTIONS.iter().enumerate().map(|(index, spec)| {
        let offset = offset_of!(OptionBlock, values) + index * size_of::<*const c_char>();
        (spec.name, spec.help, layout.type_text, offset, None)
    });
    let help = c"Not for users: its default lets the engine confirm fio's memory layout";
    let magic = (
        c"fiorpma_layout_check",
        help,
        layout.type_int,
        offset_of!(OptionBlock, magic),
        Some(MAGIC_TEXT),
    );

    let table: *mut u8 = vec![0u64; (OPTIONS.len() + 2) * layout.option_size / 8]
        .leak()
        .as_mut_ptr()
        .cast();
    for (index, (name, help, kind, offset, default)) in texts.chain([magic]).enumerate() {
        // SAFETY: the table has this entry, and the offsets lie within one.
        unsafe {
            let option = Struct(table.add(index * layout.option_size));
            option.write(layout.option_name, name.as_ptr());
            option.write(layout.option_long_name, name.as_ptr());
            option.write(layout.option_help, help.as_ptr());
            option.write(layout.option_type, kind as u32);
            option.write(layout.option_offsets, offset as u32);
            option.write(layout.option_category, layout.category_engine as u64);
            option.write(
                layout.option_default,
                default.map_or(std::ptr::null(), CStr::as_ptr),
            );
        }
    }
    table
}
