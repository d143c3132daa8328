"""Background processes that outlive whoever started them.

Each holds a lock on its pid file for as long as it lives, so a stale pid is never taken for one.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from packhorse.protocol.home import Home

_STOP_WITHIN_S = 15.0


class Daemon:
    def __init__(self, home: Home, name: str) -> None:
        self.name = name
        self.log = home.logs / f"{name}.log"
        self._pid_file = home.pids / name

    def pid(self) -> int | None:
        """None if it is not running."""
        with suppress(FileNotFoundError), self._pid_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None

    def start(self, module: str, *arguments: str) -> None:
        with self._pid_file.open("a") as file, self.log.open("ab") as log:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(0)
            # The shell exits at once, so the daemon is no child of ours to wait for.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *python(module), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=log,
                pass_fds=[file.fileno()],
                cwd="/",
                start_new_session=True,
                check=True,
            )

    def last_words(self) -> str:
        lines = self.log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "It logged nothing."

    def signal(self, *numbers: signal.Signals) -> None:
        if pid := self.pid():
            with suppress(ProcessLookupError):
                for number in numbers:
                    os.kill(pid, number)


def python(module: str) -> list[str]:
    """The command that runs one of our modules, whatever the current directory holds."""
    return [sys.executable, "-P", "-m", module]


def stop(daemons: Collection[Daemon]) -> None:
    for daemon in daemons:
        daemon.signal(signal.SIGTERM, signal.SIGCONT)
    kill_at = time.monotonic() + _STOP_WITHIN_S
    for daemon in daemons:
        while daemon.pid():
            if time.monotonic() > kill_at:
                daemon.signal(signal.SIGKILL)
            time.sleep(0.01)
