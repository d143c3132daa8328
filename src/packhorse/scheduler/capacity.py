"""Whether some nodes could run a job if nothing else did."""

from collections.abc import Collection, Iterable

from packhorse.model.errors import InvalidInput, did_you_mean
from packhorse.model.specs import JobSpec
from packhorse.model.states import BUILT_IN_GROUPS, Unit
from packhorse.model.values import plural
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node, NodeFilter
from packhorse.scheduler.task import Shape


def require_capacity(
    nodes: dict[str, Node], spec: JobSpec, unit: Unit, shapes: Collection[Shape]
) -> None:
    """Refuse what can never run. A cluster that has no node yet takes any job."""
    for group in spec.node_groups:
        if group.casefold() not in map(str.casefold, BUILT_IN_GROUPS):
            known = f"The groups are {', '.join(BUILT_IN_GROUPS)}."
            fix = did_you_mean(group, BUILT_IN_GROUPS, known)
            raise InvalidInput("unknown-group", f"There is no node group '{group}'.", fix)
    if not nodes:
        return
    for name in (*spec.requested_nodes, *(n for shape in shapes for n in shape.required_nodes)):
        if name.lower() not in nodes:
            fix = did_you_mean(name, nodes, "`hpc status` lists the nodes.")
            raise InvalidInput("unknown-node", f"There is no node '{name}'.", fix)
    if problem := _shortfall(nodes.values(), spec, NodeFilter(spec), unit, shapes):
        raise InvalidInput(
            "impossible-resources",
            f"The job can never run: {problem}.",
            "Ask for less, or allow more nodes; `hpc status` lists them.",
        )


def shortfall(job: Job, nodes: Iterable[Node]) -> str | None:
    """What `nodes` lack to run all that is left of the job."""
    return _shortfall(nodes, job.record.spec, job.filter, job.record.unit, job.open_shapes())


def can_start(job: Job, nodes: Collection[Node]) -> bool:
    """Whether `nodes`, once empty, would let a job that holds nothing get going."""
    record, floor = job.record, Shape(job.record.unit, job.min_units, job.min_units, False, ())
    options = [[floor, lane.shape] for lane in job.ready_lanes] or [[floor]]
    return any(
        not _shortfall(nodes, record.spec, job.filter, record.unit, shapes) for shapes in options
    )


def _shortfall(
    nodes: Iterable[Node], spec: JobSpec, allowed: NodeFilter, unit: Unit, shapes: Collection[Shape]
) -> str | None:
    candidates = [node for node in nodes if allowed.allows(node)]
    if not candidates:
        return "no node is in its groups, among its requested nodes and not excluded"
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
    needs = [(unit, (asked and asked.min) or 1), *sorted((s.unit, s.min) for s in shapes)]
    for needed_unit, count in needs:
        have = sum(node.count(needed_unit, node.cores) for node in nodes)
        if have < count:
            where = "its largest node has" if spec.single_node else "the nodes it may use have"
            return f"it needs {plural(count, needed_unit)}, but {where} {have:,}"
    for shape in shapes:
        if not shape.required_nodes:
            continue
        required = [node for node in nodes if node.name in shape.required_nodes]
        names = ", ".join(shape.required_nodes)
        if len(required) < len(shape.required_nodes):
            return f"a task requires {names}, and the job may not use all of that at once"
        size = sum(node.count(unit, node.cores) for node in required)
        if asked and asked.max and size > asked.max:
            return f"a task requires all of {names}, {plural(size, unit)}, above its maximum"
    return None
