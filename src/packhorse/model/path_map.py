r"""Turns the Windows paths of old jobs into Linux ones, by `\\server\share=/mnt/share;Z:=/mnt/z`.

In a command a backslash may be bash's, so only what begins as a mapped path does is touched.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

from packhorse.model.forms import Form
from packhorse.model.specs import JobSpec, TaskSpec

PATH_FIELDS = ("work_dir", "stdin", "stdout", "stderr")

_ROOT = re.compile(r"""(?:[A-Za-z]:|\\\\[\w.$-]+)(?:\\[^\\/:*?"<>|]+)*""")
_TARGET = re.compile(r"/[\w@+,./-]*")  # It goes into command lines unquoted.
_NO_ESCAPE = r"(?![nt]\b)"  # `C:\n` is more likely a format string's.
_NEXT_ROOT = r"[A-Za-z]:\\"
_UNQUOTED_REST = r"""(?:\\(?!\\)[^\\\s"'<>|&;,()]*)*"""
_QUOTED_REST = rf"""(?:\\(?!\\)(?:(?!{_NEXT_ROOT})[^\\"'<>|;])*)*"""


class PathMap:
    def __init__(self, targets: Mapping[str, str]) -> None:
        self._targets = {root.casefold(): target for root, target in targets.items()}
        roots = "|".join(map(re.escape, sorted(targets, key=len, reverse=True)))
        self._in_path = re.compile(rf"({roots})(?=/|\\|$)", re.IGNORECASE)
        starts = (
            rf"""(?<![\w\\/])(?P<root>{roots})(?=\\{_NO_ESCAPE}|(?<!:)(?![^\s"';,)]))""",
            rf"""(?<![^\s"'=<>;])%\w+%(?=\\{_NO_ESCAPE}[\w*%])""",
            r"^\.\.?(?=\\)",
        )
        start = f"(?P<start>{'|'.join(starts)})"
        self._in_variable = re.compile(f"{start}(?P<rest>{_QUOTED_REST})", re.IGNORECASE)
        self._in_command = re.compile(
            rf"""(?P<quoted>(?<=["']))?{start}(?P<rest>(?(quoted){_QUOTED_REST}|{_UNQUOTED_REST}))""",
            re.IGNORECASE,
        )

    def __bool__(self) -> bool:
        return bool(self._targets)

    def job(self, job: JobSpec) -> JobSpec:
        if not self:
            return job
        tasks = list(map(self.task, job.tasks))
        return dataclasses.replace(job, env=self.variables(job.env), tasks=tasks)

    def task(self, task: TaskSpec) -> TaskSpec:
        if not self:
            return task
        paths: dict[str, Any] = {name: self.path(getattr(task, name)) for name in PATH_FIELDS}
        command = self._in_command.sub(self._rewrite, task.command)
        return dataclasses.replace(task, command=command, env=self.variables(task.env), **paths)

    def path(self, path: str) -> str:
        """One on a drive or server that the map lacks stays as it is, to be refused by its name."""
        if not self:
            return path
        if path.upper() == "NUL":
            return "/dev/null"
        if found := self._in_path.match(path):
            return self._joined(found[1], path[found.end() :])
        return path if path.startswith("\\") or _ROOT.match(path) else path.replace("\\", "/")

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: self._variable(name, value) for name, value in variables.items()}

    def _variable(self, name: str, value: str) -> str:
        mapped = self._in_variable.sub(self._rewrite, value) if self else value
        is_list_of_paths = mapped != value and name.upper().endswith("PATH")
        return mapped.replace(";", ":") if is_list_of_paths else mapped

    def _rewrite(self, found: re.Match[str]) -> str:
        if found["root"]:
            return self._joined(found["root"], found["rest"])
        return found[0].replace("\\", "/")

    def _joined(self, root: str, rest: str) -> str:
        # Matching ignores case in more ways than folding does.
        target = self._targets.get(root.casefold(), root)
        return target.rstrip("/") + rest.replace("\\", "/") or "/"


@functools.lru_cache(maxsize=4)
def parse(text: str) -> PathMap:
    targets = {}
    for entry in filter(str.strip, text.split(";")):
        root, _, target = (part.strip() for part in entry.rpartition("="))
        root = root.replace("/", "\\").rstrip("\\")
        if not _ROOT.fullmatch(root):
            raise ValueError(r"like '\\server\share=/mnt/share;Z:=/mnt/z', in single quotes")
        if not _TARGET.fullmatch(target):
            raise ValueError("mapped to paths that start with / and need no quotes in a shell")
        targets[root] = target
    return PathMap(targets)


def _checked(text: str) -> str:
    parse(text)
    return text.strip()


FORM = Form("WINDOWS=LINUX;...", _checked)
