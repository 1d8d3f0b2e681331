"""Starting fio, and reading its JSON."""

import json
from dataclasses import dataclass
from typing import Any

from child import Child, RunFailed
from rig import RAMP_SECONDS, Counting, Rig

Options = dict[str, object]


@dataclass(frozen=True)
class Work:
    """The shape of a job. `batch` I/Os are submitted and reaped at a time."""

    size: int
    depth: int
    batch: int = 1
    direction: str = "write"
    is_random: bool = True

    def options(self, seconds: float, counting: Counting | None = None) -> Options:
        shape: Options = {
            "rw": f"rand{self.direction}" if self.is_random else self.direction,
            "bs": self.size,
            "iodepth": self.depth,
            "iodepth_batch_submit": self.batch,
            "iodepth_batch_complete_min": self.batch,
        }
        if counting:
            return shape | {"io_size": counting.ios * self.size}
        return shape | {
            "time_based": 1,
            "ramp_time": f"{round(RAMP_SECONDS * 1000)}ms",
            "runtime": f"{round(seconds * 1000)}ms",
        }


def start_job(
    rig: Rig,
    name: str,
    options: Options,
    seconds: float,
    environment: dict[str, str] | None = None,
) -> Child:
    """Start one fio with one job. `ioengine` must come before the engine's options."""
    # The classic engines need threads, so every contender gets them.
    command = [str(rig.fio), "--output-format=json", "--eta=never"]
    command += [f"--name={name}", "--thread", "--group_reporting"]
    command += [f"--{option}={value}" for option, value in options.items()]
    return rig.start(name, command, seconds, environment or {})


def only_job(output: str) -> dict[str, Any]:
    # Notes may come before and after the JSON.
    start = ("\n" + output).index("\n{")
    (job,) = json.JSONDecoder().raw_decode(output, start)[0]["jobs"]
    return dict(job)


def rate(output: str, work: Work, counting: Counting | None = None) -> float:
    """I/Os of `work.size` bytes a second. Bytes, because a server's "I/O" is a whole batch."""
    try:
        job = only_job(output)
        error, totals = job["error"], job[work.direction]
        done, milliseconds = totals["io_bytes"], totals["runtime"]
    except (ValueError, KeyError):
        raise RunFailed(f"no results in fio's output:\n{output[-1000:]}") from None
    if error:
        raise RunFailed(f"fio's job ended with error {error}:\n{output[:1000]}")
    if not done or not milliseconds:
        raise RunFailed(f"fio completed no {work.direction}:\n{output[:1000]}")
    if counting and done != counting.ios * work.size:
        raise RunFailed(f"fio did {done / work.size:g} I/Os, not {counting.ios}")
    return float(done / work.size / milliseconds * 1000)
