"""Finds what the ranks need on this node, and writes their orders and the launcher's command."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from packhorse.debug.messages import Launch, LibraryPiece, Prepare
from packhorse.debug.node import wrapper
from packhorse.model.errors import NotFound
from packhorse.protocol import libraries

# mpiexec gives every node the same command, and nodes may have Python at different paths.
_RANK = ["/bin/sh", "-c", '. "$0/$PACKHORSE_NODE/rank"']
_NOT_THE_RANKS = (*wrapper.RANK_VARIABLES, "PACKHORSE_STREAM")


class Setup:
    def __init__(self, job_directory: Path, own: Path, order: Prepare) -> None:
        self._own, self._order = own, order
        self._node = own.name
        inherited = {k: value for k, value in os.environ.items() if k not in _NOT_THE_RANKS}
        self.env = inherited | order.env
        self.directory = job_directory / os.path.expanduser(order.working_directory)
        if not self.directory.is_dir():
            cause = f"The working directory {self.directory} does not exist on {self._node}."
            raise NotFound("no-directory", cause, "Make it there, or name another.")
        self._program = str(job_directory / order.program)
        self._library_path = (
            [] if os.path.isabs(order.program) else [str(job_directory), f"{own}/lib"]
        )
        self._linked: dict[str, str | None] = {}
        self._python = self._find_python() if order.is_python else ""
        orders = {
            "argv": [self._program, *order.args],
            "env": order.env,
            "library_path": self._library_path,
            "interpreter": self._interpreter() if order.is_python else [],
            "gdb": "" if order.is_python else self._find("gdb", "Install it: apt install gdb."),
        }
        (own / wrapper.ORDERS).write_text(json.dumps(orders))
        rank = [sys.executable, "-I", "-S", wrapper.__file__, str(own)]
        (own / "rank").write_bytes(os.fsencode(f"exec {shlex.join(rank)}\n"))
        (own / "lib").mkdir()

    def _which(self, program: str) -> str | None:
        found = shutil.which(os.path.expanduser(program), path=self.env.get("PATH"))
        return found and os.path.abspath(found)

    def _find(self, program: str, fix: str) -> str:
        if not (found := self._which(program)):
            raise NotFound("no-program", f"There is no {program} on {self._node}.", fix)
        return found

    def _find_python(self) -> str:
        return self._find(self._order.python or sys.executable, "Name one that is there.")

    def _interpreter(self) -> list[str]:
        if not (debugpy := importlib.util.find_spec("debugpy")):
            fix = "Install Packhorse there with its `debug` extra."
            raise NotFound("no-extra", f"There is no debugpy on {self._node}.", fix)
        runner = Path(__file__).with_name("python_rank.py")
        parent = Path(str(debugpy.origin)).parent.parent
        return [self._python, "-Xfrozen_modules=off", str(runner), str(parent)]

    def lacking_libraries(self) -> list[str]:
        if not self._order.is_python:
            path = ":".join(filter(None, [*self._library_path, self.env.get("LD_LIBRARY_PATH")]))
            self._linked = libraries.linked(self._program, self.env | {"LD_LIBRARY_PATH": path})
        return [name for name, path in self._linked.items() if path is None]

    def add(self, piece: LibraryPiece) -> None:
        with open(self._own / "lib" / os.path.basename(piece.name), "ab") as file:
            file.write(piece.data)

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """With its variables."""
        rank = [*_RANK, str(self._own.parent)]
        count = sum(launch.ranks_by_node.values())
        if count == 1 and not (launch.mpiexec or launch.mpiexec_args):
            return rank, self.env  # MPI allows that, and a program without MPI needs no launcher.
        hosts = launch.ranks_by_node if len(launch.ranks_by_node) > 1 else {"localhost": count}
        variables = {"OMPI_MCA_hwloc_base_binding_policy": "none"}
        for name, line in (
            ("HYDRA_HOST_FILE", "{}:{}\n"),
            ("OMPI_MCA_orte_default_hostfile", "{} slots={}\n"),
        ):
            (self._own / name).write_text("".join(line.format(*host) for host in hosts.items()))
            variables[name] = str(self._own / name)
        fix = "Install MPI there, as Packhorse's `mpi` extra does, or name its mpiexec."
        mpiexec = self._find(launch.mpiexec or self._matching_launcher(), fix)
        env = self.env | variables | self._order.env
        return [mpiexec, *launch.mpiexec_args, "-n", str(count), *rank], env

    def _matching_launcher(self) -> str:
        """Under another MPI's launcher, each rank would silently be a job of its own."""
        linked = (path for name, path in self._linked.items() if name.startswith("libmpi"))
        library = self.env.get("MPI4PY_LIBMPI") if self._python else next(linked, None)
        candidates = []
        if library:
            flavour = "openmpi" if library.endswith(".so.40") else "mpich"
            beside = Path(library).resolve().parent.parent / "bin"
            candidates += [f"{beside}/mpiexec.{flavour}", f"{beside}/mpiexec", f"mpiexec.{flavour}"]
        elif self._python:
            candidates.append(str(Path(self._python).with_name("mpiexec")))
        candidates += ["mpiexec", str(Path(sys.executable).with_name("mpiexec"))]
        found = list(filter(None, map(self._which, candidates)))
        if not (library and found):
            return next(iter(found), "mpiexec")
        for path in found:
            if path.endswith(flavour) or _flavour_of(path) == flavour:
                return path
        cause = f"{self._node} has no mpiexec for {os.path.basename(library)}, only {found[0]}."
        raise NotFound("no-program", cause, "Install that MPI there, or name its mpiexec.")


def _flavour_of(mpiexec: str) -> str:
    said = subprocess.run([mpiexec, "--version"], input=b"", capture_output=True).stdout
    return "openmpi" if b"Open" in said.partition(b"\n")[0] else "mpich"
