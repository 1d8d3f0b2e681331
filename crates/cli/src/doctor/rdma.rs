//! RDMA devices: what they lack, their PCIe links, ports, addresses, MTU, on-demand paging and FLUSH.

use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;
use platform::{
    System,
    rdma::{self, Address, Device, Hardware, LinkKind, Obstacle, Pcie, Port, PortState},
};

use super::{
    finding::{Finding, Level},
    libraries,
};

const LARGEST_MTU: u32 = 4096;

/// In `device_cap_flags_ex`.
const GLOBAL_FLUSH: u64 = 1 << 38;
const PERSISTENT_FLUSH: u64 = 1 << 39;
const FIRST_RDMA_CORE_WITH_FLUSH: u32 = 45;

pub struct Card {
    pub device: Device,
    pub hardware: Hardware,
    pub ports: Vec<Port>,
    obstacles: Vec<Obstacle>,
    verbs: Verbs,
    rdma_core: Option<u32>,
}

/// What libibverbs says of a device. The kernel's files tell neither its MTU nor its paging.
#[derive(Clone)]
enum Verbs {
    NoTool,
    CannotOpen,
    Described(String),
}

/// All that is not read from files.
pub struct Tools {
    addresses: Vec<Address>,
    describe: fn(&str) -> Verbs,
    rdma_core: Option<u32>,
}

impl Tools {
    pub fn real() -> Result<Self> {
        let describe = |device: &str| match Command::new("ibv_devinfo")
            .args(["-v", "-d", device])
            .output()
        {
            Err(_) => Verbs::NoTool,
            Ok(output) if output.status.success() => {
                Verbs::Described(String::from_utf8_lossy(&output.stdout).into())
            }
            Ok(_) => Verbs::CannotOpen,
        };
        let addresses = rdma::host_addresses().context("cannot list this host's addresses")?;
        Ok(Self {
            addresses,
            describe,
            rdma_core: libraries::rdma_core(),
        })
    }
}

pub fn cards(system: &System, tools: &Tools) -> Result<Vec<Card>> {
    let card = |device: Device| {
        let verbs = (tools.describe)(&device.name);
        let mut obstacles = device.obstacles(system);
        // What libibverbs does counts for more than what the files suggest.
        let no_provider = Obstacle::NoProvider {
            device: device.name.clone(),
        };
        match verbs {
            Verbs::CannotOpen if obstacles.is_empty() => obstacles.push(no_provider),
            Verbs::Described(_) => obstacles.retain(|obstacle| *obstacle != no_provider),
            _ => {}
        }
        Card {
            ports: device.ports(system, &tools.addresses),
            hardware: device.hardware(system),
            device,
            obstacles,
            verbs,
            rdma_core: tools.rdma_core,
        }
    };
    let devices = rdma::devices(system).context("cannot list this host's RDMA devices")?;
    Ok(devices.into_iter().map(card).collect())
}

pub fn check(cards: &[Card]) -> Vec<Finding> {
    if cards.is_empty() {
        let remedy = "load the card's driver, or add Soft-RoCE: rdma link add rxe0 type rxe netdev INTERFACE";
        return vec![Finding::new(
            Level::Warning,
            "rdma device",
            "there is none, so only shm runs here (sweep --local)",
            remedy,
        )];
    }
    let obstacles = cards
        .iter()
        .flat_map(|card| &card.obstacles)
        .unique()
        .collect_vec();
    let mut findings = Vec::from_iter(obstacles.into_iter().map(|obstacle| {
        Finding::new(
            Level::Warning,
            "rdma access",
            obstacle.to_string(),
            obstacle.remedy(),
        )
    }));
    for card in cards {
        findings.push(device(&card.device));
        findings.extend(pcie(card));
        for port in &card.ports {
            findings.push(state(card, port));
            if port.state == PortState::Active {
                findings.push(address(card, port));
                findings.extend(mtu(card, port));
            }
        }
        findings.extend(paging(card));
        findings.extend(flush(card));
    }
    findings
}

fn device(Device { name, software, .. }: &Device) -> Finding {
    const CHECK: &str = "rdma device";
    match software {
        true => Finding::new(
            Level::Note,
            CHECK,
            format!("{name} is software, whose figures predict no card"),
            "measure on a card before you publish",
        ),
        false => Finding::ok(CHECK, name),
    }
}

fn pcie(card: &Card) -> Option<Finding> {
    const CHECK: &str = "rdma pcie";
    let Pcie { current, best } = card.hardware.pcie?;
    let message = format!("{} has a PCIe link of {current}", card.device.name);
    let fault = match (
        current.lanes < best.lanes,
        current.gigatransfers < best.gigatransfers,
    ) {
        (false, false) => return Some(Finding::ok(CHECK, message)),
        (true, false) => "narrower",
        (false, true) => "slower",
        (true, true) => "narrower and slower",
    };
    Some(Finding::new(
        Level::Warning,
        CHECK,
        format!("{message}, which is {fault} than the {best} that the card can do"),
        "move the card to a slot that has that link, or check the slot's speed and bifurcation in the firmware",
    ))
}

fn state(Card { device, .. }: &Card, port: &Port) -> Finding {
    const CHECK: &str = "rdma port";
    let rate = port.rate.as_ref().filter(|_| !device.software);
    let rate = rate.map(|rate| format!(", {rate}")).unwrap_or_default();
    let (name, number, link) = (&device.name, port.number, &port.link);
    let message = |state: &str| format!("{name} port {number} is {state}: {link}{rate}");
    let interface = port.interfaces.first().map_or("INTERFACE", String::as_str);
    match &port.state {
        PortState::Active => Finding::ok(CHECK, message("ACTIVE")),
        PortState::Init => Finding::new(
            Level::Warning,
            CHECK,
            message("INIT"),
            "start a subnet manager, such as opensm",
        ),
        PortState::Other(state) => Finding::new(
            Level::Warning,
            CHECK,
            message(state),
            format!("check the cable, and: ip link set {interface} up"),
        ),
    }
}

fn address(card: &Card, port: &Port) -> Finding {
    let name = format!("{} port {}", card.device.name, port.number);
    if port.addresses.is_empty() {
        let remedy = match port.interfaces.first() {
            Some(interface) => format!("ip address add ADDRESS/LENGTH dev {interface}"),
            None => "modprobe ib_ipoib, and give the new interface an address".into(),
        };
        return Finding::new(
            Level::Warning,
            "rdma address",
            format!("{name} has no IP address to connect by"),
            remedy,
        );
    }
    let addresses = Vec::from_iter(port.addresses.iter().map(|it| it.ip.to_string())).join(", ");
    Finding::ok(
        "rdma address",
        format!("{name} has {addresses} on {}", port.interfaces.join(", ")),
    )
}

fn mtu(card: &Card, port: &Port) -> Option<Finding> {
    let Verbs::Described(text) = &card.verbs else {
        return None;
    };
    let fields = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim(), value.trim()));
    let (_, mtu) = fields
        .skip_while(|field| *field != ("port", &port.number.to_string()))
        .find(|(name, _)| *name == "active_mtu")?;
    let mtu: u32 = mtu.split_whitespace().next()?.parse().ok()?;
    let message = format!(
        "{} port {} sends packets of {mtu} bytes",
        card.device.name, port.number
    );
    let remedy = match port.interfaces.first() {
        _ if mtu >= LARGEST_MTU => return Some(Finding::ok("rdma mtu", message)),
        Some(interface) if port.link != LinkKind::InfiniBand => {
            format!("on both hosts, with the switches to match: ip link set {interface} mtu 9000")
        }
        _ => "raise the partition's MTU in the subnet manager".into(),
    };
    Some(Finding::new(
        Level::Warning,
        "rdma mtu",
        format!("{message}, where {LARGEST_MTU} is faster"),
        remedy,
    ))
}

fn paging(Card { device, verbs, .. }: &Card) -> Option<Finding> {
    let name = &device.name;
    const CHECK: &str = "rdma paging";
    Some(match verbs {
        Verbs::CannotOpen => return None,
        Verbs::NoTool => Finding::new(
            Level::Note,
            CHECK,
            format!("the MTU, on-demand paging and FLUSH of {name} are unknown"),
            "install ibv_devinfo: apt-get install ibverbs-utils",
        ),
        Verbs::Described(text) if text.split_whitespace().any(|word| word == "ODP_SUPPORT") => {
            Finding::ok(
                CHECK,
                format!("{name} has on-demand paging, which every method but copy needs on fsdax"),
            )
        }
        Verbs::Described(_) => Finding::new(
            Level::Note,
            CHECK,
            format!("{name} has no on-demand paging, so it serves fsdax only with method=copy"),
            "for the other methods, serve device DAX",
        ),
    })
}

fn flush(card: &Card) -> Option<Finding> {
    const CHECK: &str = "rdma flush";
    let Verbs::Described(text) = &card.verbs else {
        return None;
    };
    let flags = text.lines().find_map(|line| {
        let digits = line.trim().strip_prefix("device_cap_flags_ex:")?.trim();
        u64::from_str_radix(digits.strip_prefix("0x")?, 16).ok()
    });
    let name = &card.device.name;
    let note = |message, remedy| Some(Finding::new(Level::Note, CHECK, message, remedy));
    let other_method = "use method=gpspm or method=apm";
    let Some(flags) = flags else {
        let message = format!("ibv_devinfo does not say whether {name} has FLUSH");
        return note(message, "upgrade ibverbs-utils");
    };
    let types = match (flags & GLOBAL_FLUSH != 0, flags & PERSISTENT_FLUSH != 0) {
        (true, true) => "for visibility and for persistence",
        (true, false) => "for visibility only",
        (false, true) => "for persistence only",
        (false, false) => {
            let message = format!("{name} has no FLUSH operation, which method=flush needs");
            return note(message, other_method);
        }
    };
    let message = format!("{name} has FLUSH, {types}");
    match card.rdma_core {
        Some(release @ ..FIRST_RDMA_CORE_WITH_FLUSH) => note(
            format!("{message}, but a client cannot post it with rdma-core {release}"),
            "install rdma-core 45 or later",
        ),
        _ if flags & PERSISTENT_FLUSH == 0 => note(message, other_method),
        _ => Some(Finding::ok(CHECK, message)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::{assert_found, host};

    /// Two cards, and all that they need but the files whose names end in `missing`.
    fn findings_without(missing: &str, describe: fn(&str) -> Verbs) -> Vec<Finding> {
        #[rustfmt::skip]
        let mut files = vec![
            ("sys/class/infiniband/mlx5_0/node_desc", "host mlx5_0\n"),
            ("sys/class/infiniband/mlx5_0/device/driver", "-> ../mlx5_core"),
            ("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("sys/class/infiniband/mlx5_0/ports/1/link_layer", "Ethernet\n"),
            ("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "ens1\n"),
            ("sys/class/infiniband/mlx4_0/node_desc", "host mlx4_0\n"),
            ("sys/class/infiniband/mlx4_0/ports/1/state", "2: INIT\n"),
            ("sys/class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE\n"),
            ("sys/class/infiniband/mlx4_0/device/net/ib0", ""),
            ("sys/class/infiniband/mlx4_0/device/net/ib1", ""),
            ("sys/class/net/ib0/dev_port", "0\n"),
            ("sys/class/net/ib1/dev_port", "1\n"),
            ("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx4_0\n"),
            ("sys/class/infiniband_verbs/uverbs1/ibdev", "mlx5_0\n"),
            ("dev/infiniband/uverbs0", ""),
            ("dev/infiniband/uverbs1", ""),
            ("dev/infiniband/rdma_cm", ""),
            ("etc/libibverbs.d/mlx4.driver", "driver mlx4\n"),
            ("etc/libibverbs.d/mlx5.driver", "driver mlx5\n"),
        ];
        files.retain(|(path, _)| !path.ends_with(missing));
        let (_root, system) = host(&files);
        let addresses = [("ens1", "192.0.2.7"), ("ib0", "192.0.2.8")]
            .map(|(name, ip)| Address {
                ip: ip.parse().unwrap(),
                interface: name.into(),
            })
            .into();
        check(
            &cards(
                &system,
                &Tools {
                    addresses,
                    describe,
                    rdma_core: None,
                },
            )
            .unwrap(),
        )
    }

    fn findings(describe: fn(&str) -> Verbs) -> Vec<Finding> {
        findings_without("nothing", describe)
    }

    #[test]
    fn each_missing_part_is_named_once_and_alone() {
        for (missing, words) in [
            (
                "rdma_cm",
                ["/dev/infiniband/rdma_cm is missing", "modprobe rdma_ucm"],
            ),
            (
                "uverbs1",
                ["/dev/infiniband/uverbs1 is missing", "modprobe ib_uverbs"],
            ),
            (
                "uverbs0/ibdev",
                ["/dev/infiniband/uverbs* is missing", "modprobe ib_uverbs"],
            ),
            (
                "mlx5.driver",
                ["provider that can open mlx5_0", "ibverbs-providers"],
            ),
        ] {
            let mut findings = findings_without(missing, |_| Verbs::NoTool);
            findings.retain(|finding| finding.check == "rdma access");
            assert_found(&findings, Level::Warning, &words);
            assert_eq!(findings.len(), 1, "{findings:#?}");
        }
    }

    #[test]
    fn each_port_gets_its_own_remedy() {
        let findings = findings(|device| {
            let paging = if device == "mlx5_0" {
                "ODP_SUPPORT"
            } else {
                "NO SUPPORT"
            };
            Verbs::Described(format!(
                "general_odp_caps:\n\t{paging}\nport:\t1\n\tactive_mtu:\t1024 (3)\nport:\t2\n\tactive_mtu:\t4096 (5)\n"
            ))
        });
        assert_found(
            &findings,
            Level::Ok,
            &["mlx5_0 port 1 has 192.0.2.7 on ens1"],
        );
        assert_found(
            &findings,
            Level::Warning,
            &[
                "mlx5_0 port 1 sends packets of 1024",
                "ip link set ens1 mtu 9000",
            ],
        );
        assert_found(&findings, Level::Ok, &["mlx5_0 has on-demand paging"]);
        assert_found(
            &findings,
            Level::Warning,
            &["mlx4_0 port 1 is INIT", "subnet manager"],
        );
        assert_found(
            &findings,
            Level::Warning,
            &["mlx4_0 port 2 has no IP address", "dev ib1"],
        );
        assert_found(
            &findings,
            Level::Ok,
            &["mlx4_0 port 2 sends packets of 4096"],
        );
        assert_found(&findings, Level::Note, &["mlx4_0 has no on-demand paging"]);
    }

    #[test]
    fn flush_takes_the_card_and_the_library() {
        for (flags, release, level, words) in [
            (
                "0x1C001223C76",
                56,
                Level::Ok,
                "for visibility and for persistence",
            ),
            (
                "0x1C001223C76",
                44,
                Level::Note,
                "cannot post it with rdma-core 44",
            ),
            ("0x4001223C76", 45, Level::Note, "for visibility only"),
            ("0x10001223C76", 56, Level::Note, "rxe0 has no FLUSH"),
            ("", 56, Level::Note, "does not say"),
        ] {
            let card = Card {
                device: Device {
                    name: "rxe0".into(),
                    numa_node: None,
                    software: true,
                },
                hardware: Hardware::default(),
                obstacles: Vec::new(),
                verbs: Verbs::Described(format!("\tdevice_cap_flags_ex:\t\t{flags}\n")),
                rdma_core: Some(release),
                ports: Vec::new(),
            };
            assert_found(&check(&[card]), level, &[words]);
        }
    }

    /// Of a card that can do x16 at 16 GT/s, with its link's files in `folder`.
    fn pcie_findings(description: &str, folder: &str, speed: &str, width: &str) -> Vec<Finding> {
        let files = [
            ("node_desc".into(), description),
            (format!("{folder}/max_link_speed"), "16.0 GT/s PCIe\n"),
            (format!("{folder}/max_link_width"), "16\n"),
            (format!("{folder}/current_link_speed"), speed),
            (format!("{folder}/current_link_width"), width),
        ];
        let files = files.map(|(name, text)| (format!("sys/class/infiniband/card0/{name}"), text));
        let (_root, system) = host(&files.each_ref().map(|(path, text)| (&**path, *text)));
        let tools = Tools {
            addresses: Vec::new(),
            describe: |_| Verbs::NoTool,
            rdma_core: None,
        };
        let mut findings = check(&cards(&system, &tools).unwrap());
        findings.retain(|finding| finding.check == "rdma pcie");
        findings
    }

    #[test]
    fn a_pcie_link_below_the_cards_best_is_named() {
        #[rustfmt::skip]
        let cases = [
            ("device", "16.0 GT/s PCIe", "16", Level::Ok, "card0 has a PCIe link of x16 at 16 GT/s"),
            ("device", "16.0 GT/s PCIe", "8", Level::Warning, "x8 at 16 GT/s, which is narrower than the x16 at 16 GT/s"),
            ("device", "8 GT/s", "16", Level::Warning, "x16 at 8 GT/s, which is slower than"),
            ("device/physfn", "2.5 GT/s PCIe", "4", Level::Warning, "x4 at 2.5 GT/s, which is narrower and slower"),
        ];
        for (folder, speed, width, level, words) in cases {
            assert_found(
                &pcie_findings("host", folder, speed, width),
                level,
                &[words],
            );
        }
        for (description, speed, width) in [
            ("host", "Unknown", "16"),
            ("host", "8.0 GT/s PCIe", "0"),
            ("rxe", "8.0 GT/s PCIe", "4"),
        ] {
            assert!(pcie_findings(description, "device", speed, width).is_empty());
        }
    }

    #[test]
    fn what_cannot_be_asked_is_not_guessed() {
        assert_found(
            &findings(|_| Verbs::NoTool),
            Level::Note,
            &["unknown", "ibverbs-utils"],
        );
        assert_found(
            &findings(|_| Verbs::CannotOpen),
            Level::Warning,
            &["provider that can open mlx5_0", "ibverbs-providers"],
        );
    }
}
