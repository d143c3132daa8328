"""The commands that tasks find on their PATH: scripts that run us with this interpreter."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from packhorse.protocol.home import Home, write_atomically

COPY = "packhorse-copy"
STACKS = "packhorse-stacks"


def python(module: str) -> list[str]:
    """The command that runs one of our modules, whatever the current directory holds."""
    return [sys.executable, "-P", "-m", module]


def write_all(home: Home) -> None:
    for name in ("hpc", "job", "jobtemplate", "cluscfg", "clusrun"):
        write_shim(home.commands, name)
    _write_script(home.rsh, python("packhorse.tools.rsh"))
    _write_script(home.commands / "packhorse-check", python("packhorse.tools.checks"))
    _write_script(home.commands / STACKS, python("packhorse.debug.stacks.probe"))
    _write_script(home.commands / "packhorse-debug", python("packhorse.debug.node"))
    # Any user may have this run outside the queue, so it must load none of theirs.
    python_, *rest = python("packhorse.tools.copy")
    _write_script(home.commands / COPY, [python_, *(["-s"] if os.getuid() == 0 else []), *rest])
    if (mpiexec := Path(sys.executable).with_name("mpiexec")).exists():  # The `mpi` extra's.
        _write_script(home.commands / "mpiexec", [str(mpiexec)])
    else:
        (home.commands / "mpiexec").unlink(missing_ok=True)


def write_shim(directory: Path, name: str) -> None:
    """A script that runs `hpc`, or `hpc NAME`."""
    directory.mkdir(parents=True, exist_ok=True)
    _write_script(directory / name, [*python("packhorse"), *([] if name == "hpc" else [name])])


def _write_script(path: Path, words: Sequence[str]) -> None:
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    if not path.exists() or path.read_bytes() != script:
        write_atomically(path, script, 0o755)
