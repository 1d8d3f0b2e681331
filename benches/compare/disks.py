"""The contenders on a disk: a file on this host, or the block device of the lab's guest."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from child import RunFailed, output_of
from engines import Ours, finish_pair
from fio import Options, Work, rate, start_job
from footprint import resident_bytes
from nvme import over_rdma
from rig import MIB, Figures, Rig

GUEST_DISK = Path("/dev/vda")
DISK_BYTES = 256 * MIB
ACCESS = "direct I/O through io_uring"


def guest_disk(command_line: Path = Path("/proc/cmdline")) -> Path:
    # Any other virtual machine may have its root file system there.
    if "fiorpma.lab" not in command_line.read_text().split():
        raise RunFailed(f"only in the lab's guest may {GUEST_DISK} be overwritten")
    return GUEST_DISK


def disk_folder(rig: Rig) -> Path:
    assert rig.disk_folder, "it is made for every row of the group"
    kind = output_of("stat", "--file-system", "--format=%T", str(rig.disk_folder))
    if kind in ("tmpfs", "ramfs"):
        raise RunFailed(
            f"{rig.disk_folder.parent} is on {kind}; name a folder on a disk with --disk-folder"
        )
    return rig.disk_folder


@cache
def written(disk: Path) -> Path:
    """Write all of it once, since the first write to a hole costs more and a read of one less."""
    noise = os.urandom(MIB)
    with disk.open("wb") as file:
        file.writelines([noise] * (DISK_BYTES // MIB))
        file.flush()
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return disk


def disk_of(rig: Rig) -> Path:
    return written(guest_disk() if rig.address else disk_folder(rig) / "written")


def on(disk: Path, size: int = DISK_BYTES) -> Options:
    # fio would take a colon for the start of another name.
    return {"filename": str(disk).replace(":", "\\:"), "size": size}


def check_access(server_output: str) -> None:
    if ACCESS not in server_output:
        raise RunFailed(f"the server did not use {ACCESS}:\n{server_output[:1000]}")


@dataclass(frozen=True)
class OnDisk:
    """Ours, with the disk as its workspace."""

    work: Work
    both: Options = field(default_factory=dict)

    def measure(self, rig: Rig) -> Figures:
        ours = Ours(self.work, self.both, server=on(disk_of(rig)))
        with ours.pair(rig, rig.seconds) as pair:
            server, client = finish_pair(*pair)
        check_access(server)
        return {"": rate(client, self.work)}


@dataclass(frozen=True)
class IoUring:
    """fio's own engine, on the disk itself. Each write is durable when it completes."""

    work: Work

    def measure_on(self, disk: Path, rig: Rig) -> Figures:
        options: Options = {"ioengine": "io_uring", "direct": 1, "sync": "dsync"}
        options |= on(disk) | self.work.options(rig.seconds)
        with start_job(rig, "io_uring", options, rig.seconds) as job:
            return {"": rate(job.finish(), self.work)}

    def measure(self, rig: Rig) -> Figures:
        return self.measure_on(disk_of(rig), rig)


@dataclass(frozen=True)
class KernelNvme:
    """The same job, on the same disk behind the kernel's NVMe over RDMA."""

    work: Work

    def measure(self, rig: Rig) -> Figures:
        assert rig.address
        with over_rdma(disk_of(rig), rig.address, next(rig.ports)) as remote:
            return IoUring(self.work).measure_on(remote, rig)


@dataclass(frozen=True)
class SparseMemory:
    """The resident KiB of a server for a large sparse file and for a small one, while a client writes."""

    work: Work

    def resident(self, rig: Rig, size: int) -> float:
        file = disk_folder(rig) / "sparse"
        with file.open("wb") as sparse:
            sparse.truncate(size)
        ours = Ours(self.work, server=on(file, size), client={"norandommap": 1})
        with ours.pair(rig, rig.seconds + 1) as (server, client):
            client.keep_running(rig.seconds)
            resident = resident_bytes(server)
            rate(finish_pair(server, client)[1], self.work)
        file.unlink()
        return resident / 1024

    def measure(self, rig: Rig) -> Figures:
        small, large = (self.resident(rig, size) for size in (MIB, MIB * MIB))
        return {"1 MiB": small, "1 TiB": large, "difference": large - small}
