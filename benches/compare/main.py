#!/usr/bin/python3 -B
"""Compare the engine with its peers. `--help` lists the rows."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator

import counts
from catalogue import all_rows
from child import RunFailed, output_of
from disks import DISK_BYTES
from footprint import LONG_RUN
from guest import measure_in_guest, send_records
from overall import overall
from rig import MIB, RAMP_SECONDS, describe_machine
from rounds import measure_here, progress
from settings import KERNELS, Settings, parse
from tables import Results, section

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
ONLY_FOR_SCALE = (
    " Goals that are set for another kernel or device stand here only for scale."
)

METHOD = f"""\
Random writes to DRAM with both ends polling, unless a row says otherwise. "Batch" is depth 32, submitted and reaped
16 at a time. A row's contenders run in turn, and each round starts with the next one. A ratio is formed within each
round; its median and spread (lowest to highest) are taken over the rounds, and a verdict judges the unrounded median.
`ours-classic` is ours with `wire=classic`, and `librpma` is ours with `rdma_api=librpma`.
The rows on a disk use {DISK_BYTES // MIB} MiB of it, all written beforehand: a file on shm, and the guest's virtio disk on RDMA. `io_uring` is
fio's engine there with `direct=1 sync=dsync`, and `nvme-rdma` is the same job through the kernel's NVMe over RDMA.
The `ib_*` programs flush nothing, and run for whole seconds with a quarter
at each end left out, rounded down; `ib_write_lat` is given as round trips a second.
Extra memory is what is resident beyond the workspace and a fio with the `null` engine and the same buffers; the long
run is {LONG_RUN} times the short one. The rate of several connections is the server's own, from first client to last.
Counts are per I/O: the difference between untimed runs of {counts.SHORT_RUN} and {counts.LONG_RUN} I/Os. A doorbell is a post to the send queue,
and a message is a work request that uses up a receive. perftest is counted with `--use_old_post_send`. System calls are
the I/O thread's, and include the two columns after them; those made while waiting vary from run to run. "Not counted" marks
posts through the `ibv_wr_*` calls, and system calls where the kernel's tracepoints are closed to this user."""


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
    for kernel in settings.kernels or KERNELS:
        here = [row for row in rows if settings.kernels or row.kernel == kernel]
        if not here:
            continue
        machine, results = measure_in_guest(here, kernel, settings)
        about = (
            f"Guest: {machine}. Emulation ranks protocols and predicts no real card."
        )
        about += "" if all(row.kernel == kernel for row in here) else ONLY_FOR_SCALE
        yield f"Soft-RoCE, kernel {kernel}", about, results


def report(settings: Settings) -> None:
    print(introduction(settings), flush=True)
    failed = []
    everything: Results = []
    for title, about, results in sections(settings):
        print(section(title, about, results), flush=True)
        failed += [f"{row.name} ({title})" for row, samples in results if not samples]
        everything += results
    print(overall(everything, all_rows(not settings.serverip)), end="", flush=True)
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
