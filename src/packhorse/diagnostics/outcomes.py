"""What the job of a step did, node by node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packhorse.model import limits
from packhorse.model.diagnostics import DiagnosticResult
from packhorse.model.records import JobRecord, Run
from packhorse.model.states import ENDED_TASK_STATES, TaskState
from packhorse.store.reader import Position, Reader

_EVERY_TASK = (0, 0), (limits.INTEGER, 0)
_PAGE_BYTES = 2**22


@dataclass(slots=True)
class Outcome:
    node: str
    state: TaskState | None  # None if it had no task.
    result: DiagnosticResult  # As far as its tasks' states tell.
    message: str = ""
    output: bytes | None = None  # None if nothing started there.

    @property
    def text(self) -> str:
        return (self.output or b"").decode(errors="replace")


def of_job(
    reader: Reader, job_id: int, nodes: Sequence[str], *, with_output: bool = True
) -> tuple[JobRecord, list[Outcome]]:
    """For `nodes`, and then for any others that the job's tasks named."""
    job = reader.job(job_id)
    runs = reader.runs(job_id, *_EVERY_TASK, limits.INTEGER)
    names = {node.lower(): node for node in nodes}
    by_node: dict[str, list[Run]] = defaultdict(list)
    for node, run in _attributed(reader, job, runs):
        by_node[names.setdefault(node.lower(), node)].append(run)
    outcomes = [_outcome(job, node, by_node[node]) for node in names.values()]
    if with_output:
        leads = {(run.task_id, run.instance): run.allocation.partition(" ")[0] for run in runs}
        output = _output(reader, job_id, leads, limits.TEST_OUTPUT_BYTES // len(names))
        for outcome in outcomes:
            if any(run.start_time for run in by_node[outcome.node]):
                outcome.output = bytes(output[outcome.node.lower()])
    return job, outcomes


def _attributed(reader: Reader, job: JobRecord, runs: list[Run]) -> Iterator[tuple[str, Run]]:
    """A task that never started concerns the nodes that it named, or those that kept it back."""
    yield from ((node, run) for run in runs for node in run.allocation.split()[::2])
    started = {run.task_id for run in runs if run.allocation}
    unstarted = {run.task_id: run for run in runs}
    for task in (task for task in reader.tasks(job.id) if task.id not in started):
        run = unstarted.get(task.id) or Run(job.id, task.id, 0, 0, TaskState.QUEUED)
        if task.halt:
            run.state, run.message = task.halt.state, task.halt.message
        named = task.spec.required_nodes
        for node in [node for node in named if node.lower() in job.out_of_reach] or named:
            yield node, run


def _outcome(job: JobRecord, node: str, runs: list[Run]) -> Outcome:
    kind, failed = DiagnosticResult, TaskState.FAILED
    bad = [run for run in runs if run.state in (failed, TaskState.CANCELED)]
    if ran := next((run for run in bad if run.exit_code is not None), None):
        return Outcome(node, failed, kind.FAILURE, ran.message)
    if (cause := job.out_of_reach.get(node.lower())) and (bad or not runs):
        is_slurms = job.start_by is not None and not any(run.start_time for run in bad)
        return Outcome(node, failed, kind.NOT_TESTED if is_slurms else kind.FAILED_TO_RUN, cause)
    if bad:
        return Outcome(node, bad[0].state, kind.FAILED_TO_RUN, bad[0].message)
    if not runs:
        return Outcome(node, None, kind.NO_RESULT)
    if not (unfinished := {run.state for run in runs} - ENDED_TASK_STATES):
        return Outcome(node, TaskState.FINISHED, kind.COMPLETE)
    if job.ending:
        return Outcome(node, failed, kind.FAILED_TO_RUN, job.ending.message)
    state = TaskState.RUNNING if TaskState.RUNNING in unfinished else TaskState.QUEUED
    return Outcome(node, state, kind.NO_RESULT)


def _output(
    reader: Reader, job_id: int, leads: dict[Position, str], most_bytes: int
) -> dict[str, bytearray]:
    """By the node, in lower case, on which each command ran."""
    output: dict[str, bytearray] = defaultdict(bytearray)
    last = None
    while chunks := reader.output_in_task_order(job_id, *_EVERY_TASK, last, _PAGE_BYTES):
        for chunk in chunks:
            if len(kept := output[leads[chunk.task_id, chunk.instance].lower()]) <= most_bytes:
                kept += chunk.data
        last = chunks[-1]
    for kept in (kept for kept in output.values() if len(kept) > most_bytes):
        kept[most_bytes:] = f"\n[Cut here. `hpc job output {job_id}` has the rest.]\n".encode()
    return output
