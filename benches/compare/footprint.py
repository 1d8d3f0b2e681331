"""What a job takes from its machine: memory, and CPU time while nearly idle."""

import time
from dataclasses import dataclass
from pathlib import Path

from child import Child
from engines import BLOCKING, Null, Ours, finish_pair
from fio import Work, rate
from rig import MIB, Figures, Rig

LONG_RUN = 8  # times the short one
# Small enough for the slowest link to touch all of it within the short run.
SMALL_WORKSPACE = 2 * MIB


def cpu_seconds(job: Child) -> float:
    """The CPU time of all its threads, from the clock that clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~job.pid << 3 | 2)


def resident_bytes(job: Child) -> int:
    # Unlike VmRSS and getrusage, smaps counts exactly.
    smaps = Path(f"/proc/{job.pid}/smaps_rollup").read_text()
    return int(smaps.partition("\nRss:")[2].split()[0]) * 1024


def resident_under_null(rig: Rig, work: Work) -> int:
    with Null(work).start(rig, seconds=60) as job:
        # It spins, so by then it is long past its start.
        job.wait_until(lambda: cpu_seconds(job) > 1)
        return resident_bytes(job)


@dataclass(frozen=True)
class Memory:
    """Resident KiB beyond the workspace and a fio with the null engine and the same buffers."""

    work: Work

    def measure(self, rig: Rig) -> Figures:
        # A server's job has one buffer, whatever its slots. A client maps the workspace only on shm.
        expected = {
            "server": resident_under_null(rig, Work(self.work.size, depth=1))
            + SMALL_WORKSPACE,
            "client": resident_under_null(rig, self.work)
            + (0 if rig.address else SMALL_WORKSPACE),
        }
        short = max(rig.seconds, 1)
        ours = Ours(self.work, server={"size": SMALL_WORKSPACE})
        with ours.pair(rig, LONG_RUN * short + 1) as (server, client):

            def sample_after(seconds: float) -> Figures:
                client.keep_running(seconds)
                jobs = {"client": client, "server": server}
                return {
                    end: (resident_bytes(job) - expected[end]) / 1024
                    for end, job in jobs.items()
                }

            early, late = sample_after(short), sample_after((LONG_RUN - 1) * short)
            rate(finish_pair(server, client)[1], self.work)
        figures: Figures = {}
        for end in early:
            figures[f"{end}, short run"] = early[end]
            figures[f"{end}, long run"] = late[end]
            figures[f"{end}, growth"] = late[end] - early[end]
        return figures


@dataclass(frozen=True)
class IdleServer:
    """Percent of one CPU that a blocking server's whole fio process uses."""

    work: Work
    writes_a_second: int

    def measure(self, rig: Rig) -> Figures:
        window = 3 * rig.seconds
        ours = Ours(self.work, BLOCKING, client={"rate_iops": self.writes_a_second})
        with ours.pair(rig, window + 1) as (server, client):
            client.keep_running(0.5)  # past the cost of connecting
            start, used = time.monotonic(), cpu_seconds(server)
            client.keep_running(window)
            share = (cpu_seconds(server) - used) / (time.monotonic() - start)
            achieved = rate(finish_pair(server, client)[1], self.work)
            if achieved < 0.9 * self.writes_a_second:
                raise client.failure(f"made only {achieved:.1f} writes a second")
        return {"": 100 * share}
