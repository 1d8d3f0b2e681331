"""The link's limit: perftest's plain RDMA operations, with no flush and no answer."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from child import RunFailed
from engines import finish_pair
from fio import Work
from rig import Figures, Rig, wait_for_listener


@dataclass(frozen=True)
class Perftest:
    """Through rdma_cm, the address picks the card as it does for fio, and the server polls.

    With `server_sleeps` the ends meet over TCP and take the first card. The server then leaves
    its CPU free, which matters to Soft-RoCE alone.
    """

    work: Work
    server_sleeps: bool = False
    posts_lists: bool = False

    @property
    def program(self) -> str:
        return f"ib_{self.work.direction}_{'lat' if self.work.depth == 1 else 'bw'}"

    def measure(self, rig: Rig) -> Figures:
        port = next(rig.ports)
        seconds = math.ceil(rig.seconds)  # it takes whole seconds, for its ramp too
        command = [self.program, "--CPU-freq", f"--port={port}"]
        command += [f"--size={self.work.size}"]
        if rig.counting:
            command += [f"--iters={rig.counting.ios}", "--use_old_post_send"]
        else:
            command += [f"--duration={seconds}"]
        if self.posts_lists:
            command += [f"--post_list={self.work.batch}"]
        if self.work.depth > 1:
            command += [f"--tx-depth={self.work.depth}"]
        if not self.server_sleeps:
            command += ["--rdma_cm"]
        with rig.start("server", command, seconds, {}) as server:
            if self.server_sleeps:
                server.wait_until(lambda: listens_on_tcp(port))
            else:
                wait_for_listener(server, port)
            command = [*command, str(rig.address)]
            with rig.start("client", command, seconds, {}) as client:
                _, output = finish_pair(server, client)
        if not rig.counting:
            return {"": rate(output)}
        if not has_done(output, self.work.size, rig.counting.ios):
            raise RunFailed(
                f"perftest did not do {rig.counting.ios} I/Os:\n{output[-1000:]}"
            )
        return {}


def has_done(output: str, size: int, ios: int) -> bool:
    return bool(re.search(rf"#iterations.*\n\s*{size}\s+{ios}\s", output))


def listens_on_tcp(port: int) -> bool:
    sockets = Path("/proc/net/tcp").read_text()
    return f":{port:04X} 00000000:0000 0A " in sockets


def results(output: str) -> dict[str, float]:
    """The one row of perftest's table, by column."""
    heading, row = output[output.index("#bytes") :].splitlines()[:2]
    columns = re.split(r"\s{2,}", heading.strip())
    return dict(zip(columns, map(float, row.split()), strict=True))


def rate(output: str) -> float:
    """Operations a second from ib_*_bw; round trips a second from ib_write_lat."""
    try:
        row = results(output)
        if row["#iterations"] == 0:
            raise RunFailed(f"perftest completed nothing:\n{output[-1000:]}")
        if "MsgRate[Mpps]" in row:
            return row["MsgRate[Mpps]"] * 1e6
        # Its latency is half of a round trip, and a persistent write needs a whole one.
        return 1e6 / (2 * row["t_avg[usec]"])
    except (ValueError, KeyError):
        raise RunFailed(f"no results in perftest's output:\n{output[-1000:]}") from None
