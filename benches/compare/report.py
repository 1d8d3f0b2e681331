#!/usr/bin/python3 -B
"""Show how the time and memory of `fiorpma report` grow with ten times the input."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rig import describe_machine
from stats import Summary
from tables import cells, table

SAMPLE = Path(__file__).parents[2] / "crates/cli/tests/results-v1-rdma"
POINT = "gpspm-polling-bs{}-t1-d4-b1-r30-random-rate0-load0-auto"
ROUNDS = 3


def folder(
    path: Path, studies: list[list[int]], against: str = "block_size", repeats: int = 1
) -> Path:
    """Make a results folder with these block sizes, whose runs all link to one real run."""
    manifest = json.loads((SAMPLE / "results.json").read_text())
    study = manifest["plan"]["studies"][0]
    point = study["points"][0]
    manifest["plan"]["repeats"] = repeats
    manifest["plan"]["studies"] = [
        study
        | {"against": against, "points": [point | {"block_size": n} for n in sizes]}
        for sizes in studies
    ]
    for size in {size for sizes in studies for size in sizes}:
        runs = path / "runs" / POINT.format(size)
        runs.mkdir(parents=True)
        for repeat in range(1, repeats + 1):
            (runs / str(repeat)).symlink_to(SAMPLE / "runs" / POINT.format(4096) / "1")
    (path / "results.json").write_text(json.dumps(manifest))
    return path


def sizes(count: int) -> list[int]:
    return list(range(1, count + 1))


# What grows, its smaller count, and how to make the folders for a count.
SHAPES: dict[str, tuple[int, Callable[[Path, int], list[Path]]]] = {
    "points": (200, lambda at, n: [folder(at, [sizes(n)])]),
    "series": (200, lambda at, n: [folder(at, [sizes(n)], against="depth")]),
    "runs": (100, lambda at, n: [folder(at, [[1]], repeats=n)]),
    "studies": (20, lambda at, n: [folder(at, [[size] for size in sizes(n)])]),
    "folders": (50, lambda at, n: [folder(at / str(s), [[s]]) for s in sizes(n)]),
}


def measure(command: str, folders: list[Path]) -> tuple[float, int]:
    """Return the seconds that the report took, and its peak resident KiB."""
    arguments = [command, "report", "--out", f"{folders[0]}/report.html"]
    start = time.monotonic()
    child = subprocess.Popen([*arguments, *folders], stdout=subprocess.DEVNULL)
    # getrusage would count this script's own memory, which the child held before its exec.
    peak = 0
    while child.poll() is None:
        status = Path(f"/proc/{child.pid}/status").read_text()
        if found := re.search(r"VmHWM:\s*(\d+)", status):
            peak = int(found[1])
        time.sleep(0.002)
    seconds = time.monotonic() - start
    if child.returncode != 0 or ",ok," not in (folders[0] / "report.csv").read_text():
        sys.exit(f"bench: error: {command} did not report on {folders[0]}")
    return seconds, peak


def line(command: str, shape: str) -> list[str]:
    count, make = SHAPES[shape]
    with tempfile.TemporaryDirectory(prefix="fiorpma-bench-") as scratch:
        inputs = [make(Path(scratch, str(n)), n) for n in (count, 10 * count)]
        rounds = [[measure(command, it) for it in inputs] for _ in range(ROUNDS)]
    small, large = zip(*rounds, strict=True)
    both = (small, large)
    ratio = Summary.of([b[0] / a[0] for a, b in rounds])
    return [
        f"{count} and {10 * count} {shape}",
        " and ".join(f"{Summary.of([s for s, _ in it]).median:.2f}" for it in both),
        *cells(ratio, "×"),
        " and ".join(str(max(kib for _, kib in it) // 1024) for it in both),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the fiorpma command to measure")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print(f"## fiorpma report\n\n{describe_machine()}, {ROUNDS} rounds.\n", flush=True)
    heading = ["Input", "Seconds", "Ratio", "Spread", "Peak MiB"]
    print(table(heading, (line(options.command, shape) for shape in options.shapes)))


if __name__ == "__main__":
    main()
