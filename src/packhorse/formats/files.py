"""Job and task description files on disk."""

import os
import warnings

from packhorse.formats.job_reader import Reader
from packhorse.model import limits
from packhorse.model.errors import InvalidInput
from packhorse.model.specs import JobSpec, TaskSpec


def open_reader(path: str | os.PathLike[str]) -> Reader:
    try:
        with open(path, "rb") as file:
            return Reader(file.read(limits.DOCUMENT_BYTES + 1), os.fspath(path))
    except OSError as error:
        raise InvalidInput("no-file", f"Cannot read {path}: {error.strerror}.") from None


def load_job(path: str | os.PathLike[str]) -> JobSpec:
    """Read a job file. What is ignored in it is reported through `warnings`."""
    reader = open_reader(path)
    job = reader.job()
    _pass_on(reader)
    return job


def load_task(path: str | os.PathLike[str]) -> TaskSpec:
    """Read a task file, or the first task of a job file."""
    reader = open_reader(path)
    task = reader.task()
    _pass_on(reader)
    return task


def _pass_on(reader: Reader) -> None:
    for warning in reader.warnings:
        warnings.warn(warning, stacklevel=3)
