//! All that an engine assumes of fio. A type is written without names, qualifiers or signs, since
//! those change nothing in memory, and `|` separates types that serve equally well.

use std::collections::BTreeMap;

/// Offsets (`struct.member`), sizes (`struct.sizeof`) and constants, by name.
pub type Values = BTreeMap<String, u32>;

const BYTES: &str = "*void|*char";
const ON_JOB: &str = "fn(*thread_data) int32";
const ON_UNIT: &str = "fn(*thread_data, *io_u) int32";
const ON_FILE: &str = "fn(*thread_data, *fio_file) int32";

/// The members whose offsets a layout gives.
#[rustfmt::skip]
pub const MEMBERS: [(&str, &str); 54] = [
    ("thread_data.o", "thread_options"),
    ("thread_data.eo", BYTES),
    ("thread_data.thread_number", "int32"),
    ("thread_data.subjob_number", "int32"),
    ("thread_data.error", "int32"),
    ("thread_data.done", "int32"),
    ("thread_data.orig_buffer", BYTES),
    ("thread_data.orig_buffer_size", "int64"),
    ("thread_data.terminate", "bool|int32"),
    ("thread_data.io_ops", "*ioengine_ops"),
    ("thread_data.last_issue", "timespec"),
    ("thread_data.verror", "char[128]"),
    ("thread_options.ddir_seq_add", "int64"),
    ("ioengine_ops.name", "*char"),
    ("ioengine_ops.version", "int32"),
    ("ioengine_ops.flags", "int32"),
    ("ioengine_ops.init", ON_JOB),
    ("ioengine_ops.post_init", ON_JOB),
    ("ioengine_ops.prep", ON_UNIT),
    ("ioengine_ops.queue", ON_UNIT),
    ("ioengine_ops.commit", ON_JOB),
    ("ioengine_ops.getevents", "fn(*thread_data, int32, int32, *timespec) int32"),
    ("ioengine_ops.event", "fn(*thread_data, int32) *io_u"),
    ("ioengine_ops.cleanup", "fn(*thread_data) void"),
    ("ioengine_ops.open_file", ON_FILE),
    ("ioengine_ops.unlink_file", ON_FILE),
    ("ioengine_ops.get_file_size", ON_FILE),
    ("ioengine_ops.io_u_init", ON_UNIT),
    ("ioengine_ops.io_u_free", "fn(*thread_data, *io_u) void"),
    ("ioengine_ops.option_struct_size", "int32"),
    ("ioengine_ops.options", "*fio_option"),
    ("io_u.start_time", "timespec"),
    ("io_u.issue_time", "timespec"),
    ("io_u.ddir", "int32"),
    ("io_u.buflen", "int64"),
    ("io_u.offset", "int64"),
    ("io_u.buf", BYTES),
    ("io_u.xfer_buf", BYTES),
    ("io_u.xfer_buflen", "int64"),
    ("io_u.error", "int32"),
    ("io_u.index", "int32"),
    ("fio_file.filetype", "int32"),
    ("fio_file.file_name", "*char"),
    ("fio_file.real_file_size", "int64"),
    ("fio_file.file_offset", "int64"),
    ("fio_file.io_size", "int64"),
    ("fio_option.name", "*char"),
    ("fio_option.lname", "*char"),
    ("fio_option.type", "int32"),
    ("fio_option.off1", "int32"),
    ("fio_option.help", "*char"),
    ("fio_option.def", "*char"),
    ("fio_option.posval", "value_pair[32]"),
    ("fio_option.category", "int64"),
];

/// The structs whose sizes a layout gives.
pub const SIZES: [&str; 3] = ["ioengine_ops", "fio_option", "value_pair"];

/// The constants that a layout gives.
pub const CONSTANTS: [&str; 20] = [
    "FIO_OPT_STR",
    "FIO_OPT_STR_VAL",
    "FIO_OPT_STR_VAL_TIME",
    "FIO_OPT_STR_STORE",
    "FIO_OPT_RANGE",
    "FIO_OPT_INT",
    "FIO_OPT_ULL",
    "FIO_OPT_BOOL",
    "FIO_OPT_STR_SET",
    "FIO_OPT_STR_VAL_ZONE",
    "__FIO_OPT_C_ENGINE",
    "DDIR_READ",
    "DDIR_WRITE",
    "DDIR_SYNC",
    "DDIR_DATASYNC",
    "DDIR_SYNC_FILE_RANGE",
    "FIO_DISKLESSIO",
    "FIO_NOEXTEND",
    "FIO_NODISKUTIL",
    "FIO_ASYNCIO_SETS_ISSUE_TIME",
];

/// A macro, and so not in DWARF. Every table of fio's own engines holds it.
pub const INTERFACE_VERSION: &str = "FIO_IOOPS_VERSION";

// Some releases lack these.
pub const OPTIONAL_CONSTANTS: [&str; 2] = ["FIO_OPT_STR_VAL_ZONE", "FIO_ASYNCIO_SETS_ISSUE_TIME"];
/// 3.42 has brought the first, and renamed the second to the third.
pub const OPTIONAL_FUNCTIONS: [&str; 3] = ["td_ramp_period_init", "in_ramp_time", "in_ramp_period"];

/// Members that must lie so many bytes after another, or after their struct's start.
pub const FIXED_MEMBERS: [(&str, &str, Option<&str>, u32); 12] = [
    ("ioengine_ops.list", "flist_head", None, 0),
    ("flist_head.next", "*flist_head", None, 0),
    ("flist_head.prev", "*flist_head", None, 8),
    ("timespec.tv_sec", "int64", None, 0),
    ("timespec.tv_nsec", "int64", None, 8),
    ("value_pair.ival", "*char", None, 0),
    ("value_pair.oval", "int64|int32", None, 8),
    ("fio_option.off2", "int32", Some("fio_option.off1"), 4),
    ("fio_option.off3", "int32", Some("fio_option.off1"), 8),
    ("fio_option.off4", "int32", Some("fio_option.off1"), 12),
    ("fio_option.off5", "int32", Some("fio_option.off1"), 16),
    ("fio_option.off6", "int32", Some("fio_option.off1"), 20),
];

pub const FIXED_CONSTANTS: [(&str, u32); 6] = [
    ("FIO_Q_COMPLETED", 0),
    ("FIO_Q_QUEUED", 1),
    ("FIO_Q_BUSY", 2),
    ("DDIR_INVAL", u32::MAX),
    ("FIO_TYPE_FILE", 1),
    ("FIO_TYPE_PIPE", 4),
];

/// The functions and variables that an engine uses.
#[rustfmt::skip]
pub const SYMBOLS: [(&str, &str); 20] = [
    ("fio_gettime", "fn(*timespec, *void) void"),
    ("fio_option_find", "fn(*char) *fio_option"),
    ("__fio_option_is_set", "fn(*thread_options, int32) bool"),
    ("fio_mark_td_terminate", "fn(*thread_data) void"),
    ("io_u_queued", "fn(*thread_data, *io_u) void"),
    ("io_u_mark_submit", "fn(*thread_data, int32) void"),
    ("io_u_queued_complete", "fn(*thread_data, int32) int32"),
    ("regrow_logs", "fn(*thread_data) void"),
    ("td_io_commit", "fn(*thread_data) void"),
    ("td_io_getevents", "fn(*thread_data, int32, int32, *timespec) int32"),
    ("reset_all_stats", "fn(*thread_data) void"),
    ("td_ramp_period_init", ON_JOB),
    ("in_ramp_time", "fn(*thread_data) bool"),
    ("in_ramp_period", "fn(*thread_data) bool"),
    ("register_ioengine", "fn(*ioengine_ops) void"),
    ("unregister_ioengine", "fn(*ioengine_ops) void"),
    ("log_err", "fn(*char, ...) int64"),
    ("is_backend", "bool|int32"),
    ("log_syslog", "bool|int32"),
    ("read_only", "bool|int32"),
];

/// The names of a layout's values, in the table's order.
pub fn names() -> impl Iterator<Item = String> {
    let members = MEMBERS.map(|(name, _)| name.to_owned());
    let sizes = SIZES.map(|name| format!("{name}.sizeof"));
    [INTERFACE_VERSION.to_owned()]
        .into_iter()
        .chain(members)
        .chain(sizes)
        .chain(CONSTANTS.map(String::from))
}

/// Whether the type that fio has can stand for the one that is `needed`. An array may be longer.
pub fn serves(found: &str, needed: &str) -> bool {
    fn as_array(text: &str) -> Option<(&str, u64)> {
        let (element, length) = text.strip_suffix(']')?.rsplit_once('[')?;
        Some((element, length.parse().ok()?))
    }
    match as_array(found).zip(as_array(needed)) {
        Some((found, needed)) => found.0 == needed.0 && found.1 >= needed.1,
        None => needed.split('|').any(|one| one == found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_type_or_a_longer_array_serves() {
        assert!(serves("*char", BYTES) && serves("char[256]", "char[128]"));
        for (found, needed) in [
            ("char[64]", "char[128]"),
            ("int32[128]", "char[128]"),
            ("*char", "char[128]"),
            ("int64", "int32"),
            (ON_UNIT, ON_JOB),
        ] {
            assert!(!serves(found, needed), "{found} for {needed}");
        }
    }
}
