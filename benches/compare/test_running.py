"""Choosing rows, taking turns, and ending children."""

import io
import os
import select
import unittest
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from catalogue import RELEASE
from child import Child, RunFailed
from guest import TAG, take_records
from overall import release_checks
from rig import Figures, Rig, Run
from rounds import measure_row
from row import Check, Row
from settings import Settings, parse
from stats import Samples
from variant import Variant, Varied


def settings_for(*arguments: str) -> Settings:
    files = [f"--{name}={__file__}" for name in ("plugin", "fio", "release", "counter")]
    return parse([*files, *arguments])


@dataclass
class Ticket:
    """A run whose figure is its place in the order. It fails when the places run out."""

    places: list[float]

    def measure(self, rig: Rig) -> Figures:
        if not self.places:
            raise RunFailed("no place left")
        return {"": self.places.pop(0)}


def three_rounds(places: list[float]) -> Samples | None:
    runs: dict[str, Run] = dict.fromkeys("abc", Ticket(places))
    rig = Rig(Path(), Path(), None, 1, Path(), iter([]))
    with redirect_stderr(io.StringIO()):
        return measure_row(Row("shm-x", "", "", runs, []), rig, 3)


class Rounds(unittest.TestCase):
    def test_each_round_starts_with_the_next_contender(self) -> None:
        samples = three_rounds([1, 2, 3, 4, 5, 6, 7, 8, 9])
        self.assertEqual(samples, {"a": [1, 6, 8], "b": [2, 4, 9], "c": [3, 5, 7]})

    def test_one_failed_run_fails_its_row(self) -> None:
        self.assertIsNone(three_rounds([1, 2, 3, 4, 5, 6, 7, 8]))


class Choosing(unittest.TestCase):
    AB = (
        "--rows=*256*",
        "--groups=targets",
        "--contenders=ours,classic",
        f"b={__file__}",
    )

    def test_another_build_runs_beside_ours_with_its_targets(self) -> None:
        (row,) = settings_for(*self.AB).rows
        self.assertEqual(list(row.runs), ["ours", "classic", "b"])
        self.assertIn(Check("b", "classic", 2.2, 4), row.checks)
        self.assertIn(Check("b", "ours"), row.checks)

    def test_the_guest_runs_the_same_rows(self) -> None:
        host = settings_for(
            *self.AB, "--rounds=2", f"c={__file__},server.x=1", "ours=y=2"
        )
        guest = parse([*host.arguments_for(host.rows), "--as-guest", "--serverip=x"])
        self.assertEqual((guest.rows, guest.rounds), (host.rows, 2))

    def test_a_guest_that_dies_keeps_the_rows_that_it_has_finished(self) -> None:
        def lines() -> Iterator[str]:
            yield TAG + '"a machine"'
            yield TAG + '{"ours": [5]}'
            raise RunFailed("a kernel panic")

        rows = settings_for().rows[:3]
        with redirect_stderr(io.StringIO()) as said:
            _, results = take_records(lines(), rows, "6.12")
        self.assertEqual(results, list(zip(rows, [{"ours": [5]}, None, None])))
        self.assertIn("a kernel panic", said.getvalue())

    def test_the_release_is_a_peer_in_every_row_but_those_of_what_it_lacks(
        self,
    ) -> None:
        host = settings_for()
        for row in host.rows:
            if row.group in ("disks", "scale", "breakdown"):
                self.assertNotIn(RELEASE, row.contenders())
                continue
            self.assertIn(RELEASE, row.contenders())
            has_own_goal = row.group == "counts" or row.name == "shm-idle-connections"
            limits = {it.target for it in release_checks(row)}
            self.assertEqual(limits, set() if has_own_goal else {None})
        self.assertIn(f"--release={host.release}", host.arguments_for(host.rows))

    def test_two_sets_of_options_stay_apart(self) -> None:
        arguments = ("--rows=rdma-256-asleep", "ours=x=1", "b=server.y=2")
        (row,) = settings_for(*arguments).rows
        (plain,) = settings_for(arguments[0]).rows
        run = plain.runs["ours"]
        self.assertEqual(row.runs["ours"], Varied(run, Variant(None, ("x=1",))))
        self.assertEqual(row.runs["b"], Varied(run, Variant(None, ("server.y=2",))))
        self.assertEqual(row.runs[RELEASE], plain.runs[RELEASE])

    def test_an_option_reaches_only_its_end(self) -> None:
        options = ("a=1", "client.b=2.5", "server.c=x=y")
        rig = Rig(Path(), Path(), None, 1, Path(), iter([]), options=options)
        self.assertEqual(rig.options_for("client"), {"a": "1", "b": "2.5"})
        self.assertEqual(rig.options_for("server"), {"a": "1", "c": "x=y"})

    def test_each_goal_has_its_kernel(self) -> None:
        rows = settings_for("--groups=goals").rows
        goals = [(row.kernel, row.checks[0].target, row.checks[0].aim) for row in rows]
        self.assertEqual(
            goals, [("6.12", 0.5, 0.8), ("6.12", 0.65, 0.8), ("6.1", 1.0, None)]
        )

    def test_bad_arguments_are_named(self) -> None:
        for argument, text in (
            ("--rows=shm-spin,typo", "'typo' is none of"),
            ("--rounds=0", "0 is not from 1"),
            ("b=/no/such.so", "there is no file /no/such.so"),
            ("b=sever.spin_time=1", "is not like OPTION=VALUE"),
            ("b=client.bs=1k", "bs is set by each row"),
            (f"classic={__file__}", "'classic' is taken"),
        ):
            with redirect_stderr(io.StringIO()) as said, self.assertRaises(SystemExit):
                settings_for(argument)
            self.assertIn(text, said.getvalue())


class Children(unittest.TestCase):
    def test_a_failure_carries_status_and_output(self) -> None:
        with Child(["sh", "-c", "echo $((6 * 7)); exit 3"], 60) as child:
            self.assertRaisesRegex(RunFailed, "(?s)status 3.*42", child.finish)

    def test_a_wait_ends_with_its_child(self) -> None:
        with Child(["true"], 60) as child:
            self.assertRaisesRegex(RunFailed, "too early", child.wait_for_text, "ready")

    def test_a_wait_ends_at_the_deadline(self) -> None:
        with Child(["sleep", "60"], 0.01) as child:
            self.assertRaisesRegex(RunFailed, "still running", child.finish)

    def test_a_grandchild_that_ignores_signals_is_ended(self) -> None:
        script = "trap '' INT TERM; sleep 600 & echo $!; wait"
        with Child(["sh", "-c", script], 60, grace=0.01) as child:
            grandchild = os.pidfd_open(int(next(child.lines())))
        self.addCleanup(os.close, grandchild)
        self.assertTrue(select.select([grandchild], [], [], 30)[0])
