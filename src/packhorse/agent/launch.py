"""Starts the sub-tasks of one lease: directory, files, variables and process.

All that is the same for each of them is worked out once.
"""

import os
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from packhorse.agent import shell
from packhorse.model.values import index_template, is_windows_path, uses_index
from packhorse.protocol.commands import HOST
from packhorse.protocol.messages import Assign

_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_STREAMS = (
    ("CCP_STDIN", "read standard input from"),
    ("CCP_STDOUT", "write standard output to"),
    ("CCP_STDERR", "write standard error to"),
)


class CouldNotStart(Exception):
    pass


class Launcher:
    def __init__(self, assign: Assign, account: dict[str, str]) -> None:
        self._assign = assign
        self.account = account
        self._home = account["HOME"]
        self._index = assign.first_index  # Of the sub-task that started last.
        self.env = {name: value for name, value in {**account, **assign.env}.items() if value}
        self._command = self._template(assign.command)
        self._work_dir = self._template(assign.work_dir)
        self._streams = [self._template(p) for p in (assign.stdin, assign.stdout, assign.stderr)]
        self._names_paths = any((self._work_dir, *self._streams))
        self._fixed_directory = ""
        # Of the variables that are set for each sub-task, only the names matter here.
        later = ("CCP_TASKINSTANCEID", "CCP_WORKDIR", "PWD", *(name for name, _ in _STREAMS))
        names = {**self.env, **dict.fromkeys(later, "")}
        plain = not shell.needs_bash(self._command.format(assign.first_index), names)
        self._words = shell.split(self._command) if plain else None
        # A session's host lets a stop through once it can take one: see soa/host/stop.py.
        self._blocked = (signal.SIGINT,) if assign.command == HOST else ()
        os.putenv("PATH", self.env.get("PATH", ""))  # posix_spawnp searches our own.

    def _template(self, text: str) -> str:
        if self._assign.index_step:
            return index_template(text)
        return text.replace("{", "{{").replace("}", "}}")

    def spawn(self, instance: int, watched: Callable[[], AbstractContextManager[None]]) -> int:
        """Files are opened inside `watched`, since a FIFO or a hung mount can block for ever."""
        index = self._index = self._assign.first_index + (instance - 1) * self._assign.index_step
        self.env["CCP_TASKINSTANCEID"] = str(instance)
        if not self._names_paths:
            self._enter_directory(index)
            return self._execute(index, None)
        opened: dict[str, int] = {}
        try:
            with watched():
                self._enter_directory(index)
                actions = self._open_streams(index, opened)
            return self._execute(index, actions)
        finally:
            for fd in opened.values():
                os.close(fd)

    def surroundings(self) -> tuple[str, dict[str, str]]:
        """The directory and variables of the sub-task that runs."""
        return self._fixed_directory or self._choose_directory(self._index), self.env

    def _path(self, template: str, index: int, start: str) -> str:
        path = shell.fill_path(template.format(index), self.env)
        if is_windows_path(path):
            raise CouldNotStart(f"{path} is a Windows path")
        if path == "~" or path.startswith("~/"):
            path = self._home + path[1:]
        return os.path.join(start, path)

    def _enter_directory(self, index: int) -> None:
        directory = self._fixed_directory or self._choose_directory(index)
        try:
            os.chdir(directory)
        except OSError as error:
            raise CouldNotStart(f"cannot enter {directory}: {error.strerror}") from None

    def _choose_directory(self, index: int) -> str:
        named, directory = self._assign.work_dir, self._assign.directory or self._home
        if named:
            directory = os.path.normpath(self._path(self._work_dir, index, directory))
        elif not os.path.isdir(directory):
            directory = self._home if os.path.isdir(self._home) else "/"  # As login does.
        if not uses_index(named) and "%" not in named:
            self._fixed_directory = directory
        self.env["PWD"] = self.env["CCP_WORKDIR"] = directory
        return directory

    def _open_streams(self, index: int, opened: dict[str, int]) -> list[tuple[int, int, int]]:
        """`opened` collects the descriptors by path, so that output and errors can share one."""
        actions = []
        for stream, template in enumerate(self._streams):
            if not template:
                continue
            variable, purpose = _STREAMS[stream]
            path = self.env[variable] = self._path(template, index, self.env["PWD"])
            key = os.path.normpath(path) if stream else ""
            try:
                if key not in opened:
                    opened[key] = _create(path) if stream else os.open(path, os.O_RDONLY)
            except OSError as error:
                raise CouldNotStart(f"cannot {purpose} {path}: {error.strerror}") from None
            actions.append((os.POSIX_SPAWN_DUP2, opened[key], stream))
        return actions

    def _execute(self, index: int, actions: list[tuple[int, int, int]] | None) -> int:
        if self._words:
            # If this fails, bash says why in its own words, or runs a script that has no #! line.
            try:
                return self._spawn([word.format(index) for word in self._words], self.env, actions)
            except OSError:
                pass
        line, extra = shell.fill_line(self._command.format(index), self.env)
        try:
            return self._spawn([shell.BASH, "-c", "--", line], self.env | extra, actions)
        except OSError as error:
            raise CouldNotStart(f"cannot run {shell.BASH}: {error.strerror}") from None

    def _spawn(
        self, argv: list[str], env: dict[str, str], actions: list[tuple[int, int, int]] | None
    ) -> int:
        # Its own process group keeps `kill 0` in a task away from the runner.
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=actions or (), setpgroup=0, setsigmask=self._blocked
        )


def _create(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.open(path, _WRITE, 0o666)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, _WRITE, 0o666)
