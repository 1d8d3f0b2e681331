//! What the figures were measured on, and what they therefore do not show.

use std::time::Duration;

use itertools::Itertools;
use maud::{Markup, html};
use record::{Backing, BackingKind, Caveat, Link};

use super::dataset::Dataset;
use crate::{
    plan::Method,
    results::{Machine, Manifest},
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

    let shm = site.link.transport == "shm";
    let software = dataset
        .seen
        .client_links
        .iter()
        .chain([&site.link])
        .find(|link| link.software && !shm);
    say(
        shm,
        "Shared memory (shm), not RDMA.",
        "No network or card took part: these figures show the software's own cost.",
    );
    if let Some(link) = software {
        let name = if link.kind.as_deref() == Some("iWARP") {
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
    let (memory, verdict) = (backing_name(&site.backing), site.backing.own_verdict());
    let because = verdict
        .caveat
        .map(|caveat| format!(": {caveat}"))
        .unwrap_or_default();
    say(
        !verdict.persistent,
        &format!("{memory}, not persistent memory."),
        &format!("Nothing written would survive a power cut{because}."),
    );
    say(
        verdict.persistent && verdict.caveat.is_some(),
        &format!("{memory}: {verdict}."),
        "Flushed writes may not survive a power cut.",
    );
    say(
        verdict.persistent && site.backing.kind == BackingKind::File,
        "An ordinary file, not persistent memory.",
        "Writes are made durable with fdatasync.",
    );
    say(
        site.backing.flushes_skipped == Some(true),
        "CPU flushes were skipped (eADR or PMEM_NO_FLUSH=1).",
        "These figures do not compare with flushed ones.",
    );
    let apm = dataset
        .measured_points()
        .into_iter()
        .find(|point| point.method == Method::Apm);
    say(
        apm.is_some() && site.verdict(Method::Apm, setup).caveat == Some(Caveat::ApmOnSoftware),
        "APM's writes were not persistent.",
        "A software device writes through the CPU's cache, whatever --direct-write-to-pmem says.",
    );
    say(
        apm.is_some() && !setup.direct_write_to_pmem,
        "APM without --direct-write-to-pmem.",
        "Its writes may have stopped in the CPU's cache, while GPSPM paid for flushing them.",
    );
    let together = site.clients.iter().any(|client| client.is(&site.target));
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
        "The spread is unknown.",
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

fn rows(dataset: &Dataset) -> Vec<(&'static str, Vec<String>)> {
    let Manifest {
        site,
        setup,
        plan,
        started,
        ..
    } = &dataset.manifest;
    let machines = || [&site.target].into_iter().chain(&site.clients);
    let versions = |pick: fn(&Machine) -> Option<&String>| match &machines()
        .filter_map(pick)
        .unique()
        .collect_vec()[..]
    {
        [same] => vec![same.to_string()],
        _ => machines()
            .filter_map(|it| Some(format!("{} on {}", pick(it)?, it.name)))
            .collect(),
    };
    let machine = |machine: &Machine, host, cpus: &Option<String>| {
        let model = machine
            .cpu_model
            .as_ref()
            .map(|model| format!(", {model}"))
            .unwrap_or_default();
        let pinned = cpus
            .as_ref()
            .map(|cpus| format!(", jobs on CPUs {cpus}"))
            .unwrap_or_default();
        format!(
            "{} ({host}): {}{model}{pinned}",
            machine.name,
            counted(machine.cpus, "CPU")
        )
    };
    let time = |millis| humantime::format_duration(Duration::from_millis(millis));
    let verdict = site.backing.own_verdict();
    let place = setup
        .workspace
        .as_ref()
        .map(|path| format!("{path}, from {}", Size(setup.offset)));
    let yes_or_no = |yes| if yes { "yes".to_owned() } else { "no".into() };
    let numa =
        |(card, memory): &(u32, u32)| format!("card on node {card}, workspace on node {memory}");
    vec![
        ("Started", vec![started.clone()]),
        (
            "Target",
            vec![machine(&site.target, &setup.target, &setup.target_cpus)],
        ),
        (
            "Clients",
            site.clients
                .iter()
                .zip(&setup.clients)
                .map(|(it, host)| machine(it, host, &setup.client_cpus))
                .collect(),
        ),
        (
            "Target's link",
            [link(&site.link)]
                .into_iter()
                .chain(setup.address.clone())
                .collect(),
        ),
        (
            "Clients' links",
            dataset
                .seen
                .client_links
                .iter()
                .filter(|_| setup.address.is_some())
                .map(link)
                .collect(),
        ),
        (
            "Wire protocol",
            dataset.seen.wires.iter().cloned().collect(),
        ),
        (
            "Workspace",
            [format!(
                "{}, {verdict}; {} for each thread",
                backing_name(&site.backing),
                plan.size
            )]
            .into_iter()
            .chain(place)
            .collect(),
        ),
        (
            "CPU caches persistent (eADR)",
            site.backing
                .eadr
                .filter(|_| site.backing.persistent)
                .map(yes_or_no)
                .into_iter()
                .collect(),
        ),
        (
            "CPU flushes skipped",
            Vec::from_iter(site.backing.flushes_skipped.map(yes_or_no)),
        ),
        (
            "Direct writes to PMem",
            (setup.address.is_some())
                .then(|| yes_or_no(setup.direct_write_to_pmem))
                .into_iter()
                .collect(),
        ),
        (
            "Target's NUMA placement",
            dataset.seen.target_numa.iter().map(numa).collect(),
        ),
        (
            "Runs",
            vec![format!(
                "{} of each point, interleaved: {} measured after {} of ramp",
                plan.repeats,
                time(plan.runtime_ms),
                time(plan.ramp_time_ms)
            )],
        ),
        ("fio", versions(|it| Some(&it.versions.fio))),
        ("fiorpma plugin", versions(|it| Some(&it.versions.fiorpma))),
        ("fiorpma command", Vec::from_iter(site.command.clone())),
        ("librpma", versions(|it| it.versions.librpma.as_ref())),
        ("Kernel", versions(|it| it.versions.kernel.as_ref())),
    ]
}

fn link(link: &Link) -> String {
    if link.transport == "shm" {
        return "shared memory (shm)".into();
    }
    let parts = [
        link.device.clone(),
        link.kind.clone(),
        link.mtu.map(|mtu| format!("MTU {mtu}")),
        link.software.then(|| "in software".into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn backing_name(backing: &Backing) -> &str {
    match backing.kind {
        BackingKind::Dram => "DRAM",
        BackingKind::DeviceDax => "Device DAX",
        BackingKind::Fsdax => "A file on fsdax",
        BackingKind::File => "An ordinary file",
        BackingKind::Tmpfs => "A file on tmpfs",
        BackingKind::Forced => "An ordinary file treated as PMem",
        BackingKind::Pmem | BackingKind::Other => "Memory of an unknown kind",
    }
}
