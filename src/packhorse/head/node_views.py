"""Nodes, cores and groups as clients see them."""

import dataclasses
from collections.abc import Iterator

from packhorse.model.nodes import CoreInfo, CoreState, GroupInfo, NodeHealth, NodeInfo
from packhorse.model.records import Phase
from packhorse.model.values import TaskId
from packhorse.scheduler import selection
from packhorse.scheduler.node import Node, bit_numbers, is_compute
from packhorse.scheduler.state import State


def node_info(node: Node, pid: int | None, refusal: str) -> NodeInfo:
    """`refusal` is why the head last turned its agent away, if it did."""
    health, problem = _health(node, refusal)
    machine = node.machine
    return NodeInfo(
        name=node.name,
        state=node.state,
        health=health,
        problem=problem,
        roles=list(node.record.roles),
        groups=node.group_names,
        cores=node.cores.bit_count(),
        sockets=len(machine.sockets),
        memory_mb=machine.memory_mb,
        gpus=machine.gpus,
        cores_in_use=(node.cores & ~node.free).bit_count(),
        gpus_in_use=(node.gpus & ~node.free_gpus).bit_count(),
        memory_reserved_mb=node.reserved_mb,
        enforces_memory=machine.enforces_memory,
        jobs=sorted(node.jobs),
        pid=pid,
        version=machine.version,
        spec=dataclasses.replace(node.record.spec, groups=list(node.record.spec.groups)),
    )


def _health(node: Node, refusal: str) -> tuple[NodeHealth, str]:
    record = node.record
    if not record.has_joined:
        return NodeHealth.ERROR, "It has not joined yet."
    if not node.connected:
        return NodeHealth.ERROR, f"It is unreachable. {refusal}".strip()
    if record.setup_job:
        return NodeHealth.TRANSITIONAL, f"Job {record.setup_job} is setting it up."
    return (NodeHealth.ERROR if record.setup_failure else NodeHealth.OK), record.setup_failure


def core_infos(state: State, node: Node) -> list[CoreInfo]:
    unused = CoreState.IDLE if node.takes_work and is_compute(node) else CoreState.OFFLINE
    cores = [CoreInfo(node.name, number, unused) for number in bit_numbers(node.cores)]
    for mask, core_state, job_id, task in _uses(state, node):
        for number in bit_numbers(mask):
            cores[number] = CoreInfo(node.name, number, core_state, job_id, task and str(task))
    return cores


def _uses(state: State, node: Node) -> Iterator[tuple[int, CoreState, int, TaskId | None]]:
    """A later one overrides an earlier."""
    for job in (state.jobs[job_id] for job_id in node.jobs):
        hold = job.record.holds[node.name]
        held = CoreState.READY_FOR_TASK if hold.phase is Phase.READY else CoreState.JOB_SCHEDULED
        yield hold.cores, held, job.id, None
        for slot in job.slots.values():
            lease = next((each for each in slot.leases.values() if each.instances), None)
            if lease and node.name in slot.placement:
                task = TaskId(job.id, lease.task_id, lease.instances[0] or None)
                use = CoreState.TASK_RUNNING if lease.start_time else CoreState.TASK_SCHEDULED
                yield slot.placement[node.name], use, job.id, task


def group_info(state: State, name: str) -> GroupInfo:
    name = selection.group_name(state, name)
    members = [node.name for node in selection.members(state, name)]
    if group := state.groups.get(name.casefold()):
        return GroupInfo(name, group.description, False, members)
    return GroupInfo(name, "It follows the nodes' roles.", True, members)
