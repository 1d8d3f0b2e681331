//! What the network driver of an RDMA port counts. Drivers agree on no names.

use std::collections::BTreeMap;

/// Link-wide and per-priority pause frames, sent and received, with any priority left out of the
/// name. No frame is in two of a driver's counters, unless it names two priorities.
#[rustfmt::skip]
const PAUSE_FRAMES: [&str; 18] = [
    // mlx5
    "rx_global_pause", "tx_global_pause", "rx_prio_pause", "tx_prio_pause",
    // bnxt_en and cxgb4
    "rx_pause_frames", "tx_pause_frames", "rx_pfc_frames", "tx_pfc_frames", "rx_ppp_frames", "tx_ppp_frames",
    // ice, which is under irdma
    "link_xoff_rx.nic", "link_xoff_tx.nic", "rx_priority__xoff.nic", "tx_priority__xoff.nic",
    "link_xon_rx.nic", "link_xon_tx.nic", "rx_priority__xon.nic", "tx_priority__xon.nic",
];

/// What `ethtool -S` lists for an interface, which is nothing if it cannot be asked.
pub fn interface_statistics(interface: &str) -> BTreeMap<String, u64> {
    ethtool_sys::statistics(interface).unwrap_or_default()
}

pub(crate) fn counts_pause_frames(name: &str) -> bool {
    PAUSE_FRAMES.contains(&&*name.replace(|it: char| it.is_ascii_digit(), ""))
}
