"""What a run is given, and what it gives back."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from child import Child, output_of

# A run's figures by name. A run that has only one leaves its name empty.
Figures = dict[str, float]

MIB = 1 << 20
RAMP_SECONDS = 0.2
# For starting, connecting and stopping, all of which are slow under emulation.
SLACK_SECONDS = 40


@dataclass(frozen=True)
class Counting:
    """Makes a run do a fixed number of I/Os, with the counter preloaded."""

    ios: int
    tracepoints: str


@dataclass(frozen=True)
class Rig:
    fio: Path
    plugin: Path
    address: str | None  # None is the shm transport
    seconds: float
    scratch: Path
    ports: Iterator[int]
    release: Path | None = None  # the plugin of the last release
    counter: Path | None = None  # counter.c, built
    disk_folder: Path | None = None  # a scratch folder that is not in memory
    counting: Counting | None = None
    options: tuple[str, ...] = ()  # a variant's

    @property
    def workspace(self) -> int:
        # Pinning 64 MiB takes an emulated kernel longer than the run itself.
        return (16 if self.address else 64) * MIB

    def consecutive_ports(self, count: int) -> list[int]:
        ports = [next(self.ports) for _ in range(count)]
        has_wrapped = ports[-1] < ports[0]
        return self.consecutive_ports(count) if has_wrapped else ports

    def options_for(self, end: str) -> dict[str, object]:
        pairs = (
            option.removeprefix(f"{end}.").split("=", 1) for option in self.options
        )
        return {name: value for name, value in pairs if "." not in name}

    def start(
        self, name: str, command: list[str], seconds: float, environment: dict[str, str]
    ) -> Child:
        """Start a command that has `seconds` of work to do. Its counts go to the file `name`."""
        if self.counting:
            environment = environment | {
                "LD_PRELOAD": str(self.counter),
                "COUNTER_FILE": str(self.scratch / name),
                "COUNTER_TRACEPOINTS": self.counting.tracepoints,
            }
        return Child(command, seconds + SLACK_SECONDS, self.scratch, environment)


class Run(Protocol):
    def measure(self, rig: Rig) -> Figures: ...


def has_listener(cm_ids: str, port: int) -> bool:
    """Whether the output of `rdma resource show cm_id` has a listener on this port."""
    return bool(re.search(rf"state LISTEN .*src-addr \S+:{port}\b", cm_ids))


def wait_for_listener(server: Child, port: int) -> None:
    server.wait_until(
        lambda: has_listener(output_of("rdma", "resource", "show", "cm_id"), port)
    )


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = len(os.sched_getaffinity(0))
    return f"{cpus} CPUs ({model[1] if model else 'unknown model'}), kernel {os.uname().release}"
