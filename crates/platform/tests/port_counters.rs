//! A port's counters, on sysfs trees.

use std::fs;

use platform::{System, rdma::PortReading};
use record::PortCounters;

/// The rise on port 2, whose files go from their first text to their second. "" is no file.
fn rise(files: &[(&str, &str, &str)]) -> PortCounters {
    let root = tempfile::tempdir().unwrap();
    let system = System(root.path().into());
    let put = |name: &str, text: &str| {
        let path = system.0.join("sys/class/infiniband/mlx5_0/ports/2");
        let path = path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("{text}\n")).unwrap();
        if text.is_empty() {
            fs::remove_file(path).unwrap();
        }
    };
    files.iter().for_each(|(name, before, _)| put(name, before));
    let reading = PortReading::take(&system, "mlx5_0", 2);
    files.iter().for_each(|(name, _, after)| put(name, after));
    reading.rise(&system)
}

#[test]
fn counters_keep_their_names_and_units_and_data_is_also_given_in_bytes() {
    let found = rise(&[
        ("counters/port_xmit_data", "5000000000", "5000001024"),
        ("counters/port_rcv_data", "7", "10"),
        ("hw_counters/out_of_sequence", "3", "3"),
        ("hw_counters/lifespan", "10", "10"),
        ("../1/hw_counters/of_another_port", "0", "9"),
    ]);
    let expected = PortCounters {
        pause_frames: None,
        port: 2,
        sent_bytes: Some(4096),
        received_bytes: Some(12),
        counters: [
            ("port_rcv_data".into(), Some(3)),
            ("port_xmit_data".into(), Some(1024)),
        ]
        .into(),
        hw_counters: [("out_of_sequence".into(), Some(0))].into(),
    };
    assert_eq!(found, expected);
}

#[test]
fn a_rise_that_cannot_be_known_is_not_guessed() {
    for (name, before, after, expected) in [
        ("counters/port_xmit_data", "9", "4294967295", None),
        ("counters/port_xmit_data", "4294967295", "4294967295", None),
        ("counters/port_xmit_wait", "9", "18446744073709551615", None),
        (
            "counters/port_rcv_packets",
            "4294967295",
            "4294967297",
            Some(2),
        ),
        ("counters/port_rcv_packets", "0", "65535", Some(65535)),
        ("counters/symbol_error", "0", "65535", None),
        ("counters/symbol_error", "0", "255", Some(255)),
        ("counters/link_downed", "255", "255", None),
        ("counters/local_link_integrity_errors", "1", "15", None),
        (
            "counters/port_rcv_data",
            "N/A (no PMA)",
            "N/A (no PMA)",
            None,
        ),
        ("hw_counters/rx_write_requests", "4294967290", "5", None),
        (
            "hw_counters/rx_write_requests",
            "0",
            "4294967295",
            Some(4294967295),
        ),
        ("hw_counters/new", "", "5", None),
        ("hw_counters/gone", "5", "", None),
    ] {
        let found = rise(&[(name, before, after)]);
        assert_eq!((found.sent_bytes, found.received_bytes), (None, None));
        let all = Vec::from_iter(found.counters.values().chain(found.hw_counters.values()));
        assert_eq!(all, [&expected], "{name} from {before} to {after}");
    }
}
