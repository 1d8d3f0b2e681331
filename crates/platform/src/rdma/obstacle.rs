//! What a program needs besides an RDMA device: two device nodes, and the card's provider. The
//! libraries report the lack of any of them as "no such device" or "out of memory".

use std::{env, fmt};

use rustix::{
    fs::{Access, access},
    io::Errno,
};

use crate::System;

const VERBS_NODES: &str = "sys/class/infiniband_verbs";
/// Where libibverbs finds its providers' names, as packaged and as built from source.
const PROVIDER_LISTS: [&str; 2] = ["etc/libibverbs.d", "usr/local/etc/libibverbs.d"];
/// The kernel's drivers of common cards, and their providers.
const PROVIDERS: [(&str, &str); 6] = [
    ("mlx5_core", "mlx5"),
    ("mlx4_core", "mlx4"),
    ("bnxt_en", "bnxt_re"),
    ("cxgb4", "cxgb4"),
    ("ice", "irdma"),
    ("qede", "qedr"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    /// This file of `/dev/infiniband`, which that kernel module makes, is not there.
    NoNode { node: String, module: &'static str },
    /// This user may not open this file of `/dev/infiniband`.
    Denied { node: String },
    /// libibverbs has no driver for this device.
    NoProvider { device: String },
}

pub(super) fn find(system: &System, device: &str, driver: Option<&str>) -> Vec<Obstacle> {
    let is_ours = |node: &String| {
        system
            .read(&format!("{VERBS_NODES}/{node}/ibdev"))
            .as_deref()
            == Some(device)
    };
    let verbs = system.list(VERBS_NODES, "uverbs").into_iter().find(is_ours);
    let no_provider = || Obstacle::NoProvider {
        device: device.into(),
    };
    let obstacles = [
        check_node(system, verbs.as_deref().unwrap_or("uverbs*"), "ib_uverbs"),
        check_node(system, "rdma_cm", "rdma_ucm"),
        (!has_provider(system, driver)).then(no_provider),
    ];
    obstacles.into_iter().flatten().collect()
}

fn check_node(system: &System, node: &str, module: &'static str) -> Option<Obstacle> {
    let path = system.0.join("dev/infiniband").join(node);
    let node = node.into();
    match access(path, Access::READ_OK | Access::WRITE_OK) {
        Err(Errno::NOENT) => Some(Obstacle::NoNode { node, module }),
        Err(Errno::ACCESS | Errno::PERM) => Some(Obstacle::Denied { node }),
        _ => None,
    }
}

/// Providers come in one package, so any will do for a driver whose own is not known.
fn has_provider(system: &System, driver: Option<&str>) -> bool {
    let known = PROVIDERS.iter().find(|(known, _)| Some(*known) == driver);
    let provider = known.map_or("", |(_, provider)| provider);
    let is_listed = |list: &&str| !system.list(list, provider).is_empty();
    let is_set = |variable: &&str| env::var_os(variable).is_some();
    PROVIDER_LISTS.iter().any(is_listed) || ["RDMAV_DRIVERS", "IBV_DRIVERS"].iter().any(is_set)
}

impl Obstacle {
    pub fn remedy(&self) -> String {
        match self {
            Self::NoNode { module, .. } => format!(
                "load its module with `modprobe {module}`; a container must be given /dev/infiniband"
            ),
            Self::Denied { node } => format!(
                "install rdma-core, whose udev rules open it to all, or run `chmod a+rw \
                 /dev/infiniband/{node}`; a container must be given it as a device"
            ),
            Self::NoProvider { .. } => {
                "install or update the package ibverbs-providers (libibverbs on Fedora and RHEL)"
                    .into()
            }
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode { node, .. } => write!(out, "/dev/infiniband/{node} is missing"),
            Self::Denied { node } => write!(out, "this user may not open /dev/infiniband/{node}"),
            Self::NoProvider { device } => {
                write!(out, "libibverbs has no provider that can open {device}")
            }
        }
    }
}
