"""Waits for a job in the foreground, with its output and, on a terminal, a progress bar."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import click

from packhorse.cli import show
from packhorse.cli.job_files import tell_problems
from packhorse.client.handles import Job
from packhorse.model.states import JobState
from packhorse.model.values import plural
from packhorse.model.views import OutputChunk

_TIMED_OUT, _INTERRUPTED = 124, 130
_LONGEST_LINE_BYTES = 2**16
_MOST_OPEN_LINES = 1000


def wait_for(
    job: Job,
    *,
    as_json: bool,
    print_output: bool = False,
    fetch: bool = False,
    timeout_s: float | None = None,
) -> None:
    """Returns only if the job Finished."""
    try:
        with _display(job) as write:
            if print_output:
                relay(job.follow(), write)
            info = job.wait(timeout_s)
    except TimeoutError as error:
        click.echo(f"{error} {job.info().pending_reason}".rstrip(), err=True)
        sys.exit(_TIMED_OUT)
    except KeyboardInterrupt:
        click.echo(f"\nJob {job.id} goes on. `hpc job cancel {job.id}` stops it.", err=True)
        sys.exit(_INTERRUPTED)
    if as_json:
        show.json(info)
    if info.state is not JobState.FINISHED:
        click.echo(f"Job {job.id} ended {info.state}. {show.printable(info.error)}", err=True)
    if fetch and info.spec.stages_files:
        fetched = job.fetch()
        if fetched.files or info.spec.stage_out:
            click.echo(f"Fetched {plural(len(fetched.files), 'file')}.", err=True)
        tell_problems(fetched)
    if info.state is not JobState.FINISHED:
        sys.exit(1)


def _display(job: Job) -> AbstractContextManager[Callable[[bytes], None]]:
    if not sys.stderr.isatty():
        return nullcontext(show.raw)
    from packhorse.cli.progress import progress_bar  # rich is slow to import.

    return progress_bar(job)


class WholeLines:
    """Holds back the start of a line until its end has come, or it has grown too long."""

    def __init__(self) -> None:
        self.rest = b""

    def add(self, data: bytes) -> bytes:
        data = self.rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_LINE_BYTES:
            end = len(data)
        self.rest = data[end:]
        return data[:end]


def relay(chunks: Iterable[OutputChunk], write: Callable[[bytes], None]) -> None:
    """Write whole lines, so that those of tasks that run side by side are not mixed up."""
    open_lines: dict[str, WholeLines] = {}
    for chunk in chunks:
        lines = open_lines.pop(chunk.task, None) or WholeLines()
        if whole := lines.add(chunk.data):
            write(whole)
        if lines.rest:
            open_lines[chunk.task] = lines
        if len(open_lines) > _MOST_OPEN_LINES:
            write(open_lines.pop(next(iter(open_lines))).rest)
    for lines in open_lines.values():
        write(lines.rest)
