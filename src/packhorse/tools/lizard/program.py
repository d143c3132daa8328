"""Finds HPL on a node, with the mpiexec that belongs to its MPI, and names its BLAS."""

import mmap
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from packhorse.model.errors import InvalidInput
from packhorse.protocol.libraries import linked
from packhorse.tools.lizard.orders import MPICH, OPEN_MPI, REFERENCE_BLAS, UNKNOWN_BLAS, Program

# Open MPI goes first: it mentions MPICH.
_MPI_MARKS = {b"ompi_mpi_comm_world": OPEN_MPI, b"MPICH": MPICH, b"I_MPI_": MPICH}
_LAUNCHER_SAYS = {OPEN_MPI: "OpenRTE|Open MPI", MPICH: r"HYDRA|Intel\(R\) MPI"}
_LAUNCHER_NAMES = ("mpiexec", "mpiexec.openmpi", "mpiexec.mpich", "mpiexec.hydra")
_BLAS_FILE = re.compile("blas|blis|mkl|atlas|armpl|essl|libsci")
_BLAS_MARKS = {
    b"flexiblas": "FlexiBLAS",
    b"openblas": "OpenBLAS",
    b"bli_": "BLIS",
    b"mkl_": "MKL",
    b"ATL_": "ATLAS",
    b"armpl": "Arm PL",
}
_PLAIN_BLAS_FILE = re.compile(r"lib(ref|c|gslc)?blas\.")


def find(hpl: str, mpiexec: str) -> Program:
    """`hpl` and `mpiexec` are the user's choice, or empty."""
    path = _executable(hpl) if hpl else shutil.which("xhpl") or shutil.which("hpcc")
    if not path:
        fix = "Name yours with --hpl, or install Debian's package hpcc."
        raise InvalidInput("no-hpl", "Neither xhpl nor hpcc is on the PATH.", fix)
    path = os.path.abspath(path)
    libraries = _libraries(path)
    mpi_files = [file for file in libraries if re.match(r"libmpi(ch)?[._]", file.name)]
    mpi = next(filter(None, (_marked(file, _MPI_MARKS) for file in (*mpi_files, Path(path)))), "")
    mpi, launcher = _named_launcher(mpiexec, mpi) if mpiexec else _launcher(path, mpi, mpi_files)
    is_hpcc = bool(_marked(Path(path), {b"HPC Challenge Benchmark": "hpcc"}))
    return Program(path, is_hpcc, mpi, launcher, _blas(Path(path), libraries))


def _executable(name: str) -> str:
    if not (path := shutil.which(name)):
        fix = "It must be at the same path on every node."
        raise InvalidInput("no-program", f"There is no program {name}.", fix)
    return os.path.abspath(path)


def _libraries(path: str) -> list[Path]:
    """In the order of loading. A script or a static program has none."""
    found = linked(path, os.environ)
    if missing := [name for name, file in found.items() if not file]:
        fix = "Install it, or give --env LD_LIBRARY_PATH=DIRECTORY."
        raise InvalidInput("no-library", f"{path} lacks {missing[0]}.", fix)
    return [Path(file) for file in found.values() if file]


def _marked(file: Path, marks: Mapping[bytes, str]) -> str:
    """The name for the first of the marks that the file holds."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return next((name for mark, name in marks.items() if data.find(mark) >= 0), "")


def _blas(program: Path, libraries: list[Path]) -> str:
    """By content, since any BLAS may be installed as libblas.so.3."""
    files = [file for file in libraries if _BLAS_FILE.search(file.name)]
    if not files:
        return _marked(program, _BLAS_MARKS) or UNKNOWN_BLAS
    file = min(files, key=lambda each: "cblas" in each.name)  # That one only passes calls on.
    plain = _PLAIN_BLAS_FILE.match(file.name)
    return _marked(file, _BLAS_MARKS) or (REFERENCE_BLAS if plain else file.name)


def _mpi_of(launcher: str) -> str:
    said = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    return next((mpi for mpi, words in _LAUNCHER_SAYS.items() if re.search(words, said)), "")


def _named_launcher(name: str, mpi: str) -> tuple[str, str]:
    launcher = _executable(name)
    if not (its := _mpi_of(launcher)) or (mpi and its != mpi):
        cause = f"{launcher} is not the mpiexec of {mpi or 'Open MPI or MPICH'}."
        raise InvalidInput("wrong-mpiexec", cause, "Name the one that HPL was built for.")
    return its, launcher


def _launcher(program: str, mpi: str, mpi_files: list[Path]) -> tuple[str, str]:
    """Under another MPI's, each rank would run alone, with no complaint."""
    fix = "Name its mpiexec with --mpiexec."
    if not mpi:
        raise InvalidInput("no-mpiexec", f"Cannot tell which MPI {program} uses.", fix)
    for launcher in _launchers(mpi_files):
        if _mpi_of(launcher) == mpi:
            return mpi, launcher
    raise InvalidInput("no-mpiexec", f"{program} uses {mpi}, whose mpiexec is not found.", fix)


def _launchers(mpi_files: list[Path]) -> Iterator[str]:
    """The one that was installed with the library comes first."""
    beside = [str(file.resolve().parent.parent / "bin") for file in mpi_files]
    for directory in (*beside, *os.get_exec_path()):
        yield from filter(None, (shutil.which(name, path=directory) for name in _LAUNCHER_NAMES))
