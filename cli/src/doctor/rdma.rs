//! RDMA devices: ports, addresses, MTU and on-demand paging.

use std::{net::IpAddr, process::Command};

use platform::System;

use super::{Finding, Level};

const DEVICES: &str = "sys/class/infiniband";
const LARGEST_MTU: u32 = 4096;

pub struct Card {
    pub name: String,
    pub numa_node: Option<u32>,
    software: bool,
    verbs: Verbs,
    ports: Vec<Port>,
}

/// What libibverbs says of a device. The kernel's files tell neither its MTU nor its paging.
#[derive(Clone)]
enum Verbs {
    NoTool,
    CannotOpen,
    Described(String),
}

struct Port {
    number: String,
    state: String,
    link_layer: String,
    rate: Option<String>,
    interfaces: Vec<String>,
    addresses: Vec<IpAddr>,
}

/// All that is not read from files.
pub struct Tools {
    addresses: Vec<(String, IpAddr)>,
    describe: fn(&str) -> Verbs,
}

impl Tools {
    pub fn real() -> Self {
        let interfaces = if_addrs::get_if_addrs()
            .unwrap_or_default()
            .into_iter()
            .filter(|it| !it.is_link_local());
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
        Self {
            addresses: interfaces.map(|it| (it.name.clone(), it.ip())).collect(),
            describe,
        }
    }
}

pub fn cards(system: &System, tools: &Tools) -> Vec<Card> {
    let card = |name: String| {
        let device = format!("{DEVICES}/{name}");
        let described = system
            .read(&format!("{device}/node_desc"))
            .unwrap_or_default();
        Card {
            numa_node: system
                .read(&format!("{device}/device/numa_node"))
                .and_then(|node| node.parse().ok()),
            software: described == "rxe" || described.starts_with("Software iWARP"),
            verbs: (tools.describe)(&name),
            ports: system
                .list(&format!("{device}/ports"), "")
                .into_iter()
                .map(|number| port(system, tools, &device, number))
                .collect(),
            name,
        }
    };
    system.list(DEVICES, "").into_iter().map(card).collect()
}

fn port(system: &System, tools: &Tools, device: &str, number: String) -> Port {
    let folder = format!("{device}/ports/{number}");
    let read = |name: &str| system.read(&format!("{folder}/{name}"));
    // Ethernet names its interfaces beside its GIDs. IP over InfiniBand counts the card's ports
    // from 0.
    let by_gid = system
        .list(&format!("{folder}/gid_attrs/ndevs"), "")
        .into_iter()
        .filter_map(|gid| read(&format!("gid_attrs/ndevs/{gid}")));
    let mut interfaces = crate::distinct(by_gid);
    if interfaces.is_empty() {
        let index = number
            .parse::<u32>()
            .ok()
            .map(|number| number.saturating_sub(1).to_string());
        interfaces = system.list(&format!("{device}/device/net"), "");
        interfaces
            .retain(|name| system.read(&format!("{device}/device/net/{name}/dev_port")) == index);
    }
    Port {
        state: read("state")
            .and_then(|state| Some(state.split_once(": ")?.1.into()))
            .unwrap_or_else(|| "unknown".into()),
        link_layer: read("link_layer").unwrap_or_default(),
        rate: read("rate"),
        addresses: tools
            .addresses
            .iter()
            .filter(|(name, _)| interfaces.contains(name))
            .map(|(_, address)| *address)
            .collect(),
        interfaces,
        number,
    }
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
    let mut findings = Vec::new();
    for card in cards {
        findings.push(device(card));
        for port in &card.ports {
            findings.push(state(card, port));
            if port.state == "ACTIVE" {
                findings.push(address(card, port));
                findings.extend(mtu(card, port));
            }
        }
        findings.extend(paging(card));
    }
    findings
}

fn device(
    Card {
        name,
        verbs,
        software,
        ..
    }: &Card,
) -> Finding {
    const CHECK: &str = "rdma device";
    match verbs {
        Verbs::CannotOpen => {
            let remedy = "install ibverbs-providers, load ib_uverbs and rdma_ucm, and check the permissions in /dev/infiniband";
            Finding::new(
                Level::Warning,
                CHECK,
                format!("libibverbs cannot open {name}"),
                remedy,
            )
        }
        _ if *software => Finding::new(
            Level::Note,
            CHECK,
            format!("{name} is software, whose figures predict no card"),
            "measure on a card before you publish",
        ),
        _ => Finding::ok(CHECK, name),
    }
}

fn state(
    card: &Card,
    Port {
        number,
        state,
        link_layer,
        rate,
        interfaces,
        ..
    }: &Port,
) -> Finding {
    let rate = rate
        .as_ref()
        .filter(|_| !card.software)
        .map(|rate| format!(", {rate}"))
        .unwrap_or_default();
    let message = format!("{} port {number} is {state}: {link_layer}{rate}", card.name);
    let interface = interfaces.first().map_or("INTERFACE", String::as_str);
    match state.as_str() {
        "ACTIVE" => Finding::ok("rdma port", message),
        "INIT" => Finding::new(
            Level::Warning,
            "rdma port",
            message,
            "start a subnet manager, such as opensm",
        ),
        _ => Finding::new(
            Level::Warning,
            "rdma port",
            message,
            format!("check the cable, and: ip link set {interface} up"),
        ),
    }
}

fn address(card: &Card, port: &Port) -> Finding {
    let name = format!("{} port {}", card.name, port.number);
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
    let addresses = Vec::from_iter(port.addresses.iter().map(IpAddr::to_string)).join(", ");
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
        .skip_while(|field| *field != ("port", &port.number))
        .find(|(name, _)| *name == "active_mtu")?;
    let mtu: u32 = mtu.split_whitespace().next()?.parse().ok()?;
    let message = format!(
        "{} port {} sends packets of {mtu} bytes",
        card.name, port.number
    );
    let remedy = match port.interfaces.first() {
        _ if mtu >= LARGEST_MTU => return Some(Finding::ok("rdma mtu", message)),
        Some(interface) if port.link_layer == "Ethernet" => {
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

fn paging(Card { name, verbs, .. }: &Card) -> Option<Finding> {
    const CHECK: &str = "rdma paging";
    Some(match verbs {
        Verbs::CannotOpen => return None,
        Verbs::NoTool => Finding::new(
            Level::Note,
            CHECK,
            format!("the MTU and on-demand paging of {name} are unknown"),
            "install ibv_devinfo: apt-get install ibverbs-utils",
        ),
        Verbs::Described(text) if text.split_whitespace().any(|word| word == "ODP_SUPPORT") => {
            Finding::ok(
                CHECK,
                format!("{name} has on-demand paging, which fsdax needs"),
            )
        }
        Verbs::Described(_) => Finding::new(
            Level::Note,
            CHECK,
            format!("{name} has no on-demand paging, so it cannot serve fsdax"),
            "serve device DAX",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::{assert_found, host};

    fn findings(describe: fn(&str) -> Verbs) -> Vec<Finding> {
        let (_root, system) = host(&[
            ("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            (
                "sys/class/infiniband/mlx5_0/ports/1/link_layer",
                "Ethernet\n",
            ),
            (
                "sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0",
                "ens1\n",
            ),
            ("sys/class/infiniband/mlx4_0/ports/1/state", "2: INIT\n"),
            ("sys/class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE\n"),
            ("sys/class/infiniband/mlx4_0/device/net/ib0/dev_port", "0\n"),
            ("sys/class/infiniband/mlx4_0/device/net/ib1/dev_port", "1\n"),
        ]);
        let addresses = [("ens1", "192.0.2.7"), ("ib0", "192.0.2.8")]
            .map(|(name, ip)| (name.into(), ip.parse().unwrap()))
            .into();
        check(&cards(
            &system,
            &Tools {
                addresses,
                describe,
            },
        ))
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
    fn what_cannot_be_asked_is_not_guessed() {
        assert_found(
            &findings(|_| Verbs::NoTool),
            Level::Note,
            &["unknown", "ibverbs-utils"],
        );
        assert_found(
            &findings(|_| Verbs::CannotOpen),
            Level::Warning,
            &["cannot open mlx5_0", "ibverbs-providers"],
        );
    }
}
