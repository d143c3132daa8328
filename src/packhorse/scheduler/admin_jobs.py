"""Admin jobs: a command on each of some nodes, at once, whether these are busy or offline.

clusrun is one, and so is the set-up of a node. They hold no cores, and each node fails alone.
"""

import dataclasses
import shlex
from collections.abc import Sequence

from packhorse.model import checks
from packhorse.model.allocations import FIRST, Allocation, Need
from packhorse.model.forms import show_duration
from packhorse.model.records import Run
from packhorse.model.shape import Shape
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import JobState, JobType, TaskState, TaskType, Unit
from packhorse.model.values import Origin
from packhorse.scheduler import allocations, leases, submission
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node
from packhorse.scheduler.results import record_run
from packhorse.scheduler.state import State
from packhorse.scheduler.task import Task


def submit(
    state: State, owner: str, name: str, task: TaskSpec, nodes: Sequence[Node], origin: Origin
) -> Job:
    """Each task is named after its node."""
    checks.check_task(task, 1)
    if task.type is not TaskType.BASIC or task.depends_on or task.resources or task.memory_mb:
        raise checks.invalid("A command for nodes is a Basic task that needs nothing to start.")
    tasks = [
        dataclasses.replace(task, name=node.name, required_nodes=[node.name], rerunnable=False)
        for node in nodes
    ]
    job = submission.enter(state, owner, JobSpec(name=name, tasks=tasks))
    job.record.type = JobType.ADMIN
    submission.enqueue(state, job, Unit.CORE, origin, {})
    return job


def set_up(state: State, node: Node, owner: str, commands: Sequence[str]) -> None:
    """The node takes no other job until the commands have run. The first to fail ends them."""
    line = " && ".join(f"bash -c {shlex.quote(command)}" for command in commands)
    job = submit(state, owner, f"set-up of {node.name}", TaskSpec(line), [node], Origin("/"))
    node.record.online |= bool(node.record.setup_failure)  # That failure took it offline.
    node.record.setup_job, node.record.setup_failure = job.id, ""


def start_tasks(state: State, job: Job) -> None:
    by_host = {_host_for(allocation): allocation for allocation in job.allocations.values()}
    for task in [lane.first() for lane in job.ready_lanes]:
        node = state.find_node(task.spec.name)
        if node and node.connected:
            leases.issue(state, job, task, {node.name: 0})
        elif node and node.record.slurm:
            _start_through_slurm(state, job, task, node, by_host.get(node.key))
        elif not node or node.record.setup_job != job.id:
            _fail(state, job, task, f"Node {task.spec.name} is unreachable.")
    awaited = {lane.first().spec.name.lower() for lane in job.ready_lanes}
    for allocation in list(job.allocations.values()):
        if _host_for(allocation) not in awaited and not allocations.is_busy(state, allocation):
            allocations.release(state, allocation)
    if job.record.state is JobState.QUEUED and (job.leases or not job.open_tasks):
        job.record.start_time = state.now
        state.enter(job, JobState.RUNNING)


def _host_for(allocation: Allocation) -> str:
    return allocation.need.shape.required_nodes[0]


def _start_through_slurm(
    state: State, job: Job, task: Task, host: Node, allocation: Allocation | None
) -> None:
    """Each node has an allocation of its own, so that one which is busy holds up no other."""
    slurm, start_by = host.record.slurm, job.record.start_by or 0
    assert slurm
    shares = state.shares.get(allocation.id, []) if allocation else []
    if shares and shares[0].takes_work:
        leases.issue(state, job, task, {shares[0].name: 0})
    elif not allocation and (slurm.is_drained or not slurm.is_up):
        _fail(state, job, task, f"Slurm has node {host.name} as {slurm.state}.")
    elif state.now >= start_by:
        waited = show_duration(round(start_by - job.record.create_time, 1))
        why = state.slurm_problem or (allocation.reason if allocation else "")
        _fail(state, job, task, f"Slurm did not give us {host.name} within {waited}. {why}".strip())
    elif not allocation:
        need = Need(Shape(Unit.CORE, 1, 1, False, (host.key,)), Unit.CORE, 1)
        allocations.add(state, job, need, FIRST)


def refuse_task(state: State, job: Job, allocation: Allocation, message: str) -> None:
    """Fail the task that waits for an allocation which will not come."""
    for task in [lane.first() for lane in job.ready_lanes]:
        if task.spec.name.lower() == _host_for(allocation):
            _fail(state, job, task, message)


def _fail(state: State, job: Job, task: Task, message: str) -> None:
    attempt = task.withdraw(0) or 0
    record_run(state, task, Run(job.id, task.id, 0, attempt, TaskState.FAILED, message=message))
    job.refresh(task)
    if not job.record.first_failure:
        job.record.first_failure = message
        state.save(job)


def ended(state: State, job: Job) -> None:
    node = state.find_node(job.tasks[0].spec.name)
    if not node or node.record.setup_job != job.id:
        return
    node.record.setup_job = 0
    if job.record.state is not JobState.FINISHED:
        node.record.online = False
        node.record.setup_failure = f"Its set-up failed; see `hpc task view {job.id}.1`."
    state.note("", node.record.setup_failure or "Its set-up finished.", node.name)
    state.save_node(node)
