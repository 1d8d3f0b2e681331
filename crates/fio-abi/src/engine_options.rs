//! The engine's own options: the table that describes them to fio, and the block in which fio
//! keeps each job's values.

use std::{
    ffi::{CStr, CString, c_char},
    mem::offset_of,
    ptr,
};

use crate::{
    layout::{FioOption, Layout},
    raw::{Field, Struct},
};

/// To fio every one is text, so that the engine can say what is wrong with a value.
pub struct EngineOption {
    pub name: &'static CStr,
    pub help: &'static CStr,
}

/// The default of a hidden option. Finding it in a block confirms where a job keeps its block.
pub const MAGIC: u32 = 0x4652_504d;
const MAGIC_TEXT: &CStr = c"0x4652504d";

/// fio allocates a block, fills it and copies it to clones. A string for each option follows.
#[repr(C)]
pub struct Block {
    owned_by_fio: *mut u8,
    magic: u32,
    /// fio has a field for this, but no way to confirm where.
    driver: *mut u8,
    saved: Saved,
}

/// What the job's options were before fio's main process sized the job.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Saved {
    pub is_filled: bool,
    pub size: u64,
    pub zone_mode: u64,
    pub create_only: u64,
    /// `numjobs` of the first of its clones, which alone keeps it.
    pub clones: u64,
}

impl Block {
    pub fn magic() -> Field<Self, u32> {
        // SAFETY: the compiler knows the offset.
        unsafe { Field::at(offset_of!(Self, magic)) }
    }

    /// Null outside `init` to `cleanup`.
    pub fn driver() -> Field<Self, *mut u8> {
        // SAFETY: the compiler knows the offset, and fio starts a block as zeros.
        unsafe { Field::at(offset_of!(Self, driver)) }
    }

    pub fn saved() -> Field<Self, Saved> {
        // SAFETY: the compiler knows the offset, and fio starts a block as zeros.
        unsafe { Field::at(offset_of!(Self, saved)) }
    }

    /// # Safety
    /// The table must have an option with this index.
    pub unsafe fn value(index: usize) -> Field<Self, *const c_char> {
        // SAFETY: a block has the size that its table asks for.
        unsafe { Field::at(Self::size_with(index)) }
    }

    pub fn size_with(options: usize) -> usize {
        size_of::<Self>() + options * size_of::<*const c_char>()
    }
}

pub fn check_option_name(plugin: &str) -> String {
    format!("{plugin}_layout_check")
}

/// An array of `struct fio_option` that ends in one of zeros, and lives as long as the process.
pub fn table(layout: &Layout, plugin: &str, options: &[EngineOption]) -> *mut u8 {
    let entry_size = layout.option_size as usize;
    let words = vec![0u64; (options.len() + 2) * entry_size / size_of::<u64>()];
    let table: *mut u8 = words.leak().as_mut_ptr().cast();
    let describe = |index: usize, option: &EngineOption, kind, offset: usize, default| {
        // SAFETY: the table has this entry.
        let entry = unsafe { Struct::<FioOption>::new(table.add(index * entry_size)) };
        entry.set(&layout.option_name, option.name.as_ptr());
        entry.set(&layout.option_long_name, option.name.as_ptr());
        entry.set(&layout.option_help, option.help.as_ptr());
        entry.set(&layout.option_type, kind);
        entry.set(&layout.option_offsets, [offset as u32, 0, 0, 0, 0, 0]);
        entry.set(&layout.option_category, 1 << layout.engine_category_bit);
        entry.set(&layout.option_default, default);
    };
    for (index, option) in options.iter().enumerate() {
        describe(
            index,
            option,
            layout.type_text,
            Block::size_with(index),
            ptr::null(),
        );
    }
    let name = CString::new(check_option_name(plugin)).expect("a name has no NUL");
    let check = EngineOption {
        name: Box::leak(name.into_boxed_c_str()),
        help: c"Not for users: its default lets the engine confirm fio's memory layout",
    };
    let magic = Block::magic().offset();
    describe(
        options.len(),
        &check,
        layout.type_int,
        magic,
        MAGIC_TEXT.as_ptr(),
    );
    table
}
