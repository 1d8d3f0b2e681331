//! What the figures were measured on, and what they therefore do not show.

use std::{
    iter::{once, zip},
    time::Duration,
};

use indexmap::IndexSet;
use itertools::Itertools;
use maud::{Markup, html};
use record::{Backing, BackingKind, Caveat, Link, LinkKind, RdmaApi};

use super::{dataset::Dataset, disks, link_events::ack_timeout, placement, releases};
use crate::{
    fio::Host,
    plan::{Method, Persist, Point},
    results::{End, Machine, Manifest},
    units::{Size, counted},
};

/// What must be known before any figure is believed: a headline and its consequence.
pub fn caveats(dataset: &Dataset) -> Vec<(String, String)> {
    let Manifest {
        site, setup, plan, ..
    } = &dataset.manifest;
    let mut caveats = Vec::new();
    let mut say = |applies: bool, what: &str, so: &str| {
        caveats.extend(applies.then(|| (what.into(), so.into())))
    };

    let shm = site.link.is_shm();
    let software = dataset
        .seen
        .client_links
        .iter()
        .chain(site.servers().map(|(_, link, _)| link))
        .find(|link| link.software && !shm);
    say(
        shm,
        "Shared memory (shm), not RDMA.",
        match site.disk {
            Some(_) => {
                "No network or card took part: these figures show the disk's and the software's cost."
            }
            None => "No network or card took part: these figures show the software's own cost.",
        },
    );
    if let Some(link) = software {
        let name = if link.kind == Some(LinkKind::Iwarp) {
            "Soft-iWARP"
        } else {
            "Soft-RoCE"
        };
        say(
            true,
            &format!("{name}, not an RDMA card."),
            "The kernel imitates one: these figures predict no real card.",
        );
    }
    for ((.., backing), disk) in zip(site.servers(), site.disks()) {
        let kind = if disk.is_some() { "" } else { " memory" };
        let (memory, verdict) = (backing_name(&backing), backing.own_verdict());
        let because = String::from_iter(verdict.caveat.map(|caveat| format!(": {caveat}")));
        say(
            !verdict.persistent,
            &format!("{memory}, not persistent{kind}."),
            &format!("Nothing written would survive a power cut{because}."),
        );
        say(
            verdict.persistent && verdict.caveat.is_some(),
            &format!("{memory}: {verdict}."),
            "Flushed writes may not survive a power cut.",
        );
        say(
            verdict.persistent && backing.kind == BackingKind::File && disk.is_none(),
            "An ordinary file, not persistent memory.",
            "Writes were made durable with fdatasync, and reads came from a copy in DRAM.",
        );
        say(
            backing.flushes_skipped == Some(true),
            "CPU flushes were skipped (eADR or PMEM_NO_FLUSH=1).",
            "These figures do not compare with flushed ones.",
        );
    }
    let points = dataset.measured_points();
    let has_unanswered_writes =
        (points.iter()).any(|it| it.persist != Persist::Write && !site.is_staged(it));
    let any_has = |caveat| points.iter().any(|it| site.has_caveat(it, setup, caveat));
    say(
        any_has(Caveat::ApmOnSoftware),
        "APM's writes were not persistent.",
        "A software device writes through the CPU's cache, whatever --direct-write-to-pmem says.",
    );
    say(
        points.iter().any(|it| it.method == Method::Apm) && !setup.direct_write_to_pmem,
        "APM without --direct-write-to-pmem.",
        "Its writes may have stopped in the CPU's cache, so it may look faster than durable writes are.",
    );
    let is_unflushed = |point: &Point| {
        let mut backings = (0..point.replicas as usize).map(|it| site.server(it).2);
        point.persist == Persist::Never && backings.all(|it| it.persistent)
    };
    say(
        points.iter().any(is_unflushed),
        "The writes of \"No flush\" were not persistent.",
        "The workspace is, but with persist = \"never\" nothing flushes them to it.",
    );
    say(
        any_has(Caveat::FlushWithoutDirectWrites),
        "FLUSH without --direct-write-to-pmem.",
        "Its writes were not persistent: a card's FLUSH does not reach the CPU's cache.",
    );
    say(
        shm && has_unanswered_writes,
        "On shm, a write that waits for no flush is a local copy.",
        "Its latency holds no round trip, so it does not show what a flush costs.",
    );
    say(
        any_has(Caveat::VisibilityOnly),
        "FLUSH gave only visibility.",
        "It made the writes readable at the target but not durable, which may cost less.",
    );
    say(
        site.link.kind == Some(LinkKind::Iwarp) && has_unanswered_writes,
        "iWARP completes a write once it is sent.",
        "The latency of a write that waits for no flush holds no round trip.",
    );
    let shares_a_machine = |point: &Point| {
        let machines = (0..point.replicas as usize).map(|index| site.server(index).0);
        machines
            .tuple_combinations()
            .any(|(one, other)| one.is(other))
    };
    say(
        points.iter().any(shares_a_machine),
        "Replicas on one machine.",
        "They share its CPUs, memory and link, which separate hosts would not.",
    );
    let ends = [&dataset.seen.target_links, &dataset.seen.client_links];
    let has_changed = |links: &IndexSet<Link>| !links.iter().filter_map(api).all_equal();
    say(
        ends.into_iter().any(has_changed),
        "Some runs used librpma, and others verbs.",
        "A host had another plugin, or got one before the sweep was resumed: their figures differ.",
    );
    let together = (site.servers()).any(|(target, ..)| site.clients.iter().any(|it| it.is(target)));
    say(
        together && !shm,
        "Client and target on one machine.",
        "They share its CPUs and memory, and no cable was crossed.",
    );
    say(
        plan.runtime_ms < 1000,
        "Short runs.",
        &format!(
            "Each lasted {} ms: enough for a first look, not to publish.",
            plan.runtime_ms
        ),
    );
    say(
        plan.repeats == 1,
        "One run of each point.",
        "How much the figures vary from run to run is unknown.",
    );

    let (planned, succeeded, failed) = dataset.runs();
    say(
        failed > 0,
        &format!("{failed} of {} failed.", counted(planned, "run")),
        "The reasons are under the charts.",
    );
    let missing = planned - succeeded - failed;
    say(
        missing > 0,
        "Unfinished.",
        &format!(
            "{missing} of {} are still to be made.",
            counted(planned, "run")
        ),
    );
    caveats
        .into_iter()
        .chain(disks::caveats(dataset))
        .unique()
        .collect()
}

/// The link and the memory, which every answer depends on.
pub fn link_and_workspace(dataset: &Dataset) -> String {
    let site = &dataset.manifest.site;
    let links = site
        .servers()
        .map(|(_, it, _)| link(it))
        .unique()
        .join(" and ");
    let memories = site.servers().map(|(.., it)| memory(&it));
    format!(
        "Link: {links}. Workspace: {}.",
        memories.unique().join("; ")
    )
}

pub fn table(datasets: &[Dataset]) -> Markup {
    let columns: Vec<_> = datasets.iter().map(rows).collect();
    let row = |index: usize| {
        let (name, first) = &columns[0][index];
        let cells = Vec::from_iter(columns.iter().map(|column| &column[index].1));
        html! {
            @if cells.iter().any(|lines| !lines.is_empty()) {
                tr {
                    th { (name) }
                    @for lines in cells {
                        td.differs[lines != first && *name != "Started"] {
                            @for line in lines { div { (line) } }
                        }
                    }
                }
            }
        }
    };
    html! {
        div.scrolls {
            table.conditions {
                @if datasets.len() > 1 {
                    thead { tr { th {} @for dataset in datasets { th { (dataset.label) } } } }
                }
                tbody { @for index in 0..columns[0].len() { (row(index)) } }
            }
        }
    }
}

/// The name of each condition, and its lines. One that does not apply has none.
fn rows(dataset: &Dataset) -> Vec<(&'static str, Vec<String>)> {
    let (manifest, seen) = (&dataset.manifest, &dataset.seen);
    let (site, setup, plan) = (&manifest.site, &manifest.setup, &manifest.plan);
    let (backing, on_rdma) = (&site.backing, setup.address.is_some());
    let versions = |pick: fn(&Machine) -> Option<String>| {
        let machines = site.servers().map(|(it, ..)| it).chain(&site.clients);
        match machines.clone().filter_map(pick).all_equal_value() {
            Ok(same) => vec![same],
            Err(_) => machines
                .filter_map(|it| Some(format!("{} on {}", pick(it)?, it.name)))
                .collect(),
        }
    };
    let yes_or_no =
        |fact: Option<bool>| Vec::from_iter(fact.map(|yes| if yes { "yes" } else { "no" }.into()));

    let cpus = |end| placement::of(manifest, end).words;
    let target = machine(&site.target, &setup.target, cpus(End::Server(0)));
    let replicas = zip(&site.replicas, &setup.replicas)
        .zip(1..)
        .map(|((it, given), index)| {
            let host = machine(&it.target, &given.target, cpus(End::Server(index)));
            let link = once(link(&it.link)).chain(given.address.clone()).join(", ");
            format!("{host}; {link}; {}", memory(&it.backing))
        });
    let clients = zip(&site.clients, &setup.clients);
    let clients =
        (clients.zip(0..)).map(|((it, host), index)| machine(it, host, cpus(End::Client(index))));
    let target_link = once(link(&site.link)).chain(setup.address.clone());
    let client_links = seen.client_links.iter().filter(|_| on_rdma).map(link);
    let sources = zip(&setup.clients, &setup.sourceips);
    let sources = sources.map(|(host, address)| format!("{host} connects from {address}"));
    let client_links = client_links.unique().chain(sources);
    let at_the_ends = |fact: fn(&Link) -> Option<String>| {
        let [target, clients] = [&seen.target_links, &seen.client_links]
            .map(|links| links.iter().filter_map(fact).unique().join(", "));
        let ends = match target == clients {
            true => vec![(clients, "")],
            false => vec![(target, " on the target"), (clients, " on the clients")],
        };
        let known = ends.into_iter().filter(|(facts, _)| !facts.is_empty());
        Vec::from_iter(known.map(|(facts, end)| facts + end))
    };
    let slices = format!("{}; {} for each thread", memory(backing), plan.size);
    let place = |path| format!("{path}, from {}", Size(setup.offset));
    let workspace = once(slices).chain(setup.workspace.as_ref().map(place));
    let is_memory = site.disk.is_none();
    let eadr = backing.eadr.filter(|_| backing.persistent && is_memory);
    let huge_pages = match seen.huge_pages.len() {
        2 => vec!["for some servers or runs".into()],
        _ => yes_or_no(seen.huge_pages.first().copied()),
    };
    let direct = (on_rdma && is_memory).then_some(setup.direct_write_to_pmem);
    let nodes = |&(card, memory)| format!("card on node {card}, workspace on node {memory}");
    let numa = seen.target_numa.iter().map(nodes);
    let started = |(role, card, cpu): &(_, u32, u32)| {
        format!("{role}s on node {cpu}, with their card on node {card}")
    };
    let time = |millis| humantime::format_duration(Duration::from_millis(millis));
    let (repeats, runtime, ramp) = (plan.repeats, time(plan.runtime_ms), time(plan.ramp_time_ms));
    let runs = format!(
        "{repeats} of each point, taking turns: {runtime} measured after {ramp} of warm-up"
    );
    let [disk, disk_access, buffered_writes] = disks::rows(dataset);
    vec![
        ("Started", vec![manifest.started.clone()]),
        ("Target", vec![target]),
        ("Further targets", replicas.collect()),
        ("Clients", clients.collect()),
        ("Target's link", target_link.collect()),
        ("Clients' links", client_links.collect()),
        ("RDMA API", at_the_ends(api)),
        (
            "Inline size",
            at_the_ends(|it| Some(format!("{} bytes", it.inline_size?))),
        ),
        (
            "Reads in flight",
            at_the_ends(|it| Some(it.reads_in_flight?.to_string())),
        ),
        ("ACK timeout", at_the_ends(ack_timeout)),
        (
            "Type of service",
            Vec::from_iter(setup.tos.map(|tos| tos.to_string())),
        ),
        (
            "Relaxed ordering",
            yes_or_no(on_rdma.then_some(setup.relaxed_ordering)),
        ),
        ("Wire protocol", seen.wires.iter().cloned().collect()),
        ("Workspace", workspace.collect()),
        disk,
        disk_access,
        buffered_writes,
        ("Huge pages", huge_pages),
        ("CPU caches persistent (eADR)", yes_or_no(eadr)),
        (
            "CPU flushes skipped",
            yes_or_no(backing.flushes_skipped.filter(|_| is_memory)),
        ),
        ("Direct writes to PMem", yes_or_no(direct)),
        ("Target's NUMA placement", numa.collect()),
        (
            "Jobs' NUMA nodes",
            seen.job_nodes.iter().map(started).collect(),
        ),
        ("Runs", vec![runs]),
        ("fio", versions(|it| Some(it.versions.fio.clone()))),
        (
            "fiorpma plugin",
            versions(|it| Some(releases::plugin(it).to_string())),
        ),
        (
            "fiorpma command",
            Vec::from_iter(releases::command(manifest).map(|it| it.to_string())),
        ),
        ("librpma", versions(|it| it.versions.librpma.clone())),
        ("Kernel", versions(|it| it.versions.kernel.clone())),
    ]
}

fn machine(machine: &Machine, host: &Host, placement: Option<String>) -> String {
    let parts = [
        Some(counted(machine.cpus, "CPU")),
        machine.cpu_model.clone(),
        placement,
    ];
    let parts = parts.iter().flatten().join(", ");
    format!("{} ({host}): {parts}", machine.name)
}

fn link(link: &Link) -> String {
    if link.is_shm() {
        return "shared memory (shm)".into();
    }
    let parts = [
        link.device.clone(),
        link.kind.as_ref().map(LinkKind::to_string),
        link.mtu.map(|mtu| format!("MTU {mtu}")),
        link.software.then(|| "in software".into()),
    ];
    parts.iter().flatten().join(", ")
}

/// A plugin that names no API had only librpma.
fn api(link: &Link) -> Option<String> {
    let api = link.api.unwrap_or(RdmaApi::Librpma);
    (!link.is_shm()).then(|| api.to_string())
}

fn memory(backing: &Backing) -> String {
    format!("{}, {}", backing_name(backing), backing.own_verdict())
}

fn backing_name(backing: &Backing) -> &str {
    match backing.kind {
        BackingKind::Dram => "DRAM",
        BackingKind::DeviceDax => "Device DAX",
        BackingKind::Fsdax => "A file on fsdax",
        BackingKind::Block => "A block device",
        BackingKind::File => "An ordinary file",
        BackingKind::Tmpfs => "A file on tmpfs",
        BackingKind::Forced => "An ordinary file treated as PMem",
        BackingKind::Pmem | BackingKind::Other => "Memory of an unknown kind",
    }
}
