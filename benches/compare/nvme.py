"""The kernel's NVMe over RDMA, with its target and its host both in the lab's guest."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from child import RunFailed
from rig import SLACK_SECONDS

TARGET = Path("/sys/kernel/config/nvmet")
NAME = "fiorpma-bench"


def make(folder: Path, undo: ExitStack, **attributes: object) -> Path:
    folder.mkdir()
    undo.callback(folder.rmdir)
    for name, value in attributes.items():
        (folder / name).write_text(str(value))
    return folder


def export(disk: Path, address: str, port: int, undo: ExitStack) -> None:
    subsystem = make(TARGET / "subsystems" / NAME, undo, attr_allow_any_host=1)
    make(subsystem / "namespaces/1", undo, device_path=disk, enable=1)
    listener = make(
        TARGET / "ports/1",
        undo,
        addr_trtype="rdma",
        addr_adrfam="ipv4",
        addr_traddr=address,
        addr_trsvcid=port,
    )
    link = listener / "subsystems" / NAME
    link.symlink_to(subsystem)
    undo.callback(link.unlink)


def connect(address: str, port: int, undo: ExitStack) -> Path:
    request = f"transport=rdma,traddr={address},trsvcid={port},nqn={NAME}"
    with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
        fabrics.write(request.encode())
        # It answers "instance=0,cntlid=1".
        instance = fabrics.read(100).decode().split(",")[0].removeprefix("instance=")
    controller = Path(f"/sys/class/nvme/nvme{instance}")
    undo.callback((controller / "delete_controller").write_text, "1")

    # The guest has no other NVMe disk. This one's paths are found a moment after its controller.
    deadline = time.monotonic() + SLACK_SECONDS
    while not (found := list(Path("/dev").glob("nvme*n1"))):
        if time.monotonic() > deadline:
            raise RunFailed("the kernel's NVMe host connected, but found no disk")
        time.sleep(0.02)
    return found[0]


@contextmanager
def over_rdma(disk: Path, address: str, port: int) -> Iterator[Path]:
    """The block device through which the host reaches `disk`."""
    try:
        with ExitStack() as undo:
            export(disk, address, port, undo)
            yield connect(address, port, undo)
    except OSError as error:
        raise RunFailed(f"the kernel's NVMe over RDMA failed: {error}") from None
