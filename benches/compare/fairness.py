"""What large writes cost the small ones on the same server thread."""

from dataclasses import dataclass
from typing import Any

from engines import BLOCKING, Ours
from fio import Options, Work, only_job, rate, start_job
from rig import Figures, Rig

# A closed loop would have one write wait in each stall, too few to show in a p99.
OPEN_LOOP: Options = {"arrival_rate": 2000, "lat_percentiles": 1, "percentile_list": 99}


def latency(output: str, work: Work) -> dict[str, Any]:
    rate(output, work)  # refuses a run that failed or was empty
    return dict(only_job(output)[work.direction]["lat_ns"])


@dataclass(frozen=True)
class BesideLarge:
    """Microseconds: the p99 of the small writes, and the mean of the large ones."""

    small: Work
    large: Work

    def measure(self, rig: Rig) -> Figures:
        serve: Options = {"connections": 2, "size": 2 * self.large.size}
        # Three jobs may have only two CPUs, where one that spun would measure the scheduler.
        ours = Ours(self.small, BLOCKING, server=serve)
        with ours.listening(rig, rig.seconds) as (server, client):
            endless = client | self.large.options(rig.seconds) | {"runtime": "1d"}
            with start_job(rig, "large", endless, rig.seconds) as stream:
                stream.wait_for_text(": connected to ")
                with start_job(rig, "small", client | OPEN_LOOP, rig.seconds) as job:
                    small = latency(job.finish(), self.small)
                stream.keep_running(0)
                large = latency(stream.interrupt(), self.large)
            server.finish()
        return {
            "small p99": small["percentile"]["99.000000"] / 1000,
            "large mean": large["mean"] / 1000,
        }
