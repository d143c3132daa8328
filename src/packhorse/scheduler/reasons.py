"""Why a job waits, in words. It asks the same questions as the step that passed the job over."""

from collections.abc import Iterable
from itertools import islice

from packhorse.model.states import JobState
from packhorse.model.values import plural
from packhorse.scheduler import capacity, lifecycle, step
from packhorse.scheduler.job import Job
from packhorse.scheduler.state import State

_MOST_BLOCKERS_SEARCHED = 100


def pending_reason(state: State, job: Job) -> str:
    """Empty for a job that is getting on with its work."""
    record = job.record
    if record.state is JobState.CONFIGURING:
        return f"It joins the queue with `hpc job submit --id {job.id}`."
    if away := sorted(name for name in record.holds if not state.nodes[name].connected):
        return (
            f"Waiting to hear from {_some(away)}; a node is given up after "
            f"{state.settings.node_timeout_s:g} s of silence."
        )
    if record.ending or job.held_units:
        return ""
    if record.state is JobState.QUEUED:
        if record.spec.hold_until and lifecycle.held_until(state, job):
            return f"It is held until {record.spec.hold_until.isoformat(' ', 'seconds')}."
        if record.unfinished_parents:
            return _parents(state, job)
    return _nodes(state, job) or _queue(state, job)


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
    if not state.nodes:
        return "The cluster has no compute node. `hpc up --nodes 1` starts one."
    if capacity.can_start(job, [node for node in state.nodes.values() if node.connected]):
        return ""
    if not capacity.can_start(job, state.nodes.values()):
        return f"The cluster is too small: {capacity.shortfall(job, state.nodes.values())}."
    away = (n.name for n in state.nodes.values() if not n.connected and job.filter.allows(n))
    return f"It needs nodes that are unreachable: {_some(away)}. `hpc up` restarts local ones."


def _queue(state: State, job: Job) -> str:
    unit, exclusive = job.record.unit, job.record.spec.exclusive
    usable = [
        node
        for node in state.spare.values()
        if job.filter.allows(node) and node.exclusive_to is None and not (exclusive and node.jobs)
    ]
    free = sum(node.count(unit, node.free) for node in usable)
    where = " on nodes with no other job" if exclusive else ""
    ahead = state.queue.order.count_before(job.rank)
    place = f" Ahead of it in the queue: {plural(ahead, 'job')}." if ahead else ""
    if free < job.min_units:
        return f"It needs {plural(job.min_units, unit)}{where}; free now: {free:,}.{place}"
    entry = None
    for _ in range(min(ahead, _MOST_BLOCKERS_SEARCHED)):
        entry = state.queue.order.after(entry)
        assert entry
        other = state.jobs[entry[1]]
        if any(map(other.filter.allows, usable)) and step.reserves_nodes(state, other):
            return f"The free cores are kept for job {other.id}, which came first.{place}"
    return f"Its next task needs its cores together, or on nodes that are in use.{place}"


def _some(names: Iterable[str]) -> str:
    shown = list(islice(names, 9))
    return ", ".join(shown[:8]) + (" and more" if len(shown) > 8 else "")
