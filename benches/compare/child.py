"""Child processes that have a deadline and never outlive their `with` block."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self


class RunFailed(Exception):
    """A run gave no figure that can be trusted."""


class Child:
    """A command in a process group of its own, with its output kept in a file."""

    def __init__(
        self,
        command: Sequence[str],
        seconds: float,
        folder: Path | None = None,
        environment: dict[str, str] | None = None,
        grace: float = 0,
    ) -> None:
        """`grace` is how long it may clean up after SIGTERM when it has to be stopped."""
        self._command = command
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._grace = grace
        self._output = tempfile.TemporaryFile()
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            self._output.close()
            raise RunFailed(f"cannot start {command[0]}: {error.strerror}") from None
        self.pid = self._process.pid
        self._exit = os.pidfd_open(self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._grace:
            self._signal(signal.SIGTERM)
            self._ends_within(self._grace)
        # The classic engines ignore every other signal.
        self._signal(signal.SIGKILL)
        self._process.wait()
        os.close(self._exit)
        self._output.close()

    def output(self) -> str:
        """All that it has printed so far."""
        file = self._output.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def failure(self, what: str) -> RunFailed:
        last_lines = self.output().splitlines()[-15:]
        lines = [what, f"$ {shlex.join(self._command)}", *last_lines]
        return RunFailed("\n    ".join(lines))

    def keep_running(self, seconds: float) -> None:
        if self._ends_within(seconds):
            raise self.failure(f"ended too early, with status {self._status()}")
        self._check_deadline()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.keep_running(0.02)

    def wait_for_text(self, text: str) -> None:
        self.wait_until(lambda: text in self.output())

    def finish(self) -> str:
        """Wait for a successful end, and return the output."""
        self._wait_for_end()
        if status := self._status():
            raise self.failure(f"ended with status {status}")
        return self.output()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        yield
        self._signal(signal.SIGCONT)

    def interrupt(self) -> str:
        """Ask it to stop, wait until it has, and return the output."""
        self._signal(signal.SIGINT)
        self._wait_for_end()
        return self.output()

    def lines(self) -> Iterator[str]:
        """Each line of output as it comes, up to a successful end."""
        seen, ended = 0, False
        while not ended:
            self._check_deadline()
            ended = self._ends_within(0.25)
            *whole_lines, _ = self.output().split("\n")
            yield from whole_lines[seen:]
            seen = len(whole_lines)
        self.finish()

    def _wait_for_end(self) -> None:
        while not self._ends_within(self._deadline - time.monotonic()):
            self._check_deadline()

    def _ends_within(self, seconds: float) -> bool:
        return bool(select.select([self._exit], [], [], max(seconds, 0))[0])

    def _check_deadline(self) -> None:
        if time.monotonic() >= self._deadline:
            raise self.failure(f"still running after {self._seconds:g} s")

    def _status(self) -> int:
        # Left unreaped, its number cannot pass to another process before we signal it.
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        assert end is not None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def output_of(*command: str) -> str:
    """The output of a quick command."""
    with Child(command, seconds=30) as child:
        return child.finish().strip()
