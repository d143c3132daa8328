"""A node's cores as bit masks, and which nodes a job may use."""

from collections.abc import Hashable, Iterable, Iterator

from packhorse.model.records import Lease, NodeRecord
from packhorse.model.specs import JobSpec
from packhorse.model.states import COMPUTE_NODES, GroupOp, Unit


def core_ids(cores: int) -> list[int]:
    return [core for core in range(cores.bit_length()) if cores >> core & 1]


class Node:
    def __init__(self, record: NodeRecord) -> None:
        self.record = record
        self.name = record.name
        self.groups = frozenset(group.casefold() for group in record.groups)
        self.cores = 0
        sockets = []
        for size in record.sockets:
            sockets.append(((1 << size) - 1) << self.cores.bit_length())
            self.cores |= sockets[-1]
        self._units = {Unit.SOCKET: sockets, Unit.NODE: [self.cores]}
        self.free = self.cores  # Granted to no job.
        self.connected = False
        self.jobs: set[int] = set()
        self.exclusive_to: int | None = None
        self.leases: dict[int, Lease] = {}

    def count(self, unit: Unit, cores: int) -> int:
        """How many whole units lie within `cores`."""
        if unit is Unit.CORE:
            return cores.bit_count()
        return sum(1 for whole in self._units[unit] if whole & cores == whole)

    def first(self, unit: Unit, cores: int, most: int) -> int:
        """The cores of the first `most` whole units within `cores`."""
        if unit is not Unit.CORE:
            return sum([whole for whole in self._units[unit] if whole & cores == whole][:most])
        if cores.bit_count() <= most:
            return cores
        rest = cores
        for _ in range(most):
            rest &= rest - 1
        return cores ^ rest

    def cover(self, unit: Unit, cores: int) -> int:
        """`cores`, rounded up to whole units."""
        if unit is Unit.CORE:
            return cores
        return sum(whole for whole in self._units[unit] if whole & cores)


class NodeFilter:
    """A job's rules for its nodes."""

    def __init__(self, spec: JobSpec, unprepared: Iterable[str] = ()) -> None:
        self._requested = {name.lower() for name in spec.requested_nodes}
        self.excluded = {name.lower() for name in (*spec.excluded_nodes, *unprepared)}
        self._groups = [group.casefold() for group in spec.node_groups]
        self._op = spec.node_group_op
        self._single_node = spec.single_node

    def rules(self) -> Hashable:
        names = frozenset(self._requested), frozenset(self.excluded), tuple(self._groups)
        return names, self._op, self._single_node

    def allows(self, node: Node) -> bool:
        if node.name in self.excluded or _COMPUTE not in node.groups:
            return False
        if self._requested and node.name not in self._requested:
            return False
        if self._op is GroupOp.INTERSECT or not self._groups:
            return node.groups.issuperset(self._groups)
        return not node.groups.isdisjoint(self._groups)

    def choices(self, nodes: list[Node], held: Iterable[Node] = ()) -> Iterator[list[Node]]:
        """The subsets of allowed `nodes` that the job may use together with those it holds."""
        if self._single_node:
            held = list(held)
            yield from ([node] for node in nodes if not held or node in held)
        elif self._op is GroupOp.UNIFORM and self._groups:
            held = list(held)
            for group in self._groups:
                if all(group in node.groups for node in held):
                    yield [node for node in nodes if group in node.groups]
        else:
            yield nodes


_COMPUTE = COMPUTE_NODES.casefold()
