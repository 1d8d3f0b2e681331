"""The command line."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import counts
from catalogue import RELEASE, all_rows
from child import RunFailed
from row import OURS, Row, matches
from variant import Variant

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KERNELS = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
PORT_COUNT = 500
# A row's rate is worked out from these.
FIXED_OPTIONS = (
    "bs",
    "blocksize",
    "bsrange",
    "blocksize_range",
    "bssplit",
    "rw",
    "readwrite",
)


@dataclass(frozen=True)
class Settings:
    rows: list[Row]
    contenders: list[str]
    variants: list[tuple[str, Variant]]
    kernels: list[str]  # with none, each row runs on its own
    rounds: int
    seconds: float
    serverip: str | None
    port: int
    plugin: Path
    fio: Path
    release: Path | None
    counter: Path | None
    disk_folder: Path
    as_guest: bool

    def arguments_for(self, rows: list[Row]) -> list[str]:
        """Arguments that repeat these settings for some rows, from any folder."""
        plain = ("rounds", "seconds", "port", "plugin", "fio")
        return [
            f"--rows={','.join(row.name for row in rows)}",
            f"--contenders={','.join(self.contenders)}",
            *(f"--{name}={getattr(self, name)}" for name in plain),
            *([f"--release={self.release}"] if self.release else []),
            *([f"--counter={self.counter}"] if self.counter else []),
            *(f"{name}={variant}" for name, variant in self.variants),
        ]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def within(
    kind: Callable[[str], float], low: float, high: float
) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return value

    return number


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


def folder(text: str) -> Path:
    if not (Path(text).is_dir() and os.access(text, os.W_OK)):
        raise argparse.ArgumentTypeError(f"{text} is no folder that you may write to")
    return Path(text).absolute()


def variant(text: str) -> tuple[str, Variant]:
    if not (parts := re.fullmatch(r"(\w[\w.]*)=(.+)", text)):
        raise argparse.ArgumentTypeError(
            f"{text} is not like old=/path/libfiorpma.so or b=server.spin_time=50"
        )
    plugin, options = None, []
    for item in [parts[2]] if os.path.isfile(parts[2]) else parts[2].split(","):
        if option := re.fullmatch(r"(?:client\.|server\.)?(\w+)=.+", item):
            if option[1] in FIXED_OPTIONS:
                raise argparse.ArgumentTypeError(
                    f"{option[1]} is set by each row; choose one with --rows"
                )
            options.append(item)
        elif plugin or ("=" in item and "/" not in item):
            raise argparse.ArgumentTypeError(
                f"{item} is not like OPTION=VALUE, client.OPTION=VALUE or server.OPTION=VALUE"
            )
        else:
            plugin = file(item)
    return parts[1], Variant(plugin, tuple(options))


def make_parser() -> argparse.ArgumentParser:
    listing = "".join(
        f"\n  {row.name:26} {row.group:10} {', '.join(row.contenders())}"
        for row in all_rows(rdma_in_guest=True)
    )
    parser = argparse.ArgumentParser(
        description="Run the engine and its peers in turn, and print Markdown tables.\n"
        "Lists take commas and wildcards. The status is 1 if a run failed; a missed target is no failure.",
        epilog=f"rows, with their group and contenders:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    # fmt: off
    add = parser.add_argument
    add("variants", nargs="*", type=variant, metavar="NAME=VARIANT", help="to run in turn with ours: a list of a plugin's path, options, or both. An option is OPTION=VALUE, with 'client.' or 'server.' in front for one end. The name 'ours' changes ours")
    add("--groups", type=names, default="*", help="only these groups")
    add("--rows", type=names, default="*", help="only these rows")
    add("--contenders", type=names, default="*", help="only these contenders")
    add("--kernels", type=names, default=[], help=f"run every row on these of the guest's kernels, {' and '.join(KERNELS)} (default: each row on the one that its goals are set for)")
    add("--rounds", type=within(int, 1, 1000), default=5, help="default: %(default)s")
    add("--seconds", type=within(float, 0.1, 3600), default=1.0, help="measured time of a run (default: %(default)s)")
    add("--serverip", help="run both ends of the rdma rows on this host's card with this address, not in the guest")
    add("--port", type=within(int, 1, 65536 - PORT_COUNT), default=22000, help=f"the first of {PORT_COUNT} ports (default: %(default)s)")
    add("--plugin", type=file, default=str(TARGET / "release/libfiorpma.so"), help="ours (default: the release build)")
    add("--fio", type=file, help="the fio of every contender (default: the lab's, which has the classic engines)")
    add("--release", type=file, help=f"the plugin of release {RELEASE} (default: built from git's history)")
    add("--disk-folder", type=folder, help="a folder on the disk that the shm rows of the group 'disks' measure (default: cargo's target folder)")
    add("--counter", type=file, help=argparse.SUPPRESS)
    add("--as-guest", action="store_true", help=argparse.SUPPRESS)
    # fmt: on
    return parser


def classic_fio() -> Path:
    # It may have to build fio and ask for a password, so it keeps the terminal.
    script = ROOT / "tests/lab/fio-builds"
    done = subprocess.run([script], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RunFailed(
            "tests/lab/fio-builds failed; name a fio of your own with --fio"
        )
    return Path(done.stdout.strip()) / "fio-classic"


def last_release() -> Path | None:
    """None in a checkout with no history."""
    script = ROOT / "tests/lab/last-release"
    if subprocess.run([script, "--check"]).returncode:
        return None
    done = subprocess.run([script], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RunFailed("tests/lab/last-release failed; name a build with --release")
    return Path(done.stdout.strip()) / "target/release/libfiorpma.so"


def without_release(row: Row) -> Row:
    return row.only([name for name in row.contenders() if name != RELEASE])


def parse(arguments: list[str]) -> Settings:
    parser = make_parser()
    given = parser.parse_intermixed_args(arguments)
    rows = all_rows(rdma_in_guest=given.as_guest or not given.serverip)
    contenders = [name for row in rows for name in row.contenders()]

    def require(option: str, known: Iterable[str]) -> None:
        known = list(dict.fromkeys(known))
        for pattern in getattr(given, option):
            if not any(matches(name, [pattern]) for name in known):
                parser.error(f"--{option}: '{pattern}' is none of {', '.join(known)}")

    require("groups", (row.group for row in rows))
    require("rows", (row.name for row in rows))
    require("contenders", contenders)
    require("kernels", KERNELS)
    rows = [
        row.only(given.contenders)
        for row in rows
        if matches(row.group, given.groups) and matches(row.name, given.rows)
    ]
    if not (rows := [row for row in rows if row.runs]):
        parser.error("--groups, --rows and --contenders together leave nothing to run")
    release = given.release
    needs_release = any(RELEASE in row.contenders() for row in rows)
    if needs_release and not release and not (release := last_release()):
        lack = f"release {RELEASE} needs git's history, or --release"
        if not (rows := [row for row in map(without_release, rows) if row.runs]):
            parser.error(lack)
        print(f"bench: skipped: {lack}", file=sys.stderr)
    chosen = [name for row in rows for name in row.contenders()]
    taken = set(contenders) - {OURS}
    # Ours changes last, so that the others do not inherit its options.
    for name, other in sorted(given.variants, key=lambda it: it[0] == OURS):
        if name in taken or (name.startswith(OURS) and name != OURS):
            parser.error(f"the name '{name}' is taken; choose another for {other}")
        taken.add(name)
        rows = [row.with_variant(name, other) for row in rows]
    counter = given.counter
    if not counter and any(row.unit == counts.UNIT for row in rows):
        counter = counts.build_counter(TARGET / "bench")
    kernels = [k for pattern in given.kernels for k in KERNELS if matches(k, [pattern])]

    return Settings(
        rows=rows,
        contenders=list(dict.fromkeys(chosen)),
        variants=given.variants,
        kernels=list(dict.fromkeys(kernels)),
        rounds=given.rounds,
        seconds=given.seconds,
        serverip=given.serverip,
        port=given.port,
        plugin=given.plugin,
        fio=given.fio or classic_fio(),
        release=release,
        counter=counter,
        disk_folder=given.disk_folder or TARGET.absolute(),
        as_guest=given.as_guest,
    )
