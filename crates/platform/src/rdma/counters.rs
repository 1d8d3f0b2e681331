//! A port's counters, whose names differ by driver and which count for all users of the port.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use record::PortCounters;

use crate::{System, interface::counts_pause_frames, interface_statistics, system::RDMA_DEVICES};

/// The unit of `port_xmit_data` and `port_rcv_data`, in bytes.
const WORD: u64 = 4;
/// The longest `lifespan` that is waited out, in milliseconds.
const LONGEST_LIFESPAN: u64 = 1000;
/// The kernel counts a lifespan in ticks of up to 10 ms, and may add two.
const TWO_TICKS: Duration = Duration::from_millis(20);

/// By name. A counter that cannot be read has no value.
type Values = BTreeMap<String, Option<u64>>;

/// What a network interface's driver counts.
type Statistics<'a> = &'a dyn Fn(&str) -> BTreeMap<String, u64>;

/// Where drivers count the bytes of one direction.
struct ByteCounters {
    standard: &'static str,
    /// bnxt_re has the first. irdma has the others, which add up.
    drivers_own: [&'static str; 3],
    /// cxgb4 counts bytes only for the whole interface.
    interface: &'static str,
}

const SENT: ByteCounters = ByteCounters {
    standard: "port_xmit_data",
    drivers_own: ["tx_bytes", "ip4OutOctets", "ip6OutOctets"],
    interface: "tx_octets_ok",
};
const RECEIVED: ByteCounters = ByteCounters {
    standard: "port_rcv_data",
    drivers_own: ["rx_bytes", "ip4InOctets", "ip6InOctets"],
    interface: "rx_octets_ok",
};

/// The counters of one port at one moment. Each can take a command to the card's firmware.
#[derive(Clone, Debug)]
pub struct PortReading {
    device: String,
    port: u8,
    standard: Values,
    drivers_own: Values,
    /// By the name of each interface that carries the port.
    interfaces: BTreeMap<String, Values>,
}

impl PortReading {
    /// `interfaces` are those of [`System::interfaces_of`].
    pub fn take(system: &System, device: &str, port: u8, interfaces: BTreeSet<String>) -> Self {
        Self::take_with(system, &interface_statistics, device, port, interfaces)
    }

    /// Reads the port again, and says by how much each counter has risen.
    pub fn rise(&self, system: &System) -> PortCounters {
        self.rise_with(system, &interface_statistics)
    }

    pub fn take_with(
        system: &System,
        statistics: Statistics<'_>,
        device: &str,
        port: u8,
        interfaces: BTreeSet<String>,
    ) -> Self {
        let read = |folder: String| {
            let mut names = system.list(&folder, "");
            // This one is a setting: for how long the kernel keeps a reading.
            names.retain(|name| name != "lifespan");
            let value = |name| system.number(&format!("{folder}/{name}"));
            Values::from_iter(names.iter().map(|name| (name.clone(), value(name))))
        };
        let ask = |interface: String| {
            let values = statistics(&interface).into_iter();
            let values = values.map(|(name, value)| (name, Some(value)));
            (interface, values.collect())
        };
        Self {
            device: device.into(),
            port,
            standard: read(format!("{RDMA_DEVICES}/{device}/ports/{port}/counters")),
            drivers_own: read(drivers_folder(system, device, port)),
            interfaces: interfaces.into_iter().map(ask).collect(),
        }
    }

    pub fn rise_with(&self, system: &System, statistics: Statistics<'_>) -> PortCounters {
        self.outwait_kept_reading(system);
        let names = self.interfaces.keys().cloned().collect();
        let mut now = Self::take_with(system, statistics, &self.device, self.port, names);
        for (name, value) in &mut now.standard {
            value.take_if(|value| is_saturated(name, *value));
        }
        let counters = differences(&self.standard, &now.standard);
        let hw_counters = differences(&self.drivers_own, &now.drivers_own);
        let pairs = self.interfaces.values().zip(now.interfaces.values());
        let interfaces =
            Vec::from_iter(pairs.flat_map(|(before, after)| differences(before, after)));
        let of_interfaces = |is_wanted: &dyn Fn(&str) -> bool| {
            let wanted = interfaces.iter().filter(|(name, _)| is_wanted(name));
            total(wanted.map(|(_, rise)| rise))
        };
        let bytes = |names: ByteCounters| {
            let standard = || (*counters.get(names.standard)?)?.checked_mul(WORD);
            let drivers_own = names
                .drivers_own
                .iter()
                .filter_map(|it| hw_counters.get(*it));
            (standard().or_else(|| total(drivers_own)))
                .or_else(|| of_interfaces(&|name| name == names.interface))
        };
        PortCounters {
            port: self.port,
            sent_bytes: bytes(SENT),
            received_bytes: bytes(RECEIVED),
            pause_frames: of_interfaces(&counts_pause_frames),
            counters,
            hw_counters,
        }
    }

    /// A reading that the kernel has kept would miss the job's last packets, or all of a short job's.
    /// The first reading must not wait so: a client has connected by then, and its server's clock runs.
    fn outwait_kept_reading(&self, system: &System) {
        let folder = drivers_folder(system, &self.device, self.port);
        if let Some(lifespan) = system.number::<u64>(&format!("{folder}/lifespan")) {
            thread::sleep(Duration::from_millis(lifespan.min(LONGEST_LIFESPAN)) + TWO_TICKS);
        }
    }
}

/// cxgb4 has such counters only for the whole card.
fn drivers_folder(system: &System, device: &str, port: u8) -> String {
    let of_port = format!("{RDMA_DEVICES}/{device}/ports/{port}/hw_counters");
    match system.0.join(&of_port).exists() {
        true => of_port,
        false => format!("{RDMA_DEVICES}/{device}/hw_counters"),
    }
}

/// `None` unless there are some, and each is known.
fn total<'a>(rises: impl Iterator<Item = &'a Option<u64>>) -> Option<u64> {
    let add = |sum: Option<u64>, rise: Option<u64>| sum?.checked_add(rise?);
    rises.copied().reduce(add)?
}

/// A counter that fell has wrapped or was reset, and sysfs tells neither which nor its width.
fn differences(before: &Values, after: &Values) -> Values {
    let rise = |name| (*after.get(name)?)?.checked_sub((*before.get(name)?)?);
    let names = before.keys().chain(after.keys());
    names.map(|name| (name.clone(), rise(name))).collect()
}

/// InfiniBand's standard counters stop at their highest value.
fn is_saturated(name: &str, value: u64) -> bool {
    let bits = match name {
        "local_link_integrity_errors" | "excessive_buffer_overrun_errors" => 4,
        "link_error_recovery"
        | "link_downed"
        | "port_xmit_constraint_errors"
        | "port_rcv_constraint_errors" => 8,
        "symbol_error"
        | "port_rcv_errors"
        | "port_rcv_remote_physical_errors"
        | "port_rcv_switch_relay_errors"
        | "port_xmit_discards"
        | "VL15_dropped" => 16,
        // The rest have 32 bits, or 64 on a card with extended counters.
        _ => 32,
    };
    value == (1 << bits) - 1 || value == u64::MAX
}
