"""What idle connections cost the one that has work to do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from child import Child
from engines import BLOCKING, Ours
from fio import Options, Work, rate, start_job
from rig import Figures, Rig

# The most that one server takes.
CONNECTIONS = 256


@contextmanager
def idle_clients(rig: Rig, client: Options, count: int) -> Iterator[None]:
    """Each connects, writes once, and then takes no CPU time."""
    options = client | BLOCKING | {"numjobs": count, "shared_port": 1}
    options |= {"thinktime": "1h", "ramp_time": 0, "runtime": "1d"}
    with start_job(rig, "idle", options, rig.seconds) as job:
        job.wait_until(lambda: job.output().count(": connected to ") == count)
        job.keep_running(0.5)  # past their first writes
        # fio's main thread would look at every job a hundred times a second.
        with job.paused():
            yield
        job.keep_running(0)
        job.interrupt()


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

    def measure(self, rig: Rig) -> Figures:
        # The same server however many come, so that the busy client's slice and slots are too.
        serve: Options = {"connections": CONNECTIONS, "iodepth": 4 * CONNECTIONS}
        serve |= {"keep_serving": 1, "report_file": "-"}
        ours = Ours(self.work, server=serve)
        with ours.listening(rig, rig.seconds) as (server, client):
            with idle_clients(rig, client, self.idle) if self.idle else nullcontext():
                with start_job(rig, "client", client, rig.seconds) as busy:
                    output = busy.finish()
            check_served(server, self.idle + 1)
        return {"": rate(output, self.work)}
