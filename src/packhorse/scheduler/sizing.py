"""How large an allocation is to be, and on which of Slurm's nodes it may lie."""

import math
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from packhorse.model.allocations import Need, Partition
from packhorse.model.shape import Shape
from packhorse.model.states import TaskType, Unit
from packhorse.scheduler import allocations, capacity
from packhorse.scheduler.index import set_of
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node
from packhorse.scheduler.state import State


class Ground(NamedTuple):
    hosts: list[Node]
    partition: str  # For sbatch. Empty for Slurm's default.
    longest_s: int | None  # That the partition allows.
    elsewhere: list[Node]  # They would suit too, if the site moved the job to their partition.


def takes_each_host_once(job: Job) -> bool:
    """With two shares of a node, it would be prepared twice, and released under a running task."""
    has_node_task = job.types[TaskType.NODE_PREP] or job.types[TaskType.NODE_RELEASE]
    return bool(has_node_task or job.record.spec.single_node)


def ground(state: State, job: Job, shape: Shape) -> Ground:
    hosts = [node for node in state.hosts() if node.record.slurm and _suits(job, shape, node)]
    if not job.is_admin and not job.record.spec.single_node:
        held = [share.host for share in allocations.shares_of(state, job)]
        choices = list(job.filter.choices(hosts, held))
        enough = (each for each in choices if not capacity.shortfall(state, job, set_of(each)))
        hosts = choices[0] if len(choices) == 1 else next(enough, hosts)
        if takes_each_host_once(job):
            hosts = [node for node in hosts if node not in held]
    chosen = _partition(state, job, shape, hosts)
    names = set(chosen.split(","))

    def counts(partition: Partition) -> bool:
        return partition.name in names if chosen else partition.is_default

    # If the partition has none of them, Slurm will say so best.
    inside = dict.fromkeys([n for n in hosts if any(map(counts, _partitions(n)))] or hosts)
    limits_s = [each.longest_s for node in inside for each in _partitions(node) if counts(each)]
    elsewhere = [node for node in hosts if node not in inside]
    return Ground(list(inside), chosen, min(filter(None, limits_s), default=None), elsewhere)


def _suits(job: Job, shape: Shape, node: Node) -> bool:
    if job.is_admin:
        return node.key in shape.required_nodes
    has_room = node.machine.memory_mb >= shape.memory_mb and node.total(shape.unit)
    return bool(has_room) and job.filter.allows(node)


def _partitions(node: Node) -> list[Partition]:
    return node.record.slurm.partitions if node.record.slurm else []


def _partition(state: State, job: Job, shape: Shape, hosts: list[Node]) -> str:
    """The job's own or its groups'; else the cluster's, if that has the nodes which it needs."""
    spec, usual = job.record.spec, state.settings.slurm_partition
    required = [node for node in hosts if node.key in shape.required_nodes]
    known: dict[Partition, set[Node]] = defaultdict(set)
    for node in required or hosts:
        for partition in _partitions(node):
            known[partition].add(node)
    groups = {group.casefold() for group in spec.node_groups}
    of_groups = (each.name for each in known if each.name.casefold() in groups)
    if named := spec.slurm_partition or ",".join(of_groups):
        return named

    def is_usual(node: Node) -> bool:
        return any(p.name in usual.split(",") if usual else p.is_default for p in _partitions(node))

    if all(map(is_usual, required)) and any(map(is_usual, hosts)):
        return usual
    is_restricted = required or spec.requested_nodes or groups or shape.unit is Unit.GPU
    if usual and not is_restricted:
        return usual
    whole = {each: nodes for each, nodes in known.items() if len(nodes) >= len(required)}
    return ",".join(each.name for each in _long_enough(whole or known, spec.runtime_s))


def _long_enough(known: dict[Partition, set[Node]], runtime_s: int | None) -> list[Partition]:
    """The shortest limit among them binds, so a debug partition must not come along."""
    lasts_s = {each: each.longest_s or math.inf for each in known}

    def is_outlasted(one: Partition) -> bool:
        return any(lasts_s[other] > lasts_s[one] and known[other] >= known[one] for other in known)

    covering = [each for each in known if runtime_s and lasts_s[each] >= runtime_s]
    return covering or [each for each in known if not is_outlasted(each)]


def hosts_for(need: Need, hosts: list[Node]) -> list[Node]:
    """Slurm chooses whole nodes by their number alone, so those that are too small are left out."""
    shape = need.shape
    if need.unit is not Unit.NODE or shape.required_nodes:
        return hosts
    largest = sorted(hosts, key=lambda node: -node.total(shape.unit))
    enough = sum(node.total(shape.unit) * need.count >= shape.min for node in hosts)
    return largest[: max(enough, need.count)]


def first(state: State, job: Job, shape: Shape, demand: int) -> Need | None:
    """The job's minimum, which lets at least one task of this shape run."""
    if not (hosts := ground(state, job, shape).hosts):
        return None
    scale = _Scale(job, shape, hosts)
    # If the nodes that suit the task are too few, the rest comes in another allocation.
    minimum = min(scale.units_of_job(job.min_units), sum(map(scale.units_on, hosts)))
    least = max(scale.units_for(1), minimum, len(shape.required_nodes))
    # It cannot come back for the rest of a node.
    filling = scale.units_for(min(demand, scale.tasks_on_a_host())) if scale.fills_hosts else 0
    most = scale.units_within(job.max_units)
    return scale.need(max(least, min(filling, most)), least_job_units=job.min_units)


def growth(
    state: State, job: Job, shape: Shape, tasks: int, wanted: int, most_job_units: int
) -> Need | None:
    """For about so many `tasks` of the `wanted`, or fewer if the job or the cluster has no room."""
    if not (hosts := ground(state, job, shape).hosts):
        return None
    scale = _Scale(job, shape, hosts)
    if scale.fills_hosts:
        tasks = max(tasks, scale.tasks_on_a_host())
    tasks = 1 if shape.required_nodes else min(tasks, wanted)
    own = allocations.shares_of(state, job)
    taken = sum(scale.units_on(share) for share in own if share.host in hosts)
    room = min(sum(map(scale.units_on, hosts)) - taken, scale.units_within(most_job_units))
    count = max(scale.units_for(min(tasks, scale.tasks_in(room))), len(shape.required_nodes))
    return scale.need(count) if 0 < count <= room else None


class _Scale:
    """Converts among a job's unit, its task's, and the one that Slurm is asked in."""

    def __init__(self, job: Job, shape: Shape, hosts: list[Node]) -> None:
        self._shape, self._hosts, self._job_unit = shape, hosts, job.record.unit
        units = {job.record.unit, shape.unit} - {Unit.CORE} or {Unit.CORE}
        sizes = {size for node in hosts for size in node.machine.sockets}
        is_uneven = Unit.SOCKET in units and shape.unit is Unit.CORE and len(sizes) > 1
        is_wide = Unit.GPU in units and all(node.total(shape.unit) < shape.min for node in hosts)
        takes_nodes = len(units) > 1 or shape.required_nodes or is_uneven
        takes_nodes = takes_nodes or (is_wide and shape.unit is Unit.CORE)
        self._unit = Unit.NODE if takes_nodes else units.pop()
        self._is_single = job.record.spec.single_node
        self.fills_hosts = takes_each_host_once(job) or job.record.spec.exclusive
        # A core task in a job that counts GPUs takes one of them.
        self._borrows_gpu = self._unit is Unit.GPU and shape.unit is Unit.CORE
        per_unit = 0 if self._borrows_gpu else max(self._in_one_unit(shape.unit))
        self._units_per_task = shape.min / per_unit if per_unit else 1
        if self._unit is Unit.NODE and self._units_per_task > 1:
            largest = accumulate(sorted(self._in_one_unit(shape.unit), reverse=True))
            self._units_per_task = 1 + sum(total < shape.min for total in largest)

    def _in_one_unit(self, unit: Unit) -> list[float]:
        if unit is self._unit or (self._unit is Unit.GPU and unit is Unit.CORE):
            return [1]
        return [node.total(unit) / (node.total(self._unit) or 1) for node in self._hosts]

    def units_for(self, tasks: int) -> int:
        return math.ceil(round(tasks * self._units_per_task, 6))

    def tasks_in(self, units: int) -> int:
        return math.floor(round(units / self._units_per_task, 6))

    def units_of_job(self, job_units: int) -> int:
        if self._unit is Unit.GPU and self._job_unit is Unit.CORE:
            return 1  # Its cores come as `unit_cores`.
        return math.ceil(job_units / (min(self._in_one_unit(self._job_unit)) or 1))

    def units_within(self, job_units: int) -> int:
        return math.floor(job_units / (min(self._in_one_unit(self._job_unit)) or 1))

    def units_on(self, node: Node) -> int:
        return 1 if self._unit is Unit.NODE else node.total(self._unit)

    def tasks_on_a_host(self) -> int:
        return max(1, min(map(self._tasks_on, self._hosts)))

    def _tasks_on(self, node: Node, cores: int = 1) -> int:
        """Slurm counts memory by the core, so a task's is rounded up to its `cores`."""
        memory_mb = math.ceil(self._shape.memory_mb / cores) * cores
        return min(
            self.tasks_in(node.total(self._unit)), node.machine.memory_mb // (memory_mb or 1)
        )

    def need(self, count: int, least_job_units: int = 0) -> Need:
        shape, unit = self._shape, self._unit
        unit_cores = 1
        if unit is Unit.SOCKET:
            unit_cores = min(size for node in self._hosts for size in node.machine.sockets)
        elif self._borrows_gpu:
            unit_cores = shape.min
        elif unit is Unit.GPU and self._job_unit is Unit.CORE:
            most = min(
                node.total(Unit.CORE) // min(count, node.total(unit)) for node in self._hosts
            )
            unit_cores = max(1, min(math.ceil(least_job_units / count), most))
        tasks = max(1, self.tasks_in(count))
        room = [self._tasks_on(node, shape.min * unit_cores) for node in self._hosts]
        packs = (
            unit is shape.unit
            and unit is not Unit.NODE
            and (unit is not Unit.SOCKET or shape.min == 1)
            and count % shape.min == 0
            and (max if self._is_single else sum)(room) >= tasks
        )
        job_units = math.floor(count * min(self._in_one_unit(self._job_unit)))
        return Need(shape, unit, count, shape.min * packs, unit_cores, tasks, job_units)
