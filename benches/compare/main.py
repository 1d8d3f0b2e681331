#!/usr/bin/python3 -B
"""Compare the engine with its peers. `--help` lists the rows."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator

from child import RunFailed, output_of
from footprint import LONG_RUN
from guest import measure_in_guest, send_records
from rig import RAMP_SECONDS, describe_machine
from rounds import measure_here, progress
from settings import Settings, parse
from tables import Results, section

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
ONLY_FOR_SCALE = " The speed targets are set for Soft-RoCE on kernel 6.12, and stand here only for scale."

METHOD = f"""\
Random writes to DRAM with both ends polling, unless a row says otherwise. "Batch" is depth 32, submitted and reaped
16 at a time. A row's contenders run in turn, and each round starts with the next one. A ratio is formed within each
round; its median and spread (lowest to highest) are taken over the rounds, and a verdict judges the unrounded median.
`ours-classic` is ours with `wire=classic`. The `ib_*` programs flush nothing, and run for whole seconds with a quarter
at each end left out, rounded down; `ib_write_lat` is given as round trips a second.
Extra memory is what is resident beyond the workspace and a fio with the `null` engine and the same buffers; the long
run is {LONG_RUN} times the short one. The rate of several connections is the server's own, from first client to last."""


def introduction(settings: Settings) -> str:
    fio = output_of(str(settings.fio), "--version")
    return (
        f"# Benchmarks\n\n{describe_machine()}, {fio}: `{shlex.join(sys.argv)}`\n\n"
        f"A run is {settings.seconds:g} s after a ramp of {RAMP_SECONDS:g} s.\n{METHOD}\n"
    )


def sections(settings: Settings) -> Iterator[tuple[str, str, Results]]:
    """Measure in one place after another; yield its title, description and results."""
    if rows := [row for row in settings.rows if not row.on_rdma]:
        about = "Both ends on this host, with no RDMA."
        yield "shm", about, list(measure_here(rows, settings))

    rows = [row for row in settings.rows if row.on_rdma]
    if not rows:
        return
    if settings.serverip:
        about = "Both ends on this host, through one card." + ONLY_FOR_SCALE
        yield f"RDMA on {settings.serverip}", about, list(measure_here(rows, settings))
        return
    for kernel in settings.kernels:
        machine, results = measure_in_guest(rows, kernel, settings)
        about = (
            f"Guest: {machine}. Emulation ranks protocols and predicts no real card."
        )
        about += "" if kernel == "6.12" else ONLY_FOR_SCALE
        yield f"Soft-RoCE, kernel {kernel}", about, results
        if not (rows := [row for row in rows if row.group == "targets"]):
            return


def report(settings: Settings) -> None:
    print(introduction(settings), flush=True)
    failed = []
    for title, about, results in sections(settings):
        print(section(title, about, results), flush=True)
        failed += [f"{row.name} ({title})" for row, samples in results if not samples]
    if failed:
        raise RunFailed(f"a run failed in {', '.join(failed)}; the cause is above")


def stop(number: int, _: object) -> None:
    """Unwind, which ends every child. A second signal must not cut that short."""
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> int:
    for each in STOP_SIGNALS:
        signal.signal(each, stop)
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # for `rdma`
    try:
        settings = parse(sys.argv[1:])
        if settings.as_guest:
            send_records(settings)
        else:
            report(settings)
    except RunFailed as error:
        progress(f"bench: error: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
