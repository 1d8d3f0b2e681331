//! A port's counters, on sysfs trees.

use std::{collections::BTreeMap, fs};

use platform::{System, rdma::PortReading};
use record::PortCounters;

/// The rise on port 2, whose files go from their first text to their second. "" is no file.
fn rise(files: &[(&str, &str, &str)]) -> PortCounters {
    rise_with(files, &[])
}

/// Each of the interfaces' statistics rises from 1000 by its amount.
fn rise_with(files: &[(&str, &str, &str)], statistics: &[(&str, &str, i64)]) -> PortCounters {
    let read = |times: i64, interface: &str| {
        let own = statistics.iter().filter(|it| it.0 == interface);
        BTreeMap::from_iter(own.map(|it| (it.1.to_owned(), (1000 + times * it.2) as u64)))
    };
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
    put("state", "4: ACTIVE");
    put("../../node_desc", "a card");
    let interfaces = system.interfaces_of("mlx5_0", 2);
    let reading = PortReading::take_with(&system, &|it| read(0, it), "mlx5_0", 2, interfaces);
    files.iter().for_each(|(name, _, after)| put(name, after));
    reading.rise_with(&system, &|it| read(1, it))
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

const ON_ETH0: (&str, &str, &str) = ("gid_attrs/ndevs/0", "eth0", "eth0");

#[test]
fn bytes_are_found_where_each_driver_keeps_them() {
    let bytes = |found: PortCounters| (found.sent_bytes, found.received_bytes);
    let mut bnxt_re = vec![
        ("hw_counters/tx_bytes", "5", "105"),
        ("hw_counters/rx_bytes", "5", "12"),
    ];
    assert_eq!(bytes(rise(&bnxt_re)), (Some(100), Some(7)));
    bnxt_re.push(("counters/port_xmit_data", "0", "26"));
    assert_eq!(bytes(rise(&bnxt_re)), (Some(104), Some(7)));

    let irdma = [
        ("hw_counters/ip4OutOctets", "5", "105"),
        ("hw_counters/ip6OutOctets", "0", "20"),
        ("hw_counters/ip4InOctets", "5", "12"),
        ("hw_counters/ip6InOctets", "9", "1"),
    ];
    assert_eq!(bytes(rise(&irdma)), (Some(120), None));

    let cxgb4 = rise_with(
        &[
            ("../../device/net/eth0/mtu", "1500", "1500"),
            ("../../device/net/eth1/mtu", "1500", "1500"),
            ("../../../../net/eth1/dev_port", "1", "1"),
            ("../../hw_counters/ip4RetransSegs", "1", "4"),
        ],
        &[
            ("eth0", "tx_octets_ok", 1),
            ("eth1", "tx_octets_ok", 100),
            ("eth1", "rx_octets_ok", 7),
        ],
    );
    assert_eq!(cxgb4.hw_counters["ip4RetransSegs"], Some(3));
    assert_eq!(bytes(cxgb4), (Some(100), Some(7)));
}

#[test]
fn pause_frames_are_added_up_under_each_drivers_names() {
    #[rustfmt::skip]
    let drivers = [
        (["rx_global_pause", "tx_global_pause"], "rx_pause_ctrl_phy"),
        (["rx_prio3_pause", "tx_prio3_pause"], "rx_prio3_pause_duration"),
        (["rx_pause_frames", "tx_pfc_frames"], "tx_pfc_ena_frames_pri3"),
        (["tx_pause_frames", "rx_ppp3_frames"], "rx_frames_64"),
        (["link_xoff_rx.nic", "tx_priority_3_xon.nic"], "rx_size_64.nic"),
    ];
    for ([first, second], other) in drivers {
        let frames = |statistics: &[_]| rise_with(&[ON_ETH0], statistics).pause_frames;
        let other = ("eth0", other, 400);
        let (first, fallen) = (("eth0", first, 1), ("eth0", second, -1));
        assert_eq!(frames(&[first, ("eth0", second, 20), other]), Some(21));
        assert_eq!(frames(&[first, fallen]), None);
        assert_eq!(frames(&[other]), None);
    }
}

#[test]
fn the_interfaces_under_a_bond_and_its_vlan_count_once_each() {
    let files = [
        ("gid_attrs/ndevs/0", "bond0", "bond0"),
        ("gid_attrs/ndevs/1", "bond0.7", "bond0.7"),
        ("../../../../net/bond0.7/lower_bond0", "-", "-"),
        ("../../../../net/bond0/lower_eth0", "-", "-"),
        ("../../../../net/bond0/lower_eth1", "-", "-"),
    ];
    let statistics = [("eth0", 1), ("eth1", 20), ("eth2", 400)];
    let statistics = statistics.map(|(interface, rise)| (interface, "rx_pause_frames", rise));
    assert_eq!(rise_with(&files, &statistics).pause_frames, Some(21));
}
