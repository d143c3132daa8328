"""A first MPI program in each language, and the task that builds it."""

import shutil
import sys
from enum import StrEnum
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packhorse.debug.workspace import Workspace


class Language(StrEnum):
    C = "c"
    CPP = "c++"
    FORTRAN = "fortran"
    PYTHON = "python"
    SOA = "soa"  # A client and its service, in Python.


# The source, the program and the compiler. Programs differ, so that starters can share a folder.
_STARTERS = {
    Language.C: ("pi.c", "./pi", "mpicc"),
    Language.CPP: ("pi.cpp", "./pi-cpp", "mpicxx"),
    Language.FORTRAN: ("pi.f90", "./pi-fortran", "mpifort"),
    Language.PYTHON: ("pi.py", "./pi.py", ""),
}


def add_to(workspace: Workspace, language: Language) -> dict[str, Any]:
    """Returns the settings that debug it."""
    if language is Language.SOA:
        _add_sources(workspace, "client.py", "pricing.py")
        return {"program": "./client.py", "services": {"pricing": "./pricing.py"}}
    source, program, compiler = _STARTERS[language]
    _add_sources(workspace, source)
    settings = {"program": program, "processes": 4}
    if not compiler:
        return settings
    task = {
        "label": f"build {source}",
        "type": "process",
        "command": _command(compiler),
        "args": ["-g", "-O0", "-o", program, source],
        "group": "build",
        "presentation": {"reveal": "silent"},
        "problemMatcher": [],
    }
    workspace.add_task(task)
    return settings | {"preLaunchTask": task["label"]}


def _add_sources(workspace: Workspace, *names: str) -> None:
    for name in names:
        workspace.add_source(name, resources.files(__name__).joinpath(f"{name}.txt").read_text())


def warnings(language: Language) -> list[str]:
    if language is Language.SOA:
        return []
    if compiler := _STARTERS[language][2]:
        lacking = "" if shutil.which(compiler) or _ours(compiler).exists() else compiler
    else:
        lacking = "" if find_spec("mpi4py") else "mpi4py"
    remedy = "an MPI with Fortran" if language is Language.FORTRAN else "Packhorse's `mpi` extra"
    return [f"The starter needs {lacking}. Install {remedy}."] if lacking else []


def _ours(compiler: str) -> Path:
    """The `mpi` extra's."""
    return Path(sys.executable).with_name(compiler)


def _command(compiler: str) -> str:
    """The extra's compiler is named by its path, since an editor's PATH seldom has it."""
    ours = _ours(compiler)
    if not ours.exists() or Path(shutil.which(compiler) or ours) != ours:
        return compiler
    if ours.is_relative_to(Path.cwd()):
        return f"${{workspaceFolder}}/{ours.relative_to(Path.cwd())}"
    return str(ours)
