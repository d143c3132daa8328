"""What a task on another node runs here, under a companion lease: the processes of its streams."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import msgpack

from packhorse.agent import control, shell
from packhorse.agent.attempt import Attempt, exit_code
from packhorse.agent.launch import CouldNotStart
from packhorse.model.journal import Outcome
from packhorse.protocol.streams import Open


class Visit(Attempt):
    """It has no first process whose end would be its end: it lasts until it is stopped."""

    def __init__(self, grace_s: float, on_exit: Callable[[str, int], None]) -> None:
        super().__init__(0, None, grace_s)
        self._on_exit = on_exit
        self._streams: dict[int, str] = {}  # By pid.

    def spawn(self, stream: str, fds: Sequence[int], account: Callable[[], dict[str, str]]) -> None:
        """`fds` hold the Open call, then standard input, output and error."""
        try:
            if self._outcome is not Outcome.EXITED:
                raise CouldNotStart("its task is ending")
            call = msgpack.decode(os.pread(fds[0], os.fstat(fds[0]).st_size, 0), type=Open)
            self._streams[_spawn(call, fds[1:], account())] = stream
        except (CouldNotStart, OSError, ValueError) as error:
            with suppress(OSError):
                os.write(fds[3], f"The command could not start: {error}.\n".encode()[:4096])
            self._on_exit(stream, control.NO_EXIT_CODE)

    def reap(self) -> None:
        super().reap()
        self.gone &= self._outcome is not Outcome.EXITED

    def stop(self, grace_s: float, outcome: Outcome = Outcome.STOPPED) -> None:
        super().stop(grace_s, outcome)
        self.reap()

    def _exited(self, pid: int, status: int) -> None:
        if stream := self._streams.pop(pid, None):
            self._on_exit(stream, exit_code(status))


def _spawn(call: Open, stdio: Sequence[int], account: dict[str, str]) -> int:
    for directory in (call.directory, account["HOME"], "/"):
        with suppress(OSError):
            os.chdir(directory)
            break
    return os.posix_spawn(
        shell.BASH,
        [shell.BASH, "-c", "--", call.command],
        call.env | account,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio)],
        setpgroup=0,
        setsigmask=(),
    )
