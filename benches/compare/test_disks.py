"""The rows on a disk, and what keeps them off the wrong one."""

import tempfile
import unittest
from pathlib import Path

import disks
from child import RunFailed
from rig import Rig
from test_running import settings_for


class Rows(unittest.TestCase):
    def test_each_has_its_reach_and_aim(self) -> None:
        goals = {
            row.name: [(it.target, it.aim) for it in row.checks if it.target]
            for row in settings_for("--groups=disks").rows
        }
        on_file = ("4k-depth1", "4k-depth32", "128k-depth8", "read")
        self.assertEqual(
            goals,
            {f"shm-disk-{name}": [(0.85, 0.95)] for name in on_file}
            | {
                "rdma-disk-4k-depth32": [(1.0, 1.5)] * 2,
                "rdma-disk-4k-depth1": [(0.9, 1.1)] * 2,
                "shm-copy": [],
                "shm-disk-memory": [(32 * 1024, None)],
            },
        )

    def test_none_runs_on_a_real_card(self) -> None:
        rows = settings_for("--groups=disks", "--serverip=192.0.2.1").rows
        self.assertEqual({row.on_rdma for row in rows}, {False})


class Guards(unittest.TestCase):
    def test_only_the_guest_has_its_disk_overwritten(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            line = Path(folder, "cmdline")
            line.write_text("root=/dev/vda quiet\n")
            self.assertRaisesRegex(RunFailed, "only in", disks.guest_disk, line)
            line.write_text("quiet fiorpma.lab\n")
            self.assertEqual(disks.guest_disk(line), disks.GUEST_DISK)

    def test_a_folder_in_memory_is_no_disk(self) -> None:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            rig = Rig(
                Path(), Path(), None, 1, Path(), iter([]), disk_folder=Path(folder)
            )
            self.assertRaisesRegex(
                RunFailed, "tmpfs.*--disk-folder", disks.disk_of, rig
            )
            self.assertEqual(list(Path(folder).iterdir()), [])

    def test_a_server_that_takes_another_way_gives_no_figure(self) -> None:
        disks.check_access("; direct I/O through io_uring, disk=vda")
        for way in ("buffered I/O through io_uring", "direct I/O by plain calls"):
            self.assertRaises(RunFailed, disks.check_access, way)
