//! All that someone without this host needs to know of it, as text to paste.

use itertools::Itertools;
use platform::{System, rdma::Hardware};
use record::Link;

use super::{finding::Finding, jobs::Series, libraries, rdma::Card};

const SOFTWARE: [&str; 6] = [
    "fiorpma",
    "fio",
    "plugin",
    "librpma",
    "locked memory",
    "io_uring",
];

pub fn write(system: &System, findings: &[Finding], cards: &[Card], all: &[Series]) -> String {
    let software = findings.iter().filter(|it| SOFTWARE.contains(&&*it.check));
    let mut lines = Vec::from_iter(software.map(|it| format!("{}: {}", it.check, it.message)));
    let distribution = system.read("etc/os-release").and_then(|text| {
        let name = text
            .lines()
            .find_map(|it| it.strip_prefix("PRETTY_NAME="))?;
        Some(name.trim_matches('"').to_owned())
    });
    let host = [
        ("rdma-core", libraries::rdma_core().map(|it| it.to_string())),
        ("kernel", system.read("proc/sys/kernel/osrelease")),
        ("system", distribution),
        ("cpu", system.cpu_model()),
    ];
    lines.extend(host.map(|(name, it)| format!("{name}: {}", it.as_deref().unwrap_or("unknown"))));
    lines.extend(cards.is_empty().then(|| "card: none".into()));
    for Card {
        device,
        hardware,
        ports,
        ..
    } in cards
    {
        lines.push(match device.software {
            true => format!("card {}: software", device.name),
            false => format!("card {}: {}", device.name, describe_hardware(hardware)),
        });
        for port in ports {
            let rate = port.rate.as_deref().unwrap_or("an unknown rate");
            let (number, link, state) = (port.number, &port.link, &port.state);
            lines.push(format!("  port {number}: {link}, {rate}, {state:?}"));
        }
    }
    for series in all {
        lines.push(format!("trials on {}:", series.place));
        lines.extend(
            series
                .link()
                .map(|it| format!("  link: {}", describe_link(it))),
        );
        lines.push(format!("  the default job: {}", series.first));
        lines.extend((series.further.iter()).map(|(name, it)| format!("  {name}: {it}")));
    }
    lines.join("\n") + "\n"
}

fn describe_hardware(card: &Hardware) -> String {
    let pcie = (card.pcie).map(|it| format!("{} (at best {})", it.current, it.best));
    list([
        ("id", card.pci_id.clone()),
        ("board", card.board.clone()),
        ("firmware", card.firmware.clone()),
        ("driver", card.driver.clone()),
        ("PCIe", pcie),
    ])
}

fn describe_link(link: &Link) -> String {
    list([
        ("MTU", link.mtu.map(|it| it.to_string())),
        ("inline", link.inline_size.map(|it| it.to_string())),
        (
            "reads in flight",
            link.reads_in_flight.map(|it| it.to_string()),
        ),
        ("largest message", link.max_message.map(|it| it.to_string())),
        (
            "ACK timeout",
            link.ack_timeout_us.map(|it| format!("{it:.0} us")),
        ),
    ])
}

fn list(facts: [(&str, Option<String>); 5]) -> String {
    let fact = |(name, it): &(&str, Option<String>)| {
        format!("{name} {}", it.as_deref().unwrap_or("unknown"))
    };
    facts.iter().map(fact).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::host;

    #[test]
    fn a_card_is_named_as_its_vendor_would_ask() {
        #[rustfmt::skip]
        let (_root, system) = host(&[
            ("sys/class/infiniband/mlx5_0/node_desc", "host mlx5_0\n"),
            ("sys/class/infiniband/mlx5_0/fw_ver", "22.36.1010\n"),
            ("sys/class/infiniband/mlx5_0/device/vendor", "0x15b3\n"),
            ("sys/class/infiniband/mlx5_0/device/device", "0x101d\n"),
            ("sys/class/infiniband/mlx5_0/device/driver", "-> ../mlx5_core"),
            ("sys/class/infiniband/mlx5_0/mlx5_core/module/version", "24.10-1.1.4\n"),
        ]);
        let device = platform::rdma::Device::read(&system, "mlx5_0").unwrap();
        assert_eq!(
            describe_hardware(&device.hardware(&system)),
            "id 15b3:101d, board unknown, firmware 22.36.1010, driver mlx5_core 24.10-1.1.4, PCIe unknown"
        );
    }
}
