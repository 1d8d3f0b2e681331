//! The manual pages: one for each command, and one for the engine.

use std::{fs, path::Path};

use anyhow::Result;
use clap::Command;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};
use record::options::OPTIONS;

/// Pairs of a term and what there is to say about it.
type List = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
struct Page {
    name: &'static str,
    examples: List,
    files: List,
    /// Beyond those of every command.
    exit_codes: List,
}

const EXIT_CODES: List = &[
    ("0", "Success."),
    ("1", "It failed, and has said why."),
    ("2", "The command line is wrong."),
];
const STOPPED: (&str, &str) = ("130", "It was stopped by Ctrl-C or another signal.");
const MANUAL: (&str, &str) = ("PREFIX/share/doc/fiorpma", "The whole manual.");
const JOBS: (&str, &str) = ("PREFIX/share/fiorpma/fio-jobs", "Example job files.");
const LAYOUTS: (&str, &str) = (
    "~/.local/share/fiorpma/layouts, /usr/local/share/fiorpma/layouts",
    "Layout files for stripped builds of fio. FIORPMA_LAYOUT names one that is elsewhere.",
);
const REPORT: (&str, &str) = (
    "DIR/report.html, DIR/report.csv",
    "The report, and its figures.",
);
const RESULTS: (&str, &str) = (
    "DIR/results.json, DIR/runs",
    "The plan, and all that fio printed.",
);

#[rustfmt::skip]
const COMMANDS: [Page; 7] = [
    Page {
        name: "fiorpma",
        examples: &[
            ("fiorpma doctor", "Check this host."),
            ("fiorpma sweep --local --quick --out results", "Run a small evaluation on this host."),
        ],
        files: &[MANUAL, JOBS],
        exit_codes: &[STOPPED],
    },
    Page {
        name: "fiorpma-doctor",
        examples: &[
            ("fiorpma doctor ssh://server ssh://client", "Check two hosts, and that they can run a job with each other."),
            ("fiorpma doctor --thorough", "Try all that the engine asks of a card, for a bug report."),
            ("fiorpma doctor --fio ~/fio/fio --json", "Check this host with another fio, for a script."),
        ],
        files: &[("/sys/class/infiniband, /sys/bus/dax, /sys/bus/nd", "It reads the devices there.")],
        exit_codes: &[STOPPED],
    },
    Page {
        name: "fiorpma-sweep",
        examples: &[
            ("fiorpma sweep --local --quick --out results", "Run a small evaluation on this host."),
            (
                "fiorpma sweep --target ssh://server --client ssh://client --quick --out results",
                "Run it between two hosts that have fiorpma and sshd, on the server's DRAM.",
            ),
            (
                "fiorpma sweep --target pmem1 --address 192.0.2.1 --workspace /dev/dax0.0 --out results",
                "Run the built-in plan against a host that runs fio --server. This overwrites the device.",
            ),
        ],
        files: &[RESULTS, REPORT],
        exit_codes: &[STOPPED],
    },
    Page {
        name: "fiorpma-report",
        examples: &[
            ("fiorpma report results", "Make the report of a sweep again."),
            ("fiorpma report old new --out compared.html", "Compare two sweeps."),
            ("fiorpma report old new --fail-if-worse 20%", "Fail a script if the new sweep is worse."),
            ("fiorpma report results --json", "Print the figures for a script."),
        ],
        files: &[RESULTS, REPORT],
        exit_codes: &[
            ("3", "With --fail-if-worse: the new sweep is worse."),
            ("4", "With --fail-if-worse: the runs cannot tell, and it has said what would settle it."),
            STOPPED,
        ],
    },
    Page {
        name: "fiorpma-plan",
        examples: &[("fiorpma plan --quick > plan.toml", "Start a plan of your own, for sweep --plan.")],
        files: &[MANUAL],
        exit_codes: &[],
    },
    Page {
        name: "fiorpma-layout",
        examples: &[
            ("fiorpma layout --fio /usr/local/bin/fio ~/src/fio", "Describe a stripped fio by its source."),
            ("fiorpma layout fio.debug --out fio-layout.json", "Describe it by its debug file."),
        ],
        files: &[LAYOUTS],
        exit_codes: &[STOPPED],
    },
    Page {
        name: "fiorpma-completions",
        examples: &[("source <(fiorpma completions bash)", "Complete the command in this shell.")],
        files: &[("PREFIX/share/bash-completion/completions/fiorpma", "The installed completions for bash.")],
        exit_codes: &[],
    },
];

const ENGINE_EXAMPLES: List = &[
    (
        "fio --ioengine=libfiorpma.so --name=server --role=server --serverip=192.0.2.1 --size=1g",
        "Serve 1 GiB of DRAM. With filename, clients overwrite that device or file.",
    ),
    (
        "fio --ioengine=libfiorpma.so --name=client --role=client --serverip=192.0.2.1 --rw=randwrite",
        "Write all of it, 4 KiB at a time, and persist each write.",
    ),
];

pub fn write(command: Command, folder: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    for command in shown.chain([&command]) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let page = COMMANDS.iter().find(|page| page.name == name);
        let page = page.expect("every command has a page");
        let mut text = Vec::new();
        Man::new(command.clone()).render(&mut text)?;
        let mut rest = Roff::new();
        list(&mut rest, "EXAMPLES", page.examples);
        list(&mut rest, "FILES", page.files);
        list(
            &mut rest,
            "EXIT STATUS",
            &[EXIT_CODES, page.exit_codes].concat(),
        );
        see_also(&mut rest, "fiorpma(1), fiorpma-engine(7), fio(1)");
        rest.to_writer(&mut text)?;
        fs::write(folder.join(format!("{name}.1")), text)?;
    }
    Ok(fs::write(
        folder.join("fiorpma-engine.7"),
        engine().render(),
    )?)
}

fn engine() -> Roff {
    let mut page = Roff::new();
    let source = format!("fiorpma {}", release::name());
    page.control("TH", ["fiorpma-engine", "7", " ", &source])
        .control("SH", ["NAME"])
        .text([roman(
            "fiorpma-engine - an fio ioengine that benchmarks durable writes over RDMA",
        )])
        .control("SH", ["SYNOPSIS"])
        .text([bold("ioengine=libfiorpma.so")])
        .control("SH", ["DESCRIPTION"])
        .text([roman(
            "A server job offers memory or a disk, and a client job writes to it over RDMA and has each \
             write made persistent. In a job file, the options below must come after ioengine=, \
             with no blanks round their equals signs. A job that fails makes fio exit with a code \
             other than 0.",
        )]);
    let text = |text: &'static std::ffi::CStr| text.to_str().expect("help is ASCII");
    list(
        &mut page,
        "OPTIONS",
        &OPTIONS.map(|it| (text(it.name), text(it.help))),
    );
    list(&mut page, "EXAMPLES", ENGINE_EXAMPLES);
    list(&mut page, "FILES", &[MANUAL, JOBS, LAYOUTS]);
    see_also(&mut page, "fiorpma(1), fio(1)");
    page
}

fn list(page: &mut Roff, heading: &str, entries: &[(&str, &str)]) {
    page.control("SH", [heading]);
    for &(term, meaning) in entries {
        page.control("TP", [])
            .text([bold(term)])
            .text([roman(meaning)]);
    }
}

fn see_also(page: &mut Roff, pages: &str) {
    page.control("SH", ["SEE ALSO"]).text([roman(pages)]);
}

#[cfg(test)]
pub fn examples() -> impl Iterator<Item = &'static str> {
    let examples = COMMANDS.iter().flat_map(|page| page.examples);
    examples.map(|&(example, _)| example)
}
