"""The command line."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from catalogue import RELEASE, all_rows
from child import RunFailed
from row import OURS, Row, matches

ROOT = Path(__file__).resolve().parents[2]
KERNELS = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
PORT_COUNT = 500


@dataclass(frozen=True)
class Settings:
    rows: list[Row]
    contenders: list[str]
    builds: list[tuple[str, Path]]
    kernels: list[str]
    rounds: int
    seconds: float
    serverip: str | None
    port: int
    plugin: Path
    fio: Path
    release: Path | None
    as_guest: bool

    def arguments_for(self, rows: list[Row]) -> list[str]:
        """Arguments that repeat these settings for some rows, from any folder."""
        plain = ("rounds", "seconds", "port", "plugin", "fio")
        return [
            f"--rows={','.join(row.name for row in rows)}",
            f"--contenders={','.join(self.contenders)}",
            *(f"--{name}={getattr(self, name)}" for name in plain),
            *([f"--release={self.release}"] if self.release else []),
            *(f"{name}={plugin}" for name, plugin in self.builds),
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


def build(text: str) -> tuple[str, Path]:
    if not (parts := re.fullmatch(r"(\w[\w.]*)=(.+)", text)):
        raise argparse.ArgumentTypeError(f"{text} is not like old=/path/libfiorpma.so")
    return parts[1], file(parts[2])


def make_parser() -> argparse.ArgumentParser:
    listing = "".join(
        f"\n  {row.name:23} {row.group:10} {', '.join(row.contenders())}"
        for row in all_rows(rdma_in_guest=True)
    )
    parser = argparse.ArgumentParser(
        description="Run the engine and its peers in turn, and print Markdown tables.\n"
        "Lists take commas and wildcards. The status is 1 if a run failed; a missed target is no failure.",
        epilog=f"rows, with their group and contenders:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    # fmt: off
    add = parser.add_argument
    add("builds", nargs="*", type=build, metavar="NAME=LIBRARY", help="another build of the plugin, to run wherever ours does")
    add("--groups", type=names, default="*", help="only these groups")
    add("--rows", type=names, default="*", help="only these rows")
    add("--contenders", type=names, default="*", help="only these contenders")
    add("--kernels", type=names, default="6.12,6.1", help="the guest's kernels; all but the first run only the group 'targets' (default: %(default)s)")
    add("--rounds", type=within(int, 1, 1000), default=5, help="default: %(default)s")
    add("--seconds", type=within(float, 0.1, 3600), default=1.0, help="measured time of a run (default: %(default)s)")
    add("--serverip", help="run both ends of the rdma rows on this host's card with this address, not in the guest")
    add("--port", type=within(int, 1, 65536 - PORT_COUNT), default=22000, help=f"the first of {PORT_COUNT} ports (default: %(default)s)")
    add("--plugin", type=file, default=str(target / "release/libfiorpma.so"), help="ours (default: the release build)")
    add("--fio", type=file, help="the fio of every contender (default: the lab's, which has the classic engines)")
    add("--release", type=file, help=f"the plugin of release {RELEASE}, for the group 'release' (default: built from git's history)")
    add("--as-guest", action="store_true", help=argparse.SUPPRESS)
    # fmt: on
    return parser


def classic_fio() -> Path:
    # It may have to build fio and ask for a password, so it keeps the terminal.
    done = subprocess.run(
        [ROOT / "tests/lab/fio-builds"], stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise RunFailed(
            "tests/lab/fio-builds failed; name a fio of your own with --fio"
        )
    return Path(done.stdout.strip()) / "fio-classic"


def first_release() -> Path | None:
    """None in a checkout with no history."""
    script = ROOT / "tests/lab/first-release"
    if subprocess.run([script, "--check"]).returncode:
        return None
    done = subprocess.run([script], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RunFailed("tests/lab/first-release failed; name a build with --release")
    return Path(done.stdout.strip()) / "target/release/libfiorpma.so"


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
    if not release and (needy := [row for row in rows if RELEASE in row.runs]):
        if not (release := first_release()):
            lack = f"{len(needy)} rows need git's history, or --release"
            if not (rows := [row for row in rows if row not in needy]):
                parser.error(lack)
            print(f"bench: skipped: {lack}", file=sys.stderr)
    for name, plugin in given.builds:
        if name in contenders or name.startswith(OURS):
            parser.error(f"the name '{name}' is taken; choose another for {plugin}")
        contenders.append(name)
        rows = [row.with_build(name, plugin) for row in rows]
    kernels = [k for pattern in given.kernels for k in KERNELS if matches(k, [pattern])]

    return Settings(
        rows=rows,
        contenders=given.contenders,
        builds=given.builds,
        kernels=list(dict.fromkeys(kernels)),
        rounds=given.rounds,
        seconds=given.seconds,
        serverip=given.serverip,
        port=given.port,
        plugin=given.plugin,
        fio=given.fio or classic_fio(),
        release=release,
        as_guest=given.as_guest,
    )
