//! A port's counters, whose names differ by driver and which count for all users of the port.

use std::{collections::BTreeMap, thread, time::Duration};

use record::PortCounters;

use crate::{System, system::RDMA_DEVICES};

/// The unit of `port_xmit_data` and `port_rcv_data`, in bytes.
const WORD: u64 = 4;
/// The longest `lifespan` that is waited out, in milliseconds.
const LONGEST_LIFESPAN: u64 = 1000;
/// The kernel counts a lifespan in ticks of up to 10 ms, and may add two.
const TWO_TICKS: Duration = Duration::from_millis(20);

/// By name. A counter that cannot be read has no value.
type Values = BTreeMap<String, Option<u64>>;

/// The counters of one port at one moment. Each can take a command to the card's firmware.
#[derive(Clone, Debug)]
pub struct PortReading {
    device: String,
    port: u8,
    standard: Values,
    drivers_own: Values,
}

impl PortReading {
    pub fn take(system: &System, device: &str, port: u8) -> Self {
        let read = |folder| {
            let folder = format!("{RDMA_DEVICES}/{device}/ports/{port}/{folder}");
            let mut names = system.list(&folder, "");
            // This one is a setting: for how long the kernel keeps a reading.
            names.retain(|name| name != "lifespan");
            let value = |name| system.number(&format!("{folder}/{name}"));
            Values::from_iter(names.iter().map(|name| (name.clone(), value(name))))
        };
        Self {
            device: device.into(),
            port,
            standard: read("counters"),
            drivers_own: read("hw_counters"),
        }
    }

    /// Reads the port again, and says by how much each counter has risen.
    pub fn rise(&self, system: &System) -> PortCounters {
        self.outwait_kept_reading(system);
        let mut now = Self::take(system, &self.device, self.port);
        for (name, value) in &mut now.standard {
            value.take_if(|value| is_saturated(name, *value));
        }
        let counters = differences(&self.standard, &now.standard);
        let bytes = |name| (*counters.get(name)?)?.checked_mul(WORD);
        PortCounters {
            port: self.port,
            sent_bytes: bytes("port_xmit_data"),
            received_bytes: bytes("port_rcv_data"),
            hw_counters: differences(&self.drivers_own, &now.drivers_own),
            counters,
            pause_frames: None,
        }
    }

    /// A reading that the kernel has kept would miss the job's last packets, or all of a short job's.
    /// The first reading must not wait so: a client has connected by then, and its server's clock runs.
    fn outwait_kept_reading(&self, system: &System) {
        let Self { device, port, .. } = self;
        let file = format!("{RDMA_DEVICES}/{device}/ports/{port}/hw_counters/lifespan");
        if let Some(lifespan) = system.number::<u64>(&file) {
            thread::sleep(Duration::from_millis(lifespan.min(LONGEST_LIFESPAN)) + TWO_TICKS);
        }
    }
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
