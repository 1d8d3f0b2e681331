"""The contenders that run in fio. Each measures I/Os a second."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from child import Child, RunFailed
from fio import Options, Work, only_job, rate, start_job
from rig import Figures, Rig, Run, wait_for_listener

BLOCKING: Options = {"busy_wait_polling": 0}


def server_slots(work: Work) -> int:
    return max(work.depth, 128)


def finish_pair(server: Child, client: Child) -> tuple[str, str]:
    try:
        client_output = client.finish()
    except RunFailed as error:
        raise server.failure(f"{error}\n  beside this server:") from None
    return server.finish(), client_output


@dataclass(frozen=True)
class Ours:
    work: Work
    both: Options = field(default_factory=dict)
    server: Options = field(default_factory=dict)
    client: Options = field(default_factory=dict)
    servers: int = 1  # more are replicas, as clones in the server's fio

    @contextmanager
    def listening(self, rig: Rig, seconds: float) -> Iterator[tuple[Child, Options]]:
        """A server, and the options of its client."""
        port, *others = rig.consecutive_ports(self.servers)
        both: Options = {"ioengine": f"external:{rig.plugin}", "port": port}
        both |= {"serverip": rig.address} if rig.address else {"transport": "shm"}
        both |= self.both
        serve = both | {"role": "server", "size": rig.workspace}
        serve |= {"iodepth": server_slots(self.work)} | self.server
        serve |= rig.options_for("server")
        work = both | {"role": "client"} | self.work.options(seconds, rig.counting)
        work |= self.client | rig.options_for("client")
        if others:
            serve |= {"numjobs": self.servers}
            host = rig.address or "localhost"
            work |= {"replicas": ",".join(f"{host}:{other}" for other in others)}
        with start_job(rig, "server", serve, seconds) as server:
            server.wait_for_text(": listening on ")
            yield server, work

    @contextmanager
    def pair(self, rig: Rig, seconds: float) -> Iterator[tuple[Child, Child]]:
        """A server, and a client that has connected to it."""
        with self.listening(rig, seconds) as (server, work):
            with start_job(rig, "client", work, seconds) as client:
                # A counted run can be over before the first look at it.
                if not rig.counting:
                    client.wait_for_text(": connected to ")
                yield server, client

    def measure(self, rig: Rig) -> Figures:
        with self.pair(rig, rig.seconds) as pair:
            _, output = finish_pair(*pair)
        return {"": rate(output, self.work, rig.counting)}


@dataclass(frozen=True)
class ClientCpu:
    """The client's CPU time, in nanoseconds an I/O."""

    run: Ours

    def measure(self, rig: Rig) -> Figures:
        with self.run.pair(rig, rig.seconds) as pair:
            _, output = finish_pair(*pair)
        iops, job = rate(output, self.run.work), only_job(output)
        return {"": (job["usr_cpu"] + job["sys_cpu"]) / 100 * 1e9 / iops}


@dataclass(frozen=True)
class Connections:
    """Blocking clients on one blocking server job."""

    work: Work
    count: int

    def measure(self, rig: Rig) -> Figures:
        ours = Ours(
            self.work,
            both=BLOCKING,
            server={"connections": self.count},
            client={"numjobs": self.count, "shared_port": 1},
        )
        with ours.pair(rig, 2 * rig.seconds) as pair:
            output, _ = finish_pair(*pair)
        # Clients start one after another, so the sum of their own rates would be too high.
        return {"": rate(output, self.work)}


@dataclass(frozen=True)
class Classic:
    work: Work
    method: str = "gpspm"

    def measure(self, rig: Rig) -> Figures:
        port = next(rig.ports)
        both: Options = {"serverip": rig.address, "port": port, "create_serialize": 0}
        # Without create_on_open, fio first writes out a file called "malloc".
        both |= {"filename": "malloc", "create_on_open": 1}
        serve: Options = {"ioengine": f"librpma_{self.method}_server", **both}
        serve |= {"size": rig.workspace, "iodepth": server_slots(self.work)}
        if self.method == "gpspm":
            serve |= {"time_based": 1, "runtime": "1d"}
        work: Options = {"ioengine": f"librpma_{self.method}_client", **both}
        work |= self.work.options(rig.seconds, rig.counting)
        with start_job(rig, "server", serve, rig.seconds) as server:
            wait_for_listener(server, port)
            with start_job(rig, "client", work, rig.seconds) as client:
                _, output = finish_pair(server, client)
        return {"": rate(output, self.work, rig.counting)}


@dataclass(frozen=True)
class Null:
    """fio's own cost: an engine that does nothing."""

    work: Work

    def start(self, rig: Rig, seconds: float) -> Child:
        options: Options = {"ioengine": "null", "size": rig.workspace}
        return start_job(rig, "null", options | self.work.options(seconds), seconds)

    def measure(self, rig: Rig) -> Figures:
        with self.start(rig, rig.seconds) as job:
            return {"": rate(job.finish(), self.work)}


@dataclass(frozen=True)
class Libpmem:
    """Local writes to DRAM, each flushed and fenced. The engine is synchronous: depth is 1."""

    work: Work

    def measure(self, rig: Rig) -> Figures:
        file = rig.scratch / "libpmem"
        file.write_bytes(bytes(rig.workspace))
        options: Options = {"ioengine": "libpmem", "filename": file.name}
        options |= {"size": rig.workspace, "sync": 1, "direct": 1}
        options |= replace(self.work, depth=1, batch=1).options(rig.seconds)
        as_pmem = {"PMEM_IS_PMEM_FORCE": "1"}
        with start_job(rig, "libpmem", options, rig.seconds, as_pmem) as job:
            return {"": rate(job.finish(), self.work)}


@dataclass(frozen=True)
class LastRelease:
    """Another run, with the last release at both ends."""

    run: Run

    def measure(self, rig: Rig) -> Figures:
        assert rig.release, "the settings find it for every row that runs it"
        return self.run.measure(replace(rig, plugin=rig.release))


@dataclass(frozen=True)
class Cost:
    """Another run's rate, as nanoseconds an I/O."""

    run: Run

    def measure(self, rig: Rig) -> Figures:
        return {name: 1e9 / iops for name, iops in self.run.measure(rig).items()}
