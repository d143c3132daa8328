"""One scheduling step: move on every job that something happened to, then serve the queue.

The queue goes by priority, then by submit order. A job keeps its cores while it has tasks for
them. A job that cannot start reserves the nodes that it may use, so later ones cannot starve it.
On Slurm there is no queue here: each job asks for its own allocations.
"""

import heapq
from collections.abc import Collection

from packhorse.model.forms import show_duration
from packhorse.model.records import Ending, Halt, Phase, Placement
from packhorse.model.states import JobState, TaskState
from packhorse.scheduler import admin_jobs, allocations, asking, capacity, grants, leases, lifecycle
from packhorse.scheduler.job import Job, Lane
from packhorse.scheduler.node import Node
from packhorse.scheduler.placement import Room
from packhorse.scheduler.state import State


def schedule(state: State) -> None:
    while (alarm := state.alarms.after()) and alarm[0] <= state.now:
        state.alarms.set(alarm[1], None)
        state.touched.add(alarm[1])
    while state.touched or state.queue_stale:
        touched, state.touched = state.touched, set()
        for job in sorted((state.jobs[i] for i in touched if i in state.jobs), key=_rank):
            is_first = not state.queue.order.count_before(job.rank)
            _advance(state, job, state.spare.values() if is_first else ())
            # What it needs may have changed, even if its place in the queue has not.
            state.queue_stale |= job.id in state.queue
        if state.queue_stale and not state.touched:
            state.queue_stale = False
            _serve_queue(state)


def _rank(job: Job) -> tuple[int, int]:
    return job.rank


def _serve_queue(state: State) -> None:
    queue = state.queue
    if not (state.spare and queue.by_kind):
        return
    offered = [node for node in state.spare.values() if node.exclusive_to is None]
    firsts = sorted((first, jobs) for jobs in queue.by_kind.values() if (first := jobs.after()))
    while firsts and offered:
        entry, jobs = heapq.heappop(firsts)
        job = state.jobs[entry[1]]
        kind = queue.kind_of(job.id)
        _advance(state, job, offered)
        offered = [node for node in offered if node.free and node.exclusive_to is None]
        if offered and reserves_nodes(state, job):
            offered = [node for node in offered if not job.filter.allows(node)]
        if queue.kind_of(job.id) != kind and (following := jobs.after(entry)):
            heapq.heappush(firsts, (following, jobs))


def reserves_nodes(state: State, job: Job) -> bool:
    """A job that waits for an unreachable or offline node holds nobody up."""
    if job.held_units or job.id not in state.queue:
        return False
    return capacity.can_start(job, [node for node in state.nodes.values() if node.takes_work])


def _advance(state: State, job: Job, offered: Collection[Node]) -> None:
    """Do all that can be done for a job now. It may take the free cores of `offered` nodes."""
    record = job.record
    alarm, wants_more = None, False
    if record.state is JobState.QUEUED:
        alarm = lifecycle.held_until(state, job)
    may_run = record.state is JobState.RUNNING or (
        record.state is JobState.QUEUED and not alarm and not record.unfinished_parents
    )
    if may_run and job.is_admin:
        admin_jobs.start_tasks(state, job)
    if may_run:
        _fail_dependents(state, job)
        _end_if_due(state, job)
    if record.ending:
        job.earmarked = {}
        grants.shrink(state, job, 0)
        asking.give_back(state, job, wanted=False)
        if not record.holds and not job.leases:
            lifecycle.end(state, job, record.ending)
            if job.is_admin:
                admin_jobs.ended(state, job)
    elif not may_run:
        asking.give_back(state, job, wanted=False)
    elif job.is_admin:
        alarm = record.start_by if job.ready_lanes else None
    elif state.on_slurm:
        alarm = _run_on_slurm(state, job)
    else:
        wants_more = _run_tasks(state, job, offered)
        alarm = lifecycle.deadline(job)
    state.alarms.set(job.id, alarm)
    queue = state.queue
    moved = queue.put(job.id, job.rank, job.request()) if wants_more else queue.discard(job.id)
    state.queue_stale |= moved


def _run_on_slurm(state: State, job: Job) -> float | None:
    """Its allocations are all that it is offered. Returns when to look at it again."""
    held_before = job.held_units
    _run_tasks(state, job, allocations.offered(state, job))
    if held_before and not job.held_units:  # What it has let go of may serve it better.
        _run_tasks(state, job, allocations.offered(state, job))
    alarms = asking.give_back(state, job, wanted=True), asking.ask(state, job)
    return min(filter(None, (*alarms, lifecycle.deadline(job))), default=None)


def _fail_dependents(state: State, job: Job) -> None:
    assert job.graph
    if not job.record.spec.fail_dependent_tasks:
        job.released.clear()
    while job.released:
        task = job.released.pop()
        if task.ready and (spoiler := job.graph.spoiler(task)):
            cause = f"It depends on task {job.id}.{spoiler}, which failed or was canceled."
            task.record.halt = Halt(TaskState.FAILED, cause)
            if not job.record.first_failure:
                job.record.first_failure = f"Task {task.address()} failed: {cause}"
                state.save(job)
            state.save_task(task)
            job.refresh(task)


def _end_if_due(state: State, job: Job) -> None:
    record = job.record
    deadline = lifecycle.deadline(job)
    if not job.open_tasks and not record.spec.run_until_canceled:
        lifecycle.begin_ending(state, job, lifecycle.natural_ending(job), graceful=True)
    elif deadline is not None and deadline <= state.now:
        limit = show_duration(record.spec.runtime_s or 0)
        message = f"The job reached its run-time limit of {limit}."
        lifecycle.begin_ending(state, job, Ending(JobState.CANCELED, message))
    elif record.unprepared_nodes and not job.leases and capacity.shortfall(job, state.hosts()):
        name, cause = next(iter(record.unprepared_nodes.items()))
        message = f"Too few nodes are left after NodePrep failed. On {name}: {cause}"
        lifecycle.begin_ending(state, job, Ending(JobState.FAILED, message))


def _run_tasks(state: State, job: Job, offered: Collection[Node]) -> bool:
    """Place what is ready and give back what is idle. Returns whether the job wants more."""
    job.earmarked = {}
    if job.held_units > job.max_units:
        grants.shrink(state, job, job.max_units)
    job.unplaced = any(lane.demand for lane in job.ready_lanes)
    if (job.unplaced or job.held_units < job.min_units) and (room := _room(state, job, offered)):
        _fill(state, job, room)
    # Two jobs that sat on too few cores could wait for each other for ever.
    stuck = job.unplaced and not job.leases
    if job.idle:
        grants.shrink(state, job, 0 if stuck else job.min_units)
    leases.top_up(state, job)
    return job.held_units < (job.max_units if job.unplaced else job.min_units)


def _room(state: State, job: Job, offered: Collection[Node]) -> Room | None:
    """Where the job may go. One that holds nothing gets its minimum and a task going, or None."""
    record = job.record
    held = [state.nodes[n] for n, hold in record.holds.items() if hold.phase is not Phase.RELEASING]
    if record.spec.exclusive:
        offered = [node for node in offered if not node.jobs] + [n for n in held if n.takes_work]
    spare = [
        node
        for node in offered
        if node.exclusive_to in (None, job.id)
        and job.filter.allows(node)
        and (node.name not in record.holds or record.holds[node.name].phase is not Phase.RELEASING)
    ]
    if held:
        return Room(job, state.nodes, next(job.filter.choices(spare, held), []))
    spare.sort(key=lambda node: -node.free.bit_count())
    least = 1 if state.on_slurm else job.min_units  # There, the allocation was made to measure.
    for choice in job.filter.choices(spare):
        if sum(node.free_units(record.unit) for node in choice) >= least:
            room = Room(job, state.nodes, choice)
            fits = (next(room.placements(lane.shape), None) for lane in job.ready_lanes)
            if not job.ready_lanes or any(fits):
                return room
    return None


def _fill(state: State, job: Job, room: Room) -> None:
    record = job.record
    held_before = set(record.holds)
    job.unplaced = _place_ready_tasks(state, job, room)
    for node in room.spare_nodes():
        if cores := node.first(record.unit, node.free, max(0, job.min_units - job.held_units)):
            grants.grant(state, job, node, cores)
    for name, hold in record.holds.items():
        if hold.phase is Phase.PREPARING and name not in held_before:
            grants.run_node_task(state, job, state.nodes[name])
    if record.state is JobState.QUEUED:
        record.start_time = state.now
        state.enter(job, JobState.RUNNING)


def _place_ready_tasks(state: State, job: Job, room: Room) -> bool:
    """In the order they were added, past those that do not fit. Returns whether any are left."""
    searches = {lane: room.placements(lane.shape) for lane in job.ready_lanes}
    promised = dict.fromkeys(searches, 0)
    order = sorted((lane.rank(), lane) for lane in searches if lane.demand)
    unplaced = False
    while order:
        _, lane = heapq.heappop(order)
        placement = next(searches[lane], None)
        if placement is None:
            unplaced = True
            continue
        if not _take(state, job, lane, placement):
            promised[lane] += 1
            room.pledge(lane.shape, placement)
        if lane.shape.exclusive:
            room.sealed.update(placement)
        if lane.demand > promised[lane]:
            heapq.heappush(order, (lane.rank(), lane))
    return unplaced


def _take(state: State, job: Job, lane: Lane, placement: Placement) -> bool:
    """Start the lane's next sub-task, or if a node is not prepared yet, set the cores aside."""
    for name, cores in placement.items():
        node = state.nodes[name]
        if cores & node.free:
            grants.grant(state, job, node, cores & node.free)
    if all(job.record.holds[name].phase is Phase.READY for name in placement):
        leases.start(state, job, lane, placement)
        return True
    for name, cores in placement.items():
        job.earmarked[name] = job.earmarked.get(name, 0) | cores
    return False
