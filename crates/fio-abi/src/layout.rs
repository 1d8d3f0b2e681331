//! Where each fio release keeps the fields that an engine needs. `layouts.csv` has a row for each.

use std::ffi::c_char;

use crate::{error::Error, raw::Field};

const TABLE: &str = include_str!("../layouts.csv");

pub enum ThreadData {}
pub enum IoengineOps {}
pub enum IoU {}
pub enum FioFile {}
pub enum FioOption {}

type Pointer = *mut u8;
type Text = *const c_char;
type Hook = Field<IoengineOps, *const ()>;
type Timespec = [u64; 2];

/// The size of `td->verror`.
pub const ERROR_TEXT_SIZE: usize = 128;

/// What a column of the table can hold.
trait Column: Sized {
    fn parse(cell: &str) -> Option<Self>;
}

impl Column for u32 {
    fn parse(cell: &str) -> Option<Self> {
        cell.parse().ok()
    }
}

/// An empty cell stands for something that the release lacks.
impl Column for Option<u32> {
    fn parse(cell: &str) -> Option<Self> {
        Some(cell.parse().ok())
    }
}

impl<S, T> Column for Field<S, T> {
    fn parse(cell: &str) -> Option<Self> {
        // SAFETY: the table was measured from fio's headers, and `Layout` has fio's types.
        Some(unsafe { Self::at(cell.parse().ok()?) })
    }
}

macro_rules! layout {
    ($($field:ident: $type:ty = $column:literal,)+) => {
        pub struct Layout {
            $(pub $field: $type,)+
        }

        #[cfg(test)]
        const COLUMNS: &[&str] = &[$($column),+];

        impl Layout {
            fn from_row(row: &str) -> Option<Self> {
                let cell = |column: &str| {
                    let mut cells = TABLE.lines().next()?.split(',').zip(row.split(','));
                    Some(cells.find(|&(name, _)| name == column)?.1)
                };
                Some(Self { $($field: Column::parse(cell($column)?)?,)+ })
            }
        }
    };
}

layout! {
    interface_version: u32 = "FIO_IOOPS_VERSION",
    job_options: Field<ThreadData, ()> = "thread_data.o",
    job_engine_options: Field<ThreadData, Pointer> = "thread_data.eo",
    job_number: Field<ThreadData, u32> = "thread_data.thread_number",
    job_clone: Field<ThreadData, u32> = "thread_data.subjob_number",
    job_error: Field<ThreadData, i32> = "thread_data.error",
    job_done: Field<ThreadData, i32> = "thread_data.done",
    job_buffers: Field<ThreadData, Pointer> = "thread_data.orig_buffer",
    job_buffers_size: Field<ThreadData, usize> = "thread_data.orig_buffer_size",
    job_terminate: Field<ThreadData, u8> = "thread_data.terminate",
    job_ops: Field<ThreadData, Pointer> = "thread_data.io_ops",
    job_engine: Field<ThreadData, Pointer> = "thread_data.io_ops_data",
    job_error_text: Field<ThreadData, [u8; ERROR_TEXT_SIZE]> = "thread_data.verror",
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
    io_start_time: Field<IoU, Timespec> = "io_u.start_time",
    io_issue_time: Field<IoU, Timespec> = "io_u.issue_time",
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
    category_engine: u32 = "FIO_OPT_C_ENGINE",
    read: u32 = "DDIR_READ",
    write: u32 = "DDIR_WRITE",
    sync: u32 = "DDIR_SYNC",
    data_sync: u32 = "DDIR_DATASYNC",
    sync_file_range: u32 = "DDIR_SYNC_FILE_RANGE",
}

impl Layout {
    /// `version` is fio's own string, such as `fio-3.33` or `fio-3.33-45-gabcdef`.
    pub fn of(version: &str) -> Result<Self, Error> {
        let numbers = version.trim_start_matches("fio-");
        let numbers = numbers.split(|letter: char| !letter.is_ascii_digit());
        let wanted = Vec::from_iter(numbers.take(2)).join(".");
        let row = rows().find(|&row| release(row) == wanted);
        row.and_then(Self::from_row)
            .ok_or_else(|| unsupported(&format!("the memory layout of {version} is not known")))
    }
}

pub fn mismatch(version: &str, what: &str) -> Error {
    unsupported(&format!(
        "this build of {version} does not have that release's memory layout ({what} differs), as \
         happens between releases"
    ))
}

fn unsupported(cause: &str) -> Error {
    let message = format!(
        "{cause}; use a fio release from {} to {}, or add this one: put the row that \
         crates/fio-abi/layout-row prints for its source tree into crates/fio-abi/layouts.csv, and \
         rebuild the plugin",
        rows().next().map_or("", release),
        rows().last().map_or("", release)
    );
    Error::new(libc::ENOTSUP, message)
}

fn rows() -> impl Iterator<Item = &'static str> {
    TABLE.lines().skip(1)
}

fn release(row: &str) -> &str {
    row.split(',').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_release_from_3_19_to_3_42_has_a_whole_row() {
        for minor in 19..=42 {
            assert!(Layout::of(&format!("fio-3.{minor}")).is_ok(), "3.{minor}");
        }
    }

    #[test]
    fn the_table_has_only_columns_that_are_read() {
        let header = TABLE.lines().next().unwrap();
        assert_eq!(Vec::from_iter(header.split(',').skip(1)), COLUMNS);
    }

    #[test]
    fn a_build_between_releases_takes_the_last_release() {
        let layout = Layout::of("fio-3.33-45-gabcdef").unwrap();
        assert_eq!(layout.job_ops.offset(), 189_952);
    }

    #[test]
    fn an_unknown_release_is_refused_with_the_known_ones() {
        for version in ["fio-3.3", "fio-3.330", "fio-4.0", "fio-", "", "release"] {
            let message = Layout::of(version).err().unwrap().message;
            assert!(message.contains("from 3.19 to 3.4"), "{message}");
        }
    }
}
