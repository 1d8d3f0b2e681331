"""Every row, with its targets and aims."""

from dataclasses import replace

from engines import (
    BLOCKING,
    Classic,
    Connections,
    Cost,
    FirstRelease,
    Libpmem,
    Null,
    Ours,
)
from fio import Work
from footprint import IdleServer, Memory
from perftest import Perftest
from rig import Run
from row import Check, Row

LONE = Work(4096, depth=1)
BATCH = Work(4096, depth=32, batch=16)
SMALL_BATCH = Work(256, depth=32, batch=16)
UNBATCHED = Work(4096, depth=32)
RELEASE = "32d4b3d"


def target(
    name: str,
    title: str,
    work: Work,
    of_classic: tuple[float, float],
    of_link: tuple[float, float] | tuple[None, None] = (None, None),
) -> Row:
    link = Perftest(work)
    runs: dict[str, Run] = {
        "ours": Ours(work),
        "ours-classic": Ours(work, both={"wire": "classic"}),
        "classic": Classic(work),
        link.program: link,
    }
    checks = [
        Check("ours", "classic", *of_classic),
        Check("ours", link.program, *of_link),
        Check("ours-classic", "classic", 1.0, 1.2),
    ]
    return Row(f"rdma-{name}", "targets", title, runs, checks)


def with_sleeping_link(row: Row, work: Work) -> Row:
    """Show how much of Soft-RoCE's limit is the CPU that a polling server takes from it."""
    label = "ib_write_bw server asleep"
    runs = row.runs | {label: Perftest(work, server_sleeps=True)}
    return replace(row, runs=runs, checks=[*row.checks, Check("ours", label)])


# The classic APM server has nothing to do and sleeps, so in these two rows ours does too.
def apm() -> Row:
    runs: dict[str, Run] = {
        "ours": Ours(BATCH, server=BLOCKING, client={"method": "apm"}),
        "classic": Classic(BATCH, "apm"),
    }
    checks = [Check("ours", "classic")]
    return Row("rdma-apm", "added", "APM, 4 KiB, batch, server asleep", runs, checks)


def reads(in_guest: bool) -> Row:
    work = replace(BATCH, direction="read")
    runs: dict[str, Run] = {
        "ours": Ours(work, server=BLOCKING),
        "classic": Classic(work, "apm"),
        "ib_read_bw": Perftest(work, server_sleeps=in_guest),
    }
    checks = [Check("ours", "classic"), Check("ours", "ib_read_bw")]
    return Row("rdma-read", "added", "Reads, 4 KiB, batch, server asleep", runs, checks)


def connections(transport: str) -> Row:
    work = Work(4096, depth=8)
    runs: dict[str, Run] = {f"ours × {n}": Connections(work, n) for n in (1, 4, 16)}
    checks = [Check(f"ours × {n}", "ours × 1") for n in (4, 16)]
    title = "Connections to one blocking server, 4 KiB, depth 8 each"
    return Row(f"{transport}-connections", "added", title, runs, checks)


def shm_batch() -> Row:
    runs: dict[str, Run] = {
        "ours": Ours(SMALL_BATCH),
        "null": Null(SMALL_BATCH),
        "libpmem": Libpmem(SMALL_BATCH),
    }
    checks = [Check("ours", "null", 0.6, 0.8), Check("ours", "libpmem")]
    return Row("shm-256-batch", "shm", "256 B, batch", runs, checks)


def shm_waiting() -> Row:
    runs: dict[str, Run] = {
        "ours polling": Ours(LONE),
        "ours spin_time=50": Ours(LONE, both=BLOCKING | {"spin_time": 50}),
        "ours blocking": Ours(LONE, both=BLOCKING),
    }
    checks = [
        Check("ours spin_time=50", "ours polling", 0.9, 1.0),
        Check("ours blocking", "ours polling"),
    ]
    return Row("shm-spin", "shm", "4 KiB, depth 1", runs, checks)


def depths(transport: str) -> Row:
    runs: dict[str, Run] = {}
    checks = []
    for name, engine, limit in (("ours", Ours, 1.0), ("null", Null, None)):
        for depth in (32, 320, 3200):
            label = f"{name} depth {depth}"
            runs[label] = Cost(engine(replace(SMALL_BATCH, depth=depth)))
            if depth > 32:
                checks.append(Check(label, f"{name} depth 32", limit, relation="≤"))
    title = "Cost per I/O, 256 B, 16 at a time"
    return Row(f"{transport}-depth", "depth", title, runs, checks, "ns")


def memory(transport: str) -> Row:
    runs: dict[str, Run] = {"ours": Memory(replace(BATCH, depth=128))}
    checks = []
    for end in ("client", "server"):
        checks.append(Check(f"ours {end}, long run", target=8192, relation="<"))
        checks.append(Check(f"ours {end}, growth", target=0, relation="≤"))
    title = "Extra memory, depth 128"
    return Row(f"{transport}-memory", "footprint", title, runs, checks, "KiB", 1)


def idle(transport: str, percent: float) -> Row:
    runs: dict[str, Run] = {"ours": IdleServer(LONE, writes_a_second=20)}
    checks = [Check("ours", target=percent, relation="<")]
    title = "Blocking server, 20 writes a second"
    return Row(f"{transport}-idle", "footprint", title, runs, checks, "% of a CPU", 3)


def beside_release(transport: str) -> list[Row]:
    """No loss on any path that an I/O can take."""
    ways: dict[str, tuple[str, Run]] = {
        "4k-depth1": ("4 KiB, depth 1", Ours(LONE)),
        "4k-batch": ("4 KiB, batch", Ours(BATCH)),
        "256-batch": ("256 B, batch", Ours(SMALL_BATCH)),
        "4k-depth32": ("4 KiB, depth 32, fio's default batch", Ours(UNBATCHED)),
        "classic": (
            "Classic wire, 256 B, batch",
            Ours(SMALL_BATCH, both={"wire": "classic"}),
        ),
        "blocking": ("Blocking, 4 KiB, depth 1", Ours(LONE, both=BLOCKING)),
        "read": (
            "Reads, 4 KiB, batch",
            Ours(replace(BATCH, direction="read"), server=BLOCKING),
        ),
    }
    if transport == "rdma":
        by_apm = Ours(BATCH, server=BLOCKING, client={"method": "apm"})
        ways["apm"] = ("APM, 4 KiB, batch", by_apm)
    return [
        Row(
            f"{transport}-release-{name}",
            "release",
            f"No loss: {title}",
            {"ours": run, RELEASE: FirstRelease(run)},
            [Check("ours", RELEASE, 1.0)],
        )
        for name, (title, run) in ways.items()
    ]


def all_rows(rdma_in_guest: bool) -> list[Row]:
    batch = target("4k-batch", "4 KiB, batch", BATCH, (1.6, 2.2), (0.75, 0.95))
    return [
        target("4k-depth1", "4 KiB, depth 1", LONE, (1.3, 2)),
        with_sleeping_link(batch, BATCH) if rdma_in_guest else batch,
        target("256-batch", "256 B, batch", SMALL_BATCH, (2.2, 4)),
        target(
            "4k-depth32", "4 KiB, depth 32, fio's default batch", UNBATCHED, (1.3, 2)
        ),
        apm(),
        reads(rdma_in_guest),
        connections("rdma"),
        depths("rdma"),
        memory("rdma"),
        idle("rdma", 15 if rdma_in_guest else 2),
        *beside_release("rdma"),
        shm_batch(),
        shm_waiting(),
        connections("shm"),
        depths("shm"),
        memory("shm"),
        idle("shm", 2),
        *beside_release("shm"),
    ]
