"""Immediate preemption: stops as few tasks as let a claim be met, and none if that is no help.

The lowest priority goes first. Within one, single tasks go before whole jobs, those that can run
again before those that cannot, and the newest first.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from packhorse.model.records import Verdict
from packhorse.model.states import TaskState, TaskType, Unit
from packhorse.scheduler import balance, leases, preemption
from packhorse.scheduler.index import set_of
from packhorse.scheduler.job import Job, Slot
from packhorse.scheduler.offers import Claim
from packhorse.scheduler.prospect import Prospect
from packhorse.scheduler.state import State


class _Part(NamedTuple):
    job: Job
    slot: Slot | None  # None for all of the job.


def is_under_way(state: State, job: Job) -> bool:
    return any(lease_id in state.leases for lease_id in job.evicting)


def make_room(state: State, claim: Claim) -> None:
    job = claim.job
    # What the activation filter has refused once, it may refuse after each eviction.
    if is_under_way(state, job) or job.was_refused:
        return
    rivals = list(preemption.rivals(state, claim))
    if not balance.is_on(state):  # Fair share alone stops no task.
        rivals = [each for each in rivals if _priority(each[0]) < _priority(job)]
    if not rivals:
        return
    step = claim.shape.min
    wanted = step * _tasks_wanted(claim)
    prospect, parts = _just_enough(state, claim, wanted, _parts(state, claim, rivals))
    if not prospect.suffices:
        if claim.is_starting or not (wanted := prospect.task_units // step * step):
            return
        prospect, parts = _just_enough(state, claim, wanted, parts)
    if prospect.suffices and parts:
        # The last was needed, and may make some of those before it needless.
        chosen = set_of(prospect.choose()[0])
        useful = [part for part in parts if _nodes(state, part) & chosen]
        _, parts = _just_enough(state, claim, wanted, [useful.pop(), *useful] if useful else [])
        job.evicting = [lease_id for part in parts for lease_id in _stop(state, part, job)]


def _priority(job: Job) -> int:
    return job.record.spec.priority


def _tasks_wanted(claim: Claim) -> int:
    job, shape = claim.job, claim.shape
    if claim.is_starting or shape.unit is not job.record.unit or shape.memory_mb:
        return 1
    waiting = sum(lane.demand for lane in job.ready_lanes if lane.shape == shape)
    return max(1, min(waiting, (claim.most_units - job.held_units) // shape.min))


def _just_enough(
    state: State, claim: Claim, task_units: int, parts: Iterable[_Part]
) -> tuple[Prospect, list[_Part]]:
    prospect, taken = Prospect.of(state, claim, task_units), []
    for end, job_id in state.ledger.ends:
        if end > state.now:
            break
        prospect.vacate(state.jobs[job_id])
    for part in parts:
        if prospect.suffices:
            break
        taken.append(part)
        if part.slot:
            prospect.vacate_slots(part.job, [part.slot])
        else:
            prospect.vacate(part.job)
    return prospect, taken


def _parts(state: State, claim: Claim, rivals: list[tuple[Job, int]]) -> Iterator[_Part]:
    rivals.sort(key=lambda each: (_priority(each[0]), -(each[0].record.start_time or 0)))
    for _, level in groupby(rivals, lambda each: _priority(each[0])):
        peers = list(level)
        for can_rerun in (True, False):
            for job, floor in peers:
                slots = _surplus(state, claim, job, max(floor, job.min_units))
                yield from (_Part(job, s) for s in slots if _can_rerun(job, s) == can_rerun)
            for job, floor in peers:
                if not floor and all(_can_rerun(job, s) for s in job.slots.values()) == can_rerun:
                    yield _Part(job, None)


def _surplus(state: State, claim: Claim, job: Job, kept: int) -> Iterator[Slot]:
    """Slots on the claimed nodes that the job can do without."""
    unit, units = job.record.unit, job.held_units
    if units <= kept:
        return
    for slot in sorted(job.slots.values(), key=lambda s: (not _can_rerun(job, s), -s.id)):
        nodes = [state.nodes[name] for name in slot.placement]
        size = sum(node.count(unit, slot.placement[node.name]) for node in nodes)
        frees_units = size and unit in (Unit.CORE, slot.lane.shape.unit)
        if frees_units and units - size >= kept and set_of(nodes) & claim.nodes:
            units -= size
            yield slot


def _can_rerun(job: Job, slot: Slot) -> bool:
    return all(job.tasks[lease.task_id - 1].spec.rerunnable for lease in slot.leases.values())


def _nodes(state: State, part: _Part) -> int:
    if part.slot:
        return set_of(state.nodes[name] for name in part.slot.placement)
    return part.job.footprint


def _stop(state: State, part: _Part, for_job: Job) -> Iterator[int]:
    """Yields the leases that it recalls."""
    job, message = part.job, f"Job {for_job.id} preempted it."
    for slot in [part.slot] if part.slot else job.slots.values():
        job.evicted_from.update(slot.placement)
        for lease in slot.leases.values():
            spec = job.tasks[lease.task_id - 1].spec
            outcome, words = TaskState.QUEUED, message
            if spec.type is TaskType.SERVICE:
                outcome = TaskState.CANCELED
            elif not spec.rerunnable:
                outcome, words = TaskState.FAILED, f"{message} It is not rerunnable."
            if not lease.stop_all:
                leases.recall(state, lease, Verdict(outcome, words, state.settings.cancel_grace_s))
            yield lease.id
