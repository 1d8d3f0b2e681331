"""The rows of many connections and deep queues."""

import resource
import unittest

import crowd
from child import RunFailed
from test_running import settings_for


class Rows(unittest.TestCase):
    def test_each_has_its_reach_and_aim(self) -> None:
        goals = {
            row.name: [(it.relation, it.target, it.aim) for it in row.checks]
            for row in settings_for("--groups=scale").rows
        }
        self.assertEqual(
            goals,
            {
                "rdma-256-depth128": [("≥", 0.8, 0.95)],
                "rdma-4k-depth128": [("≥", 0.8, 0.95)],
                "rdma-256-never": [("≥", 0.85, 1.0)],
                "rdma-4k-never": [("≥", 0.85, 1.0)],
                "shm-crowd": [("≤", 1.3, 1.05)],
                "shm-beside-large": [("≤", 0.1, 0.02)],
                "shm-crowd-connect": [("≤", 10, None)] * 2,
                "shm-crowd-memory": [("≤", 10, None), ("<", 64, None)],
            },
        )


class Crowds(unittest.TestCase):
    def test_every_client_is_in_some_fio(self) -> None:
        found = [crowd.shares(count) for count in (0, 255, 400)]
        self.assertEqual(found, [[], [200, 55], [200, 200]])

    def test_too_few_descriptors_name_the_limit(self) -> None:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.assertRaisesRegex(RunFailed, "ulimit -Hn", crowd.allow_descriptors, hard)
