"""Whether some nodes could run a job if nothing else did."""

from collections.abc import Collection, Iterable

from packhorse.model.errors import InvalidInput, NotFound
from packhorse.model.shape import Shape
from packhorse.model.specs import JobSpec
from packhorse.model.states import Unit
from packhorse.model.values import plural
from packhorse.scheduler import selection
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node, NodeFilter, is_compute
from packhorse.scheduler.state import State


def require_capacity(state: State, spec: JobSpec, unit: Unit, shapes: Collection[Shape]) -> None:
    """Refuse what can never run. Nodes that are offline or unreachable count."""
    nodes, allowed = state.hosts(), NodeFilter(spec, unit)
    try:
        for group in spec.node_groups:
            selection.group_name(state, group)
        if not any(map(is_compute, nodes)):
            return  # A cluster that has no compute node yet takes any job.
        required = (name for shape in shapes for name in shape.required_nodes)
        for name in (*spec.requested_nodes, *required):
            selection.one(state, name)
    except NotFound as error:
        raise selection.as_invalid(error) from None
    problem = _shortfall(nodes, spec, allowed, unit, shapes)
    # Nothing is known of the size of a node that has yet to join.
    if problem and all(node.cores for node in nodes if allowed.allows(node)):
        raise InvalidInput(
            "impossible-resources",
            f"The job can never run: {problem}.",
            "Ask for less, or allow more nodes; `hpc node list` shows them.",
        )


def shortfall(job: Job, nodes: Iterable[Node]) -> str | None:
    """What `nodes` lack to run all that is left of the job."""
    return _shortfall(nodes, job.record.spec, job.filter, job.record.unit, job.open_shapes())


def can_start(job: Job, nodes: Collection[Node]) -> bool:
    """Whether `nodes`, once empty, would let a job that holds nothing get going."""
    record, floor = job.record, Shape.plain(job.record.unit, job.min_units)
    options = [[floor, lane.shape] for lane in job.ready_lanes] or [[floor]]
    return any(
        not _shortfall(nodes, record.spec, job.filter, record.unit, shapes) for shapes in options
    )


def _shortfall(
    nodes: Iterable[Node], spec: JobSpec, allowed: NodeFilter, unit: Unit, shapes: Collection[Shape]
) -> str | None:
    candidates = [node for node in nodes if allowed.allows(node)]
    if not candidates:
        kind = "compute node with a GPU" if unit is Unit.GPU else "compute node"
        return f"no {kind} is in its groups, among its requested nodes and not excluded"
    first_problem = None
    candidates.sort(key=lambda node: -node.cores)
    for choice in allowed.choices(candidates):
        problem = _lacks(choice, spec, unit, shapes)
        if problem is None:
            return None
        first_problem = first_problem or problem
    return first_problem


def _lacks(nodes: list[Node], spec: JobSpec, unit: Unit, shapes: Collection[Shape]) -> str | None:
    asked = spec.resources
    of_tasks = sorted((shape.unit, shape.min, shape.memory_mb) for shape in shapes)
    for needed_unit, count, memory_mb in [(unit, (asked and asked.min) or 1, 0), *of_tasks]:
        roomy = [node for node in nodes if node.machine.memory_mb >= memory_mb]
        if nodes and not roomy:
            most = max(node.machine.memory_mb for node in nodes)
            return f"a task reserves {memory_mb:,} MiB, but the most on any node is {most:,}"
        have = sum(node.total(needed_unit) for node in roomy)
        if have < count:
            where = "its largest node has" if spec.single_node else "the nodes it may use have"
            if len(roomy) < len(nodes):
                where = f"the nodes with {memory_mb:,} MiB of memory have"
            return f"it needs {plural(count, needed_unit)}, but {where} {have:,}"
    for shape in shapes:
        if not shape.required_nodes:
            continue
        required = [node for node in nodes if node.key in shape.required_nodes]
        names = ", ".join(shape.required_nodes)
        if len(required) < len(shape.required_nodes):
            return f"a task requires {names}, and the job may not use all of that at once"
        for node in required:
            if node.machine.memory_mb < shape.memory_mb or not node.total(shape.unit):
                return f"a task requires {node.name}, which lacks the memory or the GPU for it"
        size = sum(node.count(unit, node.cores) for node in required)
        if asked and asked.max and size > asked.max:
            return f"a task requires all of {names}, {plural(size, unit)}, above its maximum"
    return None
