"""Every row, with its targets and aims."""

from collections.abc import Callable
from dataclasses import replace

import counts
from crowd import CONNECTIONS, AmongIdle, Connecting, CrowdMemory
from disks import IoUring, KernelNvme, OnDisk, SparseMemory
from engines import (
    BLOCKING,
    Classic,
    ClientCpu,
    Connections,
    Cost,
    LastRelease,
    Libpmem,
    Null,
    Ours,
)
from fairness import BesideLarge
from fio import Work
from footprint import IdleServer, Memory
from perftest import Perftest
from rig import MIB, Run
from row import DISKS, OURS, Check, Row
from variant import Variant, Varied

LONE = Work(4096, depth=1)
BATCH = Work(4096, depth=32, batch=16)
SMALL_BATCH = Work(256, depth=32, batch=16)
UNBATCHED = Work(4096, depth=32)
SMALL_LONE = Work(256, depth=1)
RELEASE = "8e24a82"
# For the geometric mean of a transport's ratios to the release. Single rows may fall either way.
RELEASE_GOAL = 0.95
LIBRPMA = Variant(options=("rdma_api=librpma",))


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


def beside_lists(
    name: str, title: str, work: Work, reach: float, in_guest: bool
) -> Row:
    """Beside the most that perftest gets from the link, with neither server taking a CPU."""
    runs: dict[str, Run] = {
        "ours": Ours(work, server=BLOCKING),
        "ib_write_bw -l 16": Perftest(work, server_sleeps=in_guest, posts_lists=True),
    }
    checks = [Check("ours", "ib_write_bw -l 16", reach, 0.8)]
    return Row(
        f"rdma-{name}-asleep", "goals", f"{title}, batch, server asleep", runs, checks
    )


def classic_wire() -> Row:
    runs: dict[str, Run] = {
        "ours": Ours(LONE, both={"wire": "classic"}),
        "classic": Classic(LONE),
    }
    title = "`wire=classic`, 4 KiB, depth 1 (for kernel 6.1)"
    checks = [Check("ours", "classic", 1.0)]
    return Row("rdma-classic-wire", "goals", title, runs, checks, kernel="6.1")


def blocking(transport: str) -> Row:
    return plain(
        transport, "blocking", "Blocking, 4 KiB, depth 1", Ours(LONE, both=BLOCKING)
    )


def classic_batch(transport: str) -> Row:
    run = Ours(SMALL_BATCH, both={"wire": "classic"})
    return plain(transport, "classic", "Classic wire, 256 B, batch", run)


def plain(transport: str, name: str, title: str, run: Run) -> Row:
    """A path that is here only for its ratio to the release."""
    return Row(f"{transport}-{name}", "paths", title, {"ours": run}, [])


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


def idle_connections() -> Row:
    """Each build is set beside itself, so this row is not in the mean of the ratios to the release."""
    work, idle = SMALL_LONE, CONNECTIONS - 1
    runs: dict[str, Run] = {}
    for name, count in (("alone", 0), ("among idle", idle)):
        run = runs[f"{OURS} {name}"] = Cost(AmongIdle(work, count))
        runs[f"{RELEASE} {name}"] = LastRelease(run)
    checks = [
        Check(f"{name} among idle", f"{name} alone", limit, relation="≤")
        for name, limit in ((OURS, 1.2), (RELEASE, None))
    ]
    title = f"256 B, depth 1, with {idle} idle connections on the server's thread"
    return Row("shm-idle-connections", "shm", title, runs, checks, "ns")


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


def breakdown(
    transport: str, name: str, title: str, work: Work, reach: float | None
) -> Row:
    runs: dict[str, Run] = {
        "ours": Ours(work),
        "ours breakdown": Ours(work, client={"breakdown": 1}),
    }
    checks = [Check("ours breakdown", "ours", reach)]
    return Row(f"{transport}-breakdown-{name}", "breakdown", title, runs, checks)


def breakdown_rows() -> list[Row]:
    return [
        breakdown("shm", "256", "256 B, depth 1", SMALL_LONE, 0.85),
        breakdown("shm", "4k", "4 KiB, depth 1", LONE, 0.85),
        breakdown("shm", "batch", "4 KiB, batch", BATCH, None),
        breakdown("rdma", "4k", "4 KiB, depth 1", LONE, None),
        breakdown("rdma", "batch", "4 KiB, batch", BATCH, None),
    ]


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


def log(transport: str, name: str, work: Work) -> Row:
    work = replace(work, size=256, is_random=False)
    runs: dict[str, Run] = {
        "ours": Ours(work),
        "ours log": Ours(work, client={"append_log": 1}),
    }
    title = f"A log beside plain sequential writes, 256 B, {name}"
    checks = [Check("ours log", "ours", 0.85)]
    return Row(f"{transport}-log-{name.replace(' ', '')}", "log", title, runs, checks)


def replicas(transport: str, name: str, work: Work, wrap: Callable[[Ours], Run]) -> Row:
    """Every end blocks: the CPU time of one that spins is only the time that has passed."""
    one = Ours(replace(work, size=256), both=BLOCKING)
    runs = {"ours": wrap(one), "ours three servers": wrap(replace(one, servers=3))}
    title = f"The client's CPU time with three servers and with one, 256 B, {name}"
    checks = [Check("ours three servers", "ours", 3, relation="≤")]
    name = f"{transport}-replicas-{name.replace(' ', '')}"
    return Row(name, "log", title, runs, checks, "ns")


def log_rows(transport: str, wrap: Callable[[Ours], Run] = ClientCpu) -> list[Row]:
    shapes = {"depth 1": LONE, "batch": BATCH}.items()
    return [
        *(log(transport, name, work) for name, work in shapes),
        *(replicas(transport, name, work, wrap) for name, work in shapes),
    ]


def on_file(name: str, title: str, work: Work) -> Row:
    runs: dict[str, Run] = {"ours": OnDisk(work), "io_uring": IoUring(work)}
    checks = [Check("ours", "io_uring", 0.85, 0.95)]
    return Row(f"shm-disk-{name}", DISKS, f"A file, {title}", runs, checks)


def on_device(work: Work, reach: float, aim: float) -> Row:
    runs: dict[str, Run] = {
        "ours polling": OnDisk(work),
        "ours blocking": OnDisk(work, BLOCKING),
        "nvme-rdma": KernelNvme(work),
        "io_uring": IoUring(work),
    }
    checks = [
        Check("ours polling", "nvme-rdma", reach, aim),
        Check("ours blocking", "nvme-rdma", reach, aim),
        Check("io_uring", "nvme-rdma"),
    ]
    title = f"A block device, 4 KiB, depth {work.depth}"
    return Row(f"rdma-disk-4k-depth{work.depth}", DISKS, title, runs, checks)


def copy() -> Row:
    runs: dict[str, Run] = {
        f"ours {method}": Ours(BATCH, client={"method": method})
        for method in ("copy", "gpspm")
    }
    checks = [Check("ours copy", "ours gpspm")]
    return Row("shm-copy", DISKS, "`method=copy` on DRAM, 4 KiB, batch", runs, checks)


def sparse_memory() -> Row:
    runs: dict[str, Run] = {"ours": SparseMemory(UNBATCHED)}
    checks = [Check("ours difference", target=32 * 1024, relation="<")]
    title = "A server's memory, for a sparse file"
    return Row("shm-disk-memory", DISKS, title, runs, checks, "KiB", 1)


def disk_rows(in_guest: bool) -> list[Row]:
    """The release has no staged path. Only the guest has a block device to spare."""
    on_guest_disk = [on_device(UNBATCHED, 1.0, 1.5), on_device(LONE, 0.9, 1.1)]
    return [
        on_file("4k-depth1", "4 KiB, depth 1", LONE),
        on_file("4k-depth32", "4 KiB, depth 32", UNBATCHED),
        on_file("128k-depth8", "128 KiB, depth 8", Work(128 * 1024, depth=8)),
        on_file("read", "reads, 4 KiB, depth 32", replace(UNBATCHED, direction="read")),
        copy(),
        sparse_memory(),
        *(on_guest_disk if in_guest else []),
    ]


def at_link_speed(
    name: str, title: str, ours: Ours, goals: tuple[float, float], in_guest: bool
) -> Row:
    link = f"ib_write_bw -l 16 -t {ours.work.depth}"
    runs: dict[str, Run] = {
        "ours": replace(ours, server=BLOCKING),
        link: Perftest(ours.work, server_sleeps=in_guest, posts_lists=True),
    }
    checks = [Check("ours", link, *goals)]
    return Row(f"rdma-{name}", "scale", f"{title}, server asleep", runs, checks)


def link_rows(name: str, size: str, work: Work, in_guest: bool) -> list[Row]:
    deep = f"{size}, depth 128, 16 at a time", Ours(replace(work, depth=128))
    never = f"{size}, batch, `persist=never`", Ours(work, client={"persist": "never"})
    return [
        at_link_speed(f"{name}-depth128", *deep, (0.8, 0.95), in_guest),
        at_link_speed(f"{name}-never", *never, (0.85, 1.0), in_guest),
    ]


def beside_large() -> Row:
    run = BesideLarge(Work(256, depth=64), Work(64 * MIB, depth=1))
    checks = [Check("ours small p99", "ours large mean", 0.1, 0.02, "≤")]
    title = "256 B in an open loop, beside a stream of 64 MiB on the server's thread"
    return Row("shm-beside-large", "scale", title, {"ours": run}, checks, "µs")


def among_crowd(idle: int) -> Row:
    runs: dict[str, Run] = {
        f"ours {name}": Cost(AmongIdle(SMALL_LONE, count, connections=idle + 1))
        for name, count in (("alone", 0), ("among idle", idle))
    }
    checks = [Check("ours among idle", "ours alone", 1.3, 1.05, "≤")]
    title = f"256 B, depth 1, with {idle} idle connections on the server's thread"
    return Row("shm-crowd", "scale", title, runs, checks, "ns")


def crowd_connect(few: int, many: int) -> Row:
    runs: dict[str, Run] = {
        f"ours × {count}": Connecting(SMALL_LONE, count) for count in (few, many)
    }
    checks = [
        Check(f"ours × {many} {time}", f"ours × {few} {time}", many / few, None, "≤")
        for time in ("elapsed", "server's CPU")
    ]
    return Row("shm-crowd-connect", "scale", "Time to connect", runs, checks, "ms", 3)


def crowd_memory(few: int, many: int) -> Row:
    runs: dict[str, Run] = {"ours": CrowdMemory(SMALL_LONE, few, many)}
    checks = [
        Check(f"ours × {many}", f"ours × {few}", many / few, relation="≤"),
        Check("ours per connection", target=64, relation="<"),
    ]
    title = "A server's memory beyond its slices, with idle connections"
    return Row("shm-crowd-memory", "scale", title, runs, checks, "KiB", 1)


def scale_rows(in_guest: bool, few: int = 400, many: int = 4000) -> list[Row]:
    return [
        *link_rows("256", "256 B", SMALL_BATCH, in_guest),
        *link_rows("4k", "4 KiB", BATCH, in_guest),
        among_crowd(many),
        beside_large(),
        crowd_connect(few, many),
        crowd_memory(few, many),
    ]


def with_librpma(row: Row) -> Row:
    runs = row.runs | {"librpma": Varied(row.runs[OURS], LIBRPMA)}
    return replace(row, runs=runs, checks=[*row.checks, Check(OURS, "librpma")])


def with_release(row: Row) -> Row:
    """Run the release wherever ours runs, for the ratios that go into the transport's mean."""

    def twin(label: str) -> str:
        return RELEASE + label.removeprefix(OURS)

    # The classic wire has rows of its own for this.
    labels = [label for label in row.runs if label.split()[0] == OURS]
    runs = {twin(label): LastRelease(row.runs[label]) for label in labels}
    if row.unit == "KiB":
        labels = [f"{OURS} {end}, long run" for end in counts.ENDS]
    checks = [Check(label, twin(label)) for label in labels]
    return replace(row, runs={**row.runs, **runs}, checks=row.checks + checks)


def counted(row: Row) -> Row:
    """The same workload, counted. One round is enough, as no clock is read."""
    runs: dict[str, Run] = {
        label: counts.Counted(run) for label, run in row.runs.items()
    }
    runs[RELEASE] = counts.Counted(LastRelease(row.runs[OURS]))
    ours = row.runs[OURS]
    is_batch = isinstance(ours, Ours) and ours.work in (BATCH, SMALL_BATCH)
    checks = (
        [Check("ours client doorbells", None, 0.15, 1 / 16, "<")] if is_batch else []
    )
    name = row.name.replace("rdma-", "rdma-count-")
    return Row(name, "counts", row.title, runs, checks, counts.UNIT, 1)


def rdma_workloads(in_guest: bool) -> list[Row]:
    """Those with one connection, which are both timed and counted."""
    rows = [
        beside_lists("256", "256 B", SMALL_BATCH, 0.5, in_guest),
        beside_lists("4k", "4 KiB", BATCH, 0.65, in_guest),
        target("4k-depth1", "4 KiB, depth 1", LONE, (1.3, 2)),
        target("4k-batch", "4 KiB, batch", BATCH, (1.6, 2.2), (0.75, 0.95)),
        target("256-batch", "256 B, batch", SMALL_BATCH, (2.2, 4)),
        target(
            "4k-depth32", "4 KiB, depth 32, fio's default batch", UNBATCHED, (1.3, 2)
        ),
        apm(),
        reads(in_guest),
        blocking("rdma"),
    ]
    return [with_librpma(row) for row in rows]


def shm_paths() -> list[Row]:
    """The paths that no other row of shm takes."""
    runs = {
        "4k-batch": ("4 KiB, batch", Ours(BATCH)),
        "4k-depth32": ("4 KiB, depth 32, fio's default batch", Ours(UNBATCHED)),
        "read": (
            "Reads, 4 KiB, batch",
            Ours(replace(BATCH, direction="read"), server=BLOCKING),
        ),
    }
    return [plain("shm", name, title, run) for name, (title, run) in runs.items()]


def all_rows(rdma_in_guest: bool) -> list[Row]:
    workloads = rdma_workloads(rdma_in_guest)
    timed = [
        *workloads,
        with_librpma(classic_wire()),
        classic_batch("rdma"),
        connections("rdma"),
        replace(depths("rdma"), most_rounds=3),
        memory("rdma"),
        idle("rdma", 15 if rdma_in_guest else 2),
        shm_batch(),
        shm_waiting(),
        connections("shm"),
        depths("shm"),
        memory("shm"),
        idle("shm", 2),
        classic_batch("shm"),
        *shm_paths(),
        *log_rows("shm"),
        *log_rows("rdma"),
    ]
    untimed = [*workloads, *log_rows("rdma", lambda run: run)]
    return [
        *map(with_release, timed),
        idle_connections(),
        *disk_rows(rdma_in_guest),
        *scale_rows(rdma_in_guest),
        *breakdown_rows(),
        *map(counted, untimed),
    ]
