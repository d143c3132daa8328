"""The tasks of the run's job: each starts `ranks.py`, and tells what came of it."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress

import msgspec

from packhorse.model.errors import InvalidInput
from packhorse.tools.checks.pingpong import ranks
from packhorse.tools.checks.pingpong.records import Answer

_PROGRAM = [sys.executable, "-P", ranks.__file__]
_LOADING_S, _CLEAN_UP_S = 60, 2
_QUOTED_CHARACTERS = 300


def launcher_words(launcher: str) -> list[str]:
    with suppress(ValueError):
        if words := shlex.split(launcher):
            return words
    cause = f"The launcher '{launcher}' is no command."
    raise InvalidInput("bad-value", cause, "Give a program and its options, with quotes closed.")


def survey(launcher: str, library: str) -> Answer:
    """Whether this node has what a pair needs."""
    if not shutil.which(program := launcher_words(launcher)[0]):
        fix = "Install Packhorse with its `mpi` extra, or name your own with -launcher."
        return Answer(problem=f"There is no {program} on the PATH. {fix}")
    return _run(_PROGRAM, _variables(library), _LOADING_S)


def measure(
    first: str, second: str, size: str, launcher: str, library: str, patience: str
) -> Answer:
    one_rank_on_each = {
        "HYDRA_HOST_FILE": os.environ["CCP_MPI_HOSTFILE"],
        "OMPI_MCA_rmaps_base_mapping_policy": "node",
    }
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    words = [*launcher_words(launcher), "-n", "2", *_PROGRAM, size]
    answer = _run(words, _variables(library) | one_rank_on_each | as_root, int(patience))
    answer.pair = first, second
    return answer


def _variables(library: str) -> dict[str, str]:
    return os.environ | ({"MPI4PY_LIBMPI": library} if library else {})


def _run(words: list[str], env: dict[str, str], patience_s: int) -> Answer:
    # A file, since ranks that hang would hold a pipe open. The task's end kills them.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )
        except OSError as error:
            return Answer(problem=f"{words[0]} cannot be started: {error.strerror}.")
        try:
            ending = f"MPI ended with exit code {process.wait(patience_s)} and no result."
        except subprocess.TimeoutExpired:
            ending = f"MPI gave no result within {patience_s} s."
        output.seek(0)
        printed = output.read().decode(errors="replace")
        _stop(process)  # Only now, since what it prints on being stopped would mislead.
    for line in printed.splitlines():
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line.partition(ranks.MARK)[2], type=Answer)
    print("".join(f"> {line}\n" for line in printed.splitlines()))  # For `hpc job output`.
    words = [word for word in printed.split() if word.strip("-=")]  # Less the banners' rules.
    said = textwrap.shorten(" ".join(words), _QUOTED_CHARACTERS, placeholder=" ...")
    return Answer(problem=f"{ending} It printed: {said}" if said else ending)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_CLEAN_UP_S)
    process.kill()
