"""Why a job waits, in words. It asks the same questions as the step that passed the job over."""

from collections.abc import Iterable
from itertools import islice

from packhorse.model.allocations import Stage, host_of
from packhorse.model.states import JobState, Unit
from packhorse.model.values import plural
from packhorse.scheduler import capacity, lifecycle, selection, step
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node, is_compute
from packhorse.scheduler.state import State

_MOST_BLOCKERS_SEARCHED = 100


def pending_reason(state: State, job: Job) -> str:
    """Empty for a job that is getting on with its work."""
    record = job.record
    if record.state is JobState.CONFIGURING:
        return f"It joins the queue with `hpc job submit --id {job.id}`."
    if away := sorted(host_of(name) for name in record.holds if not state.nodes[name].connected):
        return (
            f"Waiting to hear from {_some(away)}; a node is given up after "
            f"{state.settings.node_timeout_s:g} s of silence."
        )
    if record.ending:
        return ""
    if job.is_admin:
        waits = _slurm(state, job) if state.on_slurm else "It starts once its node is connected."
        return "" if job.leases else waits
    if job.held_units:
        return "" if job.leases else _claims(job, [state.nodes[name] for name in job.idle])
    if record.state is JobState.QUEUED:
        if record.spec.hold_until and lifecycle.held_until(state, job):
            return f"It is held until {record.spec.hold_until.isoformat(' ', 'seconds')}."
        if record.unfinished_parents:
            return _parents(state, job)
    return _slurm(state, job) if state.on_slurm else _nodes(state, job) or _queue(state, job)


def _slurm(state: State, job: Job) -> str:
    if state.slurm_problem:
        return state.slurm_problem
    for allocation in sorted(job.allocations.values(), key=lambda each: each.tier):
        which = f"Slurm job {allocation.slurm_id}" if allocation.slurm_id else "Its allocation"
        if allocation.is_awaited:
            return f"{which} waits. {allocation.reason or 'Slurm is being asked.'}"
        if allocation.stage is Stage.ENDING:
            return f"{which} is ending, and Slurm has yet to say why."
    if job.allocations:
        return "Waiting to hear from the agents in its allocation."
    if not any(node.record.slurm for node in state.hosts()):
        return "Slurm has listed no node yet."
    return f"Slurm's cluster is too small: {capacity.shortfall(job, state.hosts())}."


def _parents(state: State, job: Job) -> str:
    parents = job.record.unfinished_parents
    for parent, last_state in parents.items():
        if parent not in state.jobs:
            verb = "failed" if last_state is JobState.FAILED else "was canceled"
            return (
                f"Parent job {parent} {verb}. Run it again with `hpc job requeue {parent}`, "
                f"or stop waiting with `hpc job modify {job.id} --parentjobids ''`."
            )
    return f"Waiting for parent job {_some(map(str, parents))} to finish."


def _nodes(state: State, job: Job) -> str:
    nodes = state.hosts()
    if not any(map(is_compute, nodes)):
        return "The cluster has no compute node. Start one with `hpc up --nodes 1`, or `hpc join`."
    if capacity.can_start(job, [node for node in nodes if node.takes_work]):
        return ""
    absent = [node for node in nodes if not node.takes_work and job.filter.allows(node)]
    if not capacity.can_start(job, nodes):
        absent = [node for node in absent if not node.record.machine]
    if not absent:
        return f"The cluster is too small: {capacity.shortfall(job, nodes)}."
    by_cause: dict[str, list[str]] = {}
    for node in selection.in_order(absent):
        by_cause.setdefault(_absence(node), []).append(node.name)
    causes = "; ".join(f"{cause}: {_some(names)}" for cause, names in by_cause.items())
    return f"It needs nodes that are {causes}."


def _absence(node: Node) -> str:
    if not node.record.has_joined:
        return "yet to join"
    return "unreachable" if node.in_service else node.state.lower()


def _queue(state: State, job: Job) -> str:
    unit, exclusive = job.record.unit, job.record.spec.exclusive
    usable = [
        node
        for node in state.spare.values()
        if job.filter.allows(node) and node.exclusive_to is None and not (exclusive and node.jobs)
    ]
    free = sum(node.free_units(unit) for node in usable)
    where = " on nodes with no other job" if exclusive else ""
    ahead = state.queue.order.count_before(job.rank)
    place = f" Ahead of it in the queue: {plural(ahead, 'job')}." if ahead else ""
    if free < job.min_units:
        return f"It needs {plural(job.min_units, unit)}{where}; free now: {free:,}.{place}"
    if lack := _claims(job, usable):
        return lack + place
    entry = None
    for _ in range(min(ahead, _MOST_BLOCKERS_SEARCHED)):
        entry = state.queue.order.after(entry)
        assert entry
        other = state.jobs[entry[1]]
        if any(map(other.filter.allows, usable)) and step.reserves_nodes(state, other):
            return f"The free cores are kept for job {other.id}, which came first.{place}"
    return f"Its next task needs its cores together, or on nodes that are in use.{place}"


def _claims(job: Job, nodes: list[Node]) -> str:
    """What the nodes lack for all of the job's next tasks, other than cores."""
    shapes = [lane.shape for lane in job.ready_lanes]
    needed_mb = min((shape.memory_mb for shape in shapes), default=0)
    most_mb = max((node.machine.memory_mb - node.reserved_mb for node in nodes), default=0)
    if needed_mb > most_mb:
        return f"It needs {needed_mb:,} MiB of memory on a node; free now: {most_mb:,}."
    needed = min((shape.min if shape.unit is Unit.GPU else 0 for shape in shapes), default=0)
    free = sum(node.free_gpus.bit_count() for node in nodes)
    return f"It needs {plural(needed, Unit.GPU)}; free now: {free:,}." if needed > free else ""


def _some(names: Iterable[str]) -> str:
    shown = list(islice(names, 9))
    return ", ".join(shown[:8]) + (" and more" if len(shown) > 8 else "")
