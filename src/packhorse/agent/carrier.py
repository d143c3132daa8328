"""The process that moves a job's staged files, which a runner starts before or after a task."""

import glob
import os
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from packhorse.agent.attempt import Attempt
from packhorse.agent.launch import CouldNotStart
from packhorse.model.journal import Outcome
from packhorse.protocol import address, commands, kernel, stage, streams
from packhorse.protocol.messages import encode
from packhorse.protocol.stage import Stage

_FROM_TASK = (
    address.HEAD_VARIABLE,
    address.TOKEN_VARIABLE,
    address.AUTHORITY_VARIABLE,
    streams.NODE_VARIABLE,
)
_SAID_BYTES = 2000


class Carrier(Attempt):
    def __init__(
        self,
        of: Stage,
        task_env: Mapping[str, str],
        on_other_exit: Callable[[int, int], None],
        *,
        is_sending: bool,
    ) -> None:
        self.is_sending = is_sending
        # The task's other variables may be meant for another Python.
        env = {**os.environ, **{name: task_env[name] for name in _FROM_TASK if name in task_env}}
        argv = [*commands.python(stage.PROGRAM), "out" if is_sending else "in"]
        try:
            self._said = open(kernel.memory_file("said"), "rb")  # noqa: SIM115
            with open(kernel.memory_file("stage"), "w+b") as order:
                order.write(encode(of))
                order.seek(0)
                files = enumerate((order, self._said, self._said))
                actions = [(os.POSIX_SPAWN_DUP2, file.fileno(), number) for number, file in files]
                pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setsigmask=())
        except OSError as error:
            raise CouldNotStart(f"cannot run {argv[0]}: {error.strerror}") from None
        super().__init__(pid, None, 0, on_other_exit)

    def finish(self) -> bool:
        """False if it was stopped. Raises if it failed."""
        with self._said:
            self._said.seek(max(0, self._said.tell() - _SAID_BYTES))
            said = self._said.read().decode(errors="replace").strip()
        if self._outcome is Outcome.EXITED and self._status:
            raise CouldNotStart(said.removesuffix(".") or "the transfer was killed")
        return self._outcome is Outcome.EXITED


def with_redirections(of: Stage, task_env: Mapping[str, str]) -> Stage:
    """A task's files of output are results too, since they would be removed otherwise."""
    paths = (os.path.normpath(task_env.get(name, "")) for name in ("CCP_STDOUT", "CCP_STDERR"))
    inside = (path for path in paths if path.startswith(f"{of.files}/"))
    names = [glob.escape(os.path.relpath(path, of.files)) for path in inside]
    return replace(of, results=[*of.results, *names])
