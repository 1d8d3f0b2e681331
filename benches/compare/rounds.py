"""Running a row's contenders in turn."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from child import RunFailed
from rig import Rig
from row import DISKS, Row
from settings import PORT_COUNT, Settings
from stats import Samples
from tables import number


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def rotated(labels: list[str], turn: int) -> list[str]:
    first = turn % len(labels)
    return labels[first:] + labels[:first]


def measure_row(row: Row, rig: Rig, rounds: int) -> Samples | None:
    """None if a run failed: the remaining samples would be a biased choice."""
    samples: Samples = {}
    for turn in range(rounds):
        for label in rotated(list(row.runs), turn):
            step = f"{row.name} {turn + 1}/{rounds}"
            try:
                figures = row.runs[label].measure(rig)
            except RunFailed as error:
                progress(f"{step} {label}: error: {error}")
                return None
            for name, value in figures.items():
                figure = f"{label} {name}".strip()
                samples.setdefault(figure, []).append(value)
            shown = (
                f"{name} {number(value, row.unit)}".strip()
                for name, value in figures.items()
            )
            progress(f"{step} {label}: {'; '.join(shown)} {row.unit}")
    return samples


def measure_here(
    rows: list[Row], settings: Settings
) -> Iterator[tuple[Row, Samples | None]]:
    # A fresh port for each run, so that none waits for the last one's to be freed.
    ports = cycle(range(settings.port, settings.port + PORT_COUNT))
    with ExitStack() as folders:

        def folder_in(parent: Path) -> Path:
            folder = tempfile.TemporaryDirectory(prefix="fiorpma-bench-", dir=parent)
            return Path(folders.enter_context(folder))

        # In memory, because libpmem's workspace is a file there.
        scratch = folder_in(Path("/dev/shm"))
        needs_files = any(row.group == DISKS and not row.on_rdma for row in rows)
        disk_folder = folder_in(settings.disk_folder) if needs_files else None
        for row in rows:
            address = settings.serverip if row.on_rdma else None
            rig = Rig(
                settings.fio,
                settings.plugin,
                address,
                settings.seconds,
                scratch,
                ports,
                settings.release,
                settings.counter,
                disk_folder,
            )
            yield row, measure_row(row, rig, row.rounds(settings.rounds))
