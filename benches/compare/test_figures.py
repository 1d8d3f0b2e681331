"""Reading each tool's output, and the statistics."""

import json
import unittest

import fio
import perftest
from catalogue import RELEASE
from child import RunFailed
from overall import mean_lines
from rig import has_listener
from row import Check, Row
from stats import Summary, evaluate
from tables import Results, verdict

WORK = fio.Work(size=4096, depth=1)

BANDWIDTH = """\
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 4096       9072             0.00               35.37  \t\t   0.009055
"""
LATENCY = """\
 #bytes        #iterations       t_avg[usec]    tps average
 4096          757            660.83         756.62\x20
"""


def fio_output(written: int, error: int = 0) -> str:
    job = {"error": error, "write": {"io_bytes": written, "runtime": 500}}
    return f"note {{\n{json.dumps({'jobs': [job]}, indent=2)}\nanother note\n"


class Parsing(unittest.TestCase):
    def test_fio_gives_blocks_a_second(self) -> None:
        self.assertEqual(fio.rate(fio_output(100 * 4096), WORK), 200)

    def test_a_failed_or_empty_fio_run_is_an_error(self) -> None:
        whole = fio_output(4096)
        for output in (fio_output(4096, error=5), fio_output(0), whole[:40], ""):
            with self.subTest(output), self.assertRaises(RunFailed):
                fio.rate(output, WORK)

    def test_bandwidth_is_in_millions_of_messages(self) -> None:
        self.assertAlmostEqual(perftest.rate(BANDWIDTH), 9055)

    def test_latency_is_half_a_round_trip(self) -> None:
        # That run made 757 round trips in its one second.
        self.assertEqual(round(perftest.rate(LATENCY)), 757)

    def test_a_failed_or_empty_perftest_run_is_an_error(self) -> None:
        heading = BANDWIDTH.splitlines()[0]
        for output in (
            BANDWIDTH.replace("9072", "0"),
            heading,
            f"{heading}\nError",
            "",
        ):
            with self.subTest(output), self.assertRaises(RunFailed):
                perftest.rate(output)

    def test_only_a_listener_on_that_port_counts(self) -> None:
        cm_ids = (
            "link rxe0/1 cm-idn 1 state LISTEN ps TCP pid 211 src-addr 192.0.2.1:22001 dst-addr 0.0.0.0:0\n"
            "link rxe0/1 cm-idn 2 state CONNECT ps TCP pid 212 src-addr 192.0.2.1:22002 dst-addr 192.0.2.1:7\n"
        )
        found = [port for port in (2200, 22001, 22002) if has_listener(cm_ids, port)]
        self.assertEqual(found, [22001])


class Statistics(unittest.TestCase):
    SAMPLES = {"a": [2.0, 30.0, 8.0], "b": [1.0, 10.0, 16.0]}

    def test_a_figure_alone(self) -> None:
        self.assertEqual(evaluate(Check("a"), self.SAMPLES), Summary(8, 2, 30))

    def test_a_ratio_is_formed_within_each_round(self) -> None:
        # The ratio of the medians would be 0.8.
        self.assertEqual(evaluate(Check("a", "b"), self.SAMPLES), Summary(2, 0.5, 3))

    def test_no_ratio_without_both_contenders(self) -> None:
        self.assertIsNone(evaluate(Check("a", "c"), self.SAMPLES))
        self.assertIsNone(evaluate(Check("c", "a"), self.SAMPLES))

    def test_verdicts_do_not_round(self) -> None:
        self.assertEqual(verdict(1.3, "≥", 1.3), "≥ 1.3: met")
        self.assertEqual(verdict(1.299, "≥", 1.3), "≥ 1.3: **missed**")
        self.assertEqual(verdict(0, "≤", 0), "≤ 0: met")
        self.assertEqual(verdict(2, "<", 2), "< 2: **missed**")


def measured(name: str, unit: str, *ratios: float) -> Results:
    """A row in which ours has these ratios to the release. A variant's must not count."""
    checks, samples = [Check("b", f"{RELEASE} 0")], {"b": [1000.0]}
    for index, ratio in enumerate(ratios):
        checks.append(Check(f"ours {index}", f"{RELEASE} {index}"))
        samples |= {f"ours {index}": [10 * ratio], f"{RELEASE} {index}": [10.0]}
    return [(Row(name, "", "", {}, checks, unit), samples)]


class Overall(unittest.TestCase):
    def test_each_row_counts_once_and_a_lower_cost_is_a_gain(self) -> None:
        results = measured("shm-a", "IOPS", 2, 8) + measured("shm-b", "ns", 1 / 16)
        results += measured("rdma-a", "IOPS", 0.9)
        self.assertEqual(
            list(mean_lines(results, [row for row, _ in results])),
            [
                ["shm", "2 of 2", "8.000 ×", "≥ 0.95: met"],
                ["rdma", "1 of 1", "0.900 ×", "≥ 0.95: **missed**"],
            ],
        )

    def test_no_verdict_without_every_row(self) -> None:
        good, other = measured("shm-a", "IOPS", 2), measured("shm-b", "KiB", 1, -1)
        rows = [row for row, _ in good + other]
        failed: Results = [(rows[1], None)]
        for results in (good, good + failed, good + other):
            self.assertEqual(
                list(mean_lines(results, rows)),
                [["shm", "1 of 2", "2.000 ×", "≥ 0.95: no verdict"]],
            )
