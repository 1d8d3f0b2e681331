//! Where the jobs ran.

use serde::Serialize;

use crate::results::{End, Manifest};

/// Of the jobs of one target or client host.
#[derive(Serialize)]
pub struct Placement {
    role: &'static str,
    host: String,
    /// `None` if they were not kept to any.
    cpus: Option<String>,
    card_node: Option<u32>,
    #[serde(skip)]
    pub words: Option<String>,
}

pub fn of(Manifest { site, setup, .. }: &Manifest, end: End) -> Placement {
    let (host, given) = match end {
        End::Client(index) => (&setup.clients[index], &setup.client_cpus),
        End::Server(index) => (setup.server(index).0, &setup.target_cpus),
        End::Local => (&setup.target, &setup.target_cpus),
    };
    let (card, near) = (site.card(end), site.cpus_near_card(end));
    let one_of_several = card.and_then(|it| it.cpus.as_ref().and(it.node));
    let words = match (given, near, one_of_several) {
        (Some(cpus), ..) => Some(format!("jobs on CPUs {cpus}")),
        (None, Some(cpus), Some(node)) => Some(format!(
            "jobs on CPUs {cpus} of NUMA node {node}, with the card"
        )),
        (None, None, Some(node)) => Some(format!(
            "jobs away from the card, since fio may use no CPU of its NUMA node {node}"
        )),
        (None, _, None) => None,
    };
    Placement {
        role: end.role(),
        host: host.to_string(),
        cpus: given.clone().or(near.map(ToString::to_string)),
        card_node: card.and_then(|it| it.node),
        words,
    }
}

/// Every target, and then every client.
pub fn all(manifest: &Manifest) -> Vec<Placement> {
    let targets = (0..=manifest.setup.replicas.len()).map(End::Server);
    let clients = (0..manifest.setup.clients.len()).map(End::Client);
    Vec::from_iter(targets.chain(clients).map(|end| of(manifest, end)))
}
