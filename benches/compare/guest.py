"""Running rows in the lab's guest: the same program starts there, and sends records back."""

import json
from collections.abc import Iterable
from pathlib import Path

from child import Child, RunFailed
from counts import mount_tracing
from rig import SLACK_SECONDS, describe_machine
from rounds import measure_here, progress
from row import DISKS, Row
from settings import KERNELS, ROOT, Settings
from tables import Results

ADDRESS = "192.0.2.1"
TAG = "record: "
# The first use of a kernel downloads it.
BOOT_SECONDS = 600


def measure_in_guest(
    rows: list[Row], kernel: str, settings: Settings
) -> tuple[str, Results]:
    """Boot once, and return the guest's description and the results."""
    runs = sum(len(row.runs) * row.rounds(settings.rounds) for row in rows)
    seconds = BOOT_SECONDS + round(runs * (SLACK_SECONDS + 10 * settings.seconds))
    command = [str(ROOT / "tests/lab/guest"), "/usr/bin/python3", "-B"]
    command += [str(Path(__file__).resolve().with_name("main.py")), "--as-guest"]
    command += [f"--serverip={ADDRESS}", *settings.arguments_for(rows)]
    environment = {"LAB_KERNEL": KERNELS[kernel], "LAB_TIMEOUT": str(seconds)}
    if any(row.group == DISKS for row in rows):
        environment["LAB_NVME"] = "1"
    progress(f"Booting kernel {kernel} for {runs} runs")
    with Child(command, seconds + BOOT_SECONDS, None, environment, grace=5) as guest:
        return take_records(guest.lines(), rows, kernel)


def take_records(
    lines: Iterable[str], rows: list[Row], kernel: str
) -> tuple[str, Results]:
    """If the guest dies, the rows that it has finished stand, and the others have failed."""
    records = []
    try:
        for line in lines:
            if line.startswith(TAG):
                records.append(json.loads(line.removeprefix(TAG)))
            else:
                progress(f"[{kernel}] {line}")
    except RunFailed as error:
        if not 0 < len(records) <= len(rows):
            raise
        progress(f"[{kernel}] error: {error}")
        records += [None] * (1 + len(rows) - len(records))
    machine, *samples = records
    return machine, list(zip(rows, samples, strict=True))


def send_records(settings: Settings) -> None:
    """The guest's side."""
    if settings.counter:
        mount_tracing()
    print(TAG + json.dumps(describe_machine()), flush=True)
    for _, samples in measure_here(settings.rows, settings):
        print(TAG + json.dumps(samples), flush=True)
