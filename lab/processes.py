"""Child processes that cannot outlive the lab, and the loopback ports that they listen on."""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lab import programs
from lab.errors import LabError
from lab.waiting import wait_for

LOOPBACK = "127.0.0.1"


class Process:
    """A command and everything that it starts, writing to one log."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self._reaper = subprocess.Popen(
                [*programs.command("reaper"), *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                env=env or {},
                cwd=cwd or log.parent,
                start_new_session=True,  # Ctrl-C is for the lab, which then stops things in order
            )
        assert self._reaper.stdin is not None
        self._control = self._reaper.stdin
        threading.Thread(target=self._await_exit, args=(on_exit,), daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._reaper.returncode

    def signal(self, number: int) -> None:
        """Signals the command alone, not what it started."""
        with contextlib.suppress(BrokenPipeError, ValueError):  # it has ended
            self._control.write(bytes([number]))

    def kill(self) -> None:
        """Kills the whole tree and waits until it is gone."""
        self._control.close()
        self._reaper.wait()

    def wait_until(self, ready: Callable[[], object], what: str) -> None:
        """Waits for `ready`, and fails at once, with the log's end, if the command ends first."""

        def check() -> object:
            if self.exit_code is not None:
                tail = self.log.read_text(errors="replace")[-2000:]
                raise LabError(f"{what} exited with code {self.exit_code}:\n{tail}")
            return ready()

        wait_for(check, f"{what} to start", timeout=180)

    def _await_exit(self, on_exit: Callable[[], None]) -> None:
        self._reaper.wait()
        self._control.close()
        on_exit()


class Ports:
    """Hands out loopback ports and keeps them from other programs until it is closed.

    Each stays bound, without listening. The kernel then gives it to nobody else, not even while
    its server restarts, yet a server that sets SO_REUSEADDR can listen on it.
    """

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self) -> int:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        self._held.append(holder)
        return int(holder.getsockname()[1])

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
