//! Where each fio release keeps the fields that the engine needs. `layouts.csv` has a row for each.
#![forbid(unsafe_code)]

use crate::error::{Error, Result, failure};

const TABLE: &str = include_str!("layouts.csv");

macro_rules! layout {
    ($($field:ident = $column:literal,)+) => {
        /// Byte offsets, sizes and constants.
        pub struct Layout {
            $(pub $field: usize,)+
        }

        impl Layout {
            fn from_row(row: &str) -> Option<Self> {
                let cell = |column: &str| {
                    let mut cells = TABLE.lines().next()?.split(',').zip(row.split(','));
                    cells.find(|&(name, _)| name == column)?.1.parse().ok()
                };
                Some(Self { $($field: cell($column)?,)+ })
            }
        }
    };
}

layout! {
    ops_version_number = "FIO_IOOPS_VERSION",
    job_options = "thread_data.o",
    job_engine_options = "thread_data.eo",
    job_number = "thread_data.thread_number",
    job_clone = "thread_data.subjob_number",
    job_error = "thread_data.error",
    job_done = "thread_data.done",
    job_buffers = "thread_data.orig_buffer",
    job_buffers_size = "thread_data.orig_buffer_size",
    job_terminate = "thread_data.terminate",
    job_ops = "thread_data.io_ops",
    job_engine = "thread_data.io_ops_data",
    job_error_text = "thread_data.verror",
    ops_size = "ioengine_ops.sizeof",
    ops_name = "ioengine_ops.name",
    ops_version = "ioengine_ops.version",
    ops_flags = "ioengine_ops.flags",
    ops_init = "ioengine_ops.init",
    ops_post_init = "ioengine_ops.post_init",
    ops_prep = "ioengine_ops.prep",
    ops_queue = "ioengine_ops.queue",
    ops_commit = "ioengine_ops.commit",
    ops_getevents = "ioengine_ops.getevents",
    ops_event = "ioengine_ops.event",
    ops_cleanup = "ioengine_ops.cleanup",
    ops_open_file = "ioengine_ops.open_file",
    ops_unlink_file = "ioengine_ops.unlink_file",
    ops_get_file_size = "ioengine_ops.get_file_size",
    ops_io_u_init = "ioengine_ops.io_u_init",
    ops_io_u_free = "ioengine_ops.io_u_free",
    ops_options_size = "ioengine_ops.option_struct_size",
    ops_options = "ioengine_ops.options",
    io_start_time = "io_u.start_time",
    io_issue_time = "io_u.issue_time",
    io_direction = "io_u.ddir",
    io_length = "io_u.buflen",
    io_offset = "io_u.offset",
    io_buffer = "io_u.buf",
    io_transfer_buffer = "io_u.xfer_buf",
    io_transfer_length = "io_u.xfer_buflen",
    io_error = "io_u.error",
    io_index = "io_u.index",
    file_type = "fio_file.filetype",
    file_name = "fio_file.file_name",
    file_size = "fio_file.real_file_size",
    file_offset = "fio_file.file_offset",
    file_io_size = "fio_file.io_size",
    option_size = "fio_option.sizeof",
    option_name = "fio_option.name",
    option_long_name = "fio_option.lname",
    option_type = "fio_option.type",
    option_offsets = "fio_option.off1",
    option_help = "fio_option.help",
    option_default = "fio_option.def",
    option_choices = "fio_option.posval",
    option_category = "fio_option.category",
    choice_size = "value_pair.sizeof",
    type_choice = "FIO_OPT_STR",
    type_text = "FIO_OPT_STR_STORE",
    type_int = "FIO_OPT_INT",
    type_bool = "FIO_OPT_BOOL",
    category_engine = "FIO_OPT_C_ENGINE",
    read = "DDIR_READ",
    write = "DDIR_WRITE",
    sync = "DDIR_SYNC",
    data_sync = "DDIR_DATASYNC",
    sync_file_range = "DDIR_SYNC_FILE_RANGE",
}

impl Layout {
    /// `version` is fio's own string, such as `fio-3.33` or `fio-3.33-45-gabcdef`.
    pub fn of(version: &str) -> Result<Self> {
        let mut numbers = version
            .trim_start_matches("fio-")
            .split(|letter: char| !letter.is_ascii_digit());
        let wanted = format!(
            "{}.{}",
            numbers.next().unwrap_or_default(),
            numbers.next().unwrap_or_default()
        );
        let row = rows().find(|&row| release(row) == wanted);
        row.and_then(Self::from_row).ok_or_else(|| {
            failure!(
                ENOTSUP,
                "the memory layout of {version} is not known; {}",
                remedy()
            )
        })
    }
}

pub fn mismatch(version: &str, what: &str) -> Error {
    failure!(
        ENOTSUP,
        "this build of {version} does not have that release's memory layout ({what} differs), as \
         happens between releases; {}",
        remedy()
    )
}

fn remedy() -> String {
    format!(
        "use a fio release from {} to {}, or add this one: put the row that tools/layout-row \
         prints for its source tree into src/fio/layouts.csv, and rebuild fiorpma",
        rows().next().map_or("", release),
        rows().last().map_or("", release)
    )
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
    fn a_build_between_releases_takes_the_last_release() {
        assert_eq!(Layout::of("fio-3.33-45-gabcdef").unwrap().job_ops, 189_952);
    }

    #[test]
    fn an_unknown_release_is_refused_with_the_known_ones() {
        for version in ["fio-3.3", "fio-3.330", "fio-4.0", "fio-", "", "release"] {
            let message = Layout::of(version).err().unwrap().message;
            assert!(message.contains("from 3.19 to 3.4"), "{message}");
        }
    }
}
