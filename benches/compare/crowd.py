"""What idle connections cost their server, and the one that has work to do."""

import json
import math
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from child import Child, RunFailed
from engines import BLOCKING, Ours
from fio import Options, Work, rate, start_job
from footprint import cpu_seconds, resident_bytes
from rig import Figures, Rig

# The most that the last release's server takes.
CONNECTIONS = 256
# fio's own cost for a job grows with the jobs beside it, so a crowd comes in many processes.
CLIENTS_PER_FIO = 200
SECONDS_PER_FIO = 10
DESCRIPTORS_PER_CONNECTION = 4
# One page, so that a client's first write makes all of it resident.
SLICE = 4096


def allow_descriptors(connections: int) -> None:
    """For every child from now on."""
    needed = DESCRIPTORS_PER_CONNECTION * connections + 100
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < needed:
        raise RunFailed(
            f"{connections} connections need `ulimit -Hn` of {needed}, and it is {hard}"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def serving(connections: int) -> Options:
    allow_descriptors(connections)
    options: Options = {"connections": connections, "iodepth": 4 * connections}
    return options | {"keep_serving": 1, "report_file": "-"}


def seconds_with(rig: Rig, idle: int) -> float:
    return rig.seconds + SECONDS_PER_FIO * math.ceil(idle / CLIENTS_PER_FIO)


def shares(count: int) -> list[int]:
    starts = range(0, count, CLIENTS_PER_FIO)
    return [min(CLIENTS_PER_FIO, count - start) for start in starts]


@contextmanager
def idle_fio(rig: Rig, client: Options, count: int, seconds: float) -> Iterator[float]:
    options = client | BLOCKING | {"numjobs": count, "shared_port": 1}
    options |= {"thinktime": "1h", "ramp_time": 0, "runtime": "1d"}
    start = time.monotonic()
    with start_job(rig, "idle", options, seconds) as job:
        job.wait_until(lambda: job.output().count(": connected to ") == count)
        taken = time.monotonic() - start
        job.keep_running(0.5)  # past their first writes
        # fio's main thread would look at every job a hundred times a second.
        with job.paused():
            yield taken
        job.keep_running(0)
        job.interrupt()


@contextmanager
def idle_clients(rig: Rig, client: Options, count: int) -> Iterator[float]:
    """Each connects, writes once, and then takes no CPU time. Gives the seconds that connecting took."""
    seconds = seconds_with(rig, count)
    with ExitStack() as jobs:
        yield sum(
            jobs.enter_context(idle_fio(rig, client, share, seconds))
            for share in shares(count)
        )


def check_served(server: Child, clients: int) -> None:
    """Stop the server, whose record must show that it lost no client."""
    _, found, record = server.interrupt().partition("fiorpma-report: ")
    if not found:
        raise server.failure("the server left no record")
    counters = json.JSONDecoder().raw_decode(record)[0]["counters"]
    if (counters["clients"], counters["failed_clients"]) != (clients, 0):
        raise server.failure(f"the server did not keep its {clients} clients")


@dataclass(frozen=True)
class AmongIdle:
    """One client's rate, beside `idle` others on the same server thread."""

    work: Work
    idle: int
    # The same server however many come, so that the busy client's slice and slots are too.
    connections: int = CONNECTIONS

    def measure(self, rig: Rig) -> Figures:
        ours = Ours(self.work, server=serving(self.connections))
        with ours.listening(rig, seconds_with(rig, self.idle)) as (server, client):
            with idle_clients(rig, client, self.idle):
                options = client | self.work.options(rig.seconds)
                with start_job(rig, "client", options, rig.seconds) as busy:
                    output = busy.finish()
            check_served(server, self.idle + 1)
        return {"": rate(output, self.work)}


@contextmanager
def full_server(rig: Rig, work: Work, count: int) -> Iterator[tuple[Child, Figures]]:
    """A blocking server that is full of idle clients, and the milliseconds that they took to connect."""
    ours = Ours(work, server=serving(count) | BLOCKING | {"size": count * SLICE})
    with ours.listening(rig, seconds_with(rig, count)) as (server, client):
        before = cpu_seconds(server)
        with idle_clients(rig, client, count) as seconds:
            used = cpu_seconds(server) - before
            yield server, {"elapsed": 1000 * seconds, "server's CPU": 1000 * used}
        check_served(server, count)


@dataclass(frozen=True)
class Connecting:
    """The elapsed time includes starting the clients' fio, which the server's CPU time does not."""

    work: Work
    count: int

    def measure(self, rig: Rig) -> Figures:
        with full_server(rig, self.work, self.count) as (_, times):
            return times


@dataclass(frozen=True)
class CrowdMemory:
    """A server's resident KiB beyond its slices, with few and with many idle clients."""

    work: Work
    few: int
    many: int

    def resident(self, rig: Rig, count: int) -> float:
        with full_server(rig, self.work, count) as (server, _):
            return (resident_bytes(server) - count * SLICE) / 1024

    def measure(self, rig: Rig) -> Figures:
        few, many = (self.resident(rig, count) for count in (self.few, self.many))
        return {
            f"× {self.few}": few,
            f"× {self.many}": many,
            "per connection": (many - few) / (self.many - self.few),
        }
