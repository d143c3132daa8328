"""The two MPIs that tests run, and a program for them."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import CASES, require

NAMES = ["MPICH", "Open MPI"]


@dataclass
class Mpi:
    compiler: str
    launcher: str
    library: str  # For mpi4py, which would take whichever it finds first.

    def build(self, source):
        subprocess.run([self.compiler, "-O2", "-o", source.stem, source], check=True)


def printed(job):
    """Without the warning of a race between Open MPI's launcher and its own child."""
    return re.sub(r"(?m)^.*plm:rsh: Warning: setpgid.*\n", "", job.output())


def with_ranks(name):
    """That MPI, once it has built `ranks` in the current directory."""
    if name == "MPICH":
        found = Mpi(str(Path(sys.executable).with_name("mpicc")), "mpiexec", "")
    else:
        library = next(Path("/usr/lib").glob("*/libmpi.so.40"), "")
        found = Mpi("mpicc.openmpi", "mpiexec.openmpi", library)
    require(shutil.which(found.compiler) and shutil.which("cc"), f"{name} or cc is missing")
    found.build(CASES / "ranks.c")
    return found
