//! A layout's offsets, as fields that know their struct and their type.

use std::ffi::c_char;

use fio_layout::Values;

use crate::raw::Field;

pub enum ThreadData {}
pub enum ThreadOptions {}
pub enum IoengineOps {}
pub enum IoU {}
pub enum FioFile {}
pub enum FioOption {}

type Pointer = *mut u8;
type Text = *const c_char;
type Hook = Field<IoengineOps, *const ()>;

/// The size of `td->verror`.
pub const ERROR_TEXT_SIZE: usize = 128;

/// What can be made of a layout's value, or of its absence.
trait Value: Sized {
    fn from(value: Option<u32>) -> Option<Self>;
}

impl Value for u32 {
    fn from(value: Option<u32>) -> Option<Self> {
        value
    }
}

/// Something that older releases lack.
impl Value for Option<u32> {
    fn from(value: Option<u32>) -> Option<Self> {
        Some(value)
    }
}

impl<S, T> Value for Field<S, T> {
    fn from(value: Option<u32>) -> Option<Self> {
        // SAFETY: an offset is measured only for a member of the type that `Layout` gives it.
        Some(unsafe { Self::at(value? as usize) })
    }
}

macro_rules! layout {
    ($($field:ident: $type:ty = $name:literal,)+) => {
        pub struct Layout {
            $(pub $field: $type,)+
        }

        #[cfg(test)]
        const NAMES: &[&str] = &[$($name),+];

        impl Layout {
            /// The error is the name of a value that is missing.
            pub fn new(values: &Values) -> Result<Self, &'static str> {
                Ok(Self { $($field: Value::from(values.get($name).copied()).ok_or($name)?,)+ })
            }
        }
    };
}

layout! {
    interface_version: u32 = "FIO_IOOPS_VERSION",
    job_options: Field<ThreadData, ThreadOptions> = "thread_data.o",
    job_engine_options: Field<ThreadData, Pointer> = "thread_data.eo",
    job_number: Field<ThreadData, u32> = "thread_data.thread_number",
    job_clone: Field<ThreadData, u32> = "thread_data.subjob_number",
    job_error: Field<ThreadData, i32> = "thread_data.error",
    job_done: Field<ThreadData, i32> = "thread_data.done",
    job_buffers: Field<ThreadData, Pointer> = "thread_data.orig_buffer",
    job_buffers_size: Field<ThreadData, usize> = "thread_data.orig_buffer_size",
    job_terminate: Field<ThreadData, u8> = "thread_data.terminate",
    job_ops: Field<ThreadData, Pointer> = "thread_data.io_ops",
    job_last_issue: Field<ThreadData, libc::timespec> = "thread_data.last_issue",
    job_error_text: Field<ThreadData, [u8; ERROR_TEXT_SIZE]> = "thread_data.verror",
    options_sequential_gap: Field<ThreadOptions, i64> = "thread_options.ddir_seq_add",
    ops_size: u32 = "ioengine_ops.sizeof",
    ops_name: Field<IoengineOps, Text> = "ioengine_ops.name",
    ops_version: Field<IoengineOps, u32> = "ioengine_ops.version",
    ops_flags: Field<IoengineOps, u32> = "ioengine_ops.flags",
    ops_init: Hook = "ioengine_ops.init",
    ops_post_init: Hook = "ioengine_ops.post_init",
    ops_prep: Hook = "ioengine_ops.prep",
    ops_queue: Hook = "ioengine_ops.queue",
    ops_commit: Hook = "ioengine_ops.commit",
    ops_getevents: Hook = "ioengine_ops.getevents",
    ops_event: Hook = "ioengine_ops.event",
    ops_cleanup: Hook = "ioengine_ops.cleanup",
    ops_open_file: Hook = "ioengine_ops.open_file",
    ops_unlink_file: Hook = "ioengine_ops.unlink_file",
    ops_get_file_size: Hook = "ioengine_ops.get_file_size",
    ops_io_u_init: Hook = "ioengine_ops.io_u_init",
    ops_io_u_free: Hook = "ioengine_ops.io_u_free",
    ops_options_size: Field<IoengineOps, u32> = "ioengine_ops.option_struct_size",
    ops_options: Field<IoengineOps, Pointer> = "ioengine_ops.options",
    io_start_time: Field<IoU, libc::timespec> = "io_u.start_time",
    io_issue_time: Field<IoU, libc::timespec> = "io_u.issue_time",
    io_direction: Field<IoU, u32> = "io_u.ddir",
    io_length: Field<IoU, u64> = "io_u.buflen",
    io_offset: Field<IoU, u64> = "io_u.offset",
    io_buffer: Field<IoU, usize> = "io_u.buf",
    io_transfer_buffer: Field<IoU, usize> = "io_u.xfer_buf",
    io_transfer_length: Field<IoU, u64> = "io_u.xfer_buflen",
    io_error: Field<IoU, i32> = "io_u.error",
    io_index: Field<IoU, u32> = "io_u.index",
    file_type: Field<FioFile, u32> = "fio_file.filetype",
    file_name: Field<FioFile, Text> = "fio_file.file_name",
    file_size: Field<FioFile, u64> = "fio_file.real_file_size",
    file_offset: Field<FioFile, u64> = "fio_file.file_offset",
    file_io_size: Field<FioFile, u64> = "fio_file.io_size",
    option_size: u32 = "fio_option.sizeof",
    option_name: Field<FioOption, Text> = "fio_option.name",
    option_long_name: Field<FioOption, Text> = "fio_option.lname",
    option_type: Field<FioOption, u32> = "fio_option.type",
    option_offsets: Field<FioOption, [u32; 6]> = "fio_option.off1",
    option_help: Field<FioOption, Text> = "fio_option.help",
    option_default: Field<FioOption, Text> = "fio_option.def",
    option_choices: Field<FioOption, ()> = "fio_option.posval",
    option_category: Field<FioOption, u64> = "fio_option.category",
    choice_size: u32 = "value_pair.sizeof",
    type_choice: u32 = "FIO_OPT_STR",
    type_size: u32 = "FIO_OPT_STR_VAL",
    type_time: u32 = "FIO_OPT_STR_VAL_TIME",
    type_text: u32 = "FIO_OPT_STR_STORE",
    type_range: u32 = "FIO_OPT_RANGE",
    type_int: u32 = "FIO_OPT_INT",
    type_long: u32 = "FIO_OPT_ULL",
    type_bool: u32 = "FIO_OPT_BOOL",
    type_flag: u32 = "FIO_OPT_STR_SET",
    type_zoned_size: Option<u32> = "FIO_OPT_STR_VAL_ZONE",
    engine_category_bit: u32 = "__FIO_OPT_C_ENGINE",
    read: u32 = "DDIR_READ",
    write: u32 = "DDIR_WRITE",
    sync: u32 = "DDIR_SYNC",
    data_sync: u32 = "DDIR_DATASYNC",
    sync_file_range: u32 = "DDIR_SYNC_FILE_RANGE",
    flag_diskless: u32 = "FIO_DISKLESSIO",
    flag_no_extend: u32 = "FIO_NOEXTEND",
    flag_no_disk_util: u32 = "FIO_NODISKUTIL",
    flag_sets_issue_time: Option<u32> = "FIO_ASYNCIO_SETS_ISSUE_TIME",
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fio_layout::table;

    use super::*;

    #[test]
    fn every_release_from_3_19_to_3_42_has_a_whole_row_on_each_architecture() {
        for architecture in ["x86_64", "aarch64"] {
            for minor in 19..=42 {
                let values = table::look_up(architecture, &format!("fio-3.{minor}")).unwrap();
                assert!(Layout::new(&values).is_ok(), "3.{minor}");
            }
        }
    }

    #[test]
    fn a_layout_has_only_values_that_are_read() {
        let values = table::look_up("x86_64", "fio-3.42").unwrap();
        let measured = BTreeSet::from_iter(values.keys().map(String::as_str));
        assert_eq!(measured, NAMES.iter().copied().collect());
    }
}
