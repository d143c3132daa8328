"""Lays out a job's tasks from left to right, each after those that it waits for."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from packhorse.model.dependencies import Groups, Key
from packhorse.model.errors import InvalidInput
from packhorse.model.specs import JobSpec

_MERGE_ABOVE = 24  # Tasks.
_MOST_BOXES, _MOST_ARROWS = 300, 3000


@dataclass
class Box:
    tasks: list[int]  # Their numbers, from 1.
    after: set[int] = field(default_factory=set)  # Positions of other boxes.
    column: int = 0
    row: float = 0


def lay_out(job: JobSpec) -> list[Box]:
    try:
        boxes = _boxes(job)
        order = list(TopologicalSorter(dict(enumerate(b.after for b in boxes))).static_order())
    except CycleError:
        raise InvalidInput("dependency-cycle", "Its tasks wait for each other in a ring.") from None
    columns: dict[int, list[Box]] = defaultdict(list)
    for box in (boxes[position] for position in order):
        box.column = max((boxes[before].column + 1 for before in box.after), default=0)
        columns[box.column].append(box)
    tallest = max(map(len, columns.values()), default=0)
    for _, column in sorted(columns.items()):
        # Near what they wait for, so that few arrows cross.
        column.sort(
            key=lambda b: (sum(boxes[n].row for n in b.after) / (len(b.after) or 1), b.tasks)
        )
        for row, box in enumerate(column):
            box.row = row + (tallest - len(column)) / 2
    return boxes


def _boxes(job: JobSpec) -> list[Box]:
    """In a large job, tasks that have the same place among the others share a box."""
    groups = Groups(job.group_dependencies)
    groups.bridge_empty(job.tasks)
    needs = [frozenset(groups.needs(task)) for task in job.tasks]
    awaited = frozenset[Key]().union(*set(needs))
    alike: dict[tuple[frozenset[Key], frozenset[Key], int], Box] = {}
    for number, (task, needed) in enumerate(zip(job.tasks, needs, strict=True), 1):
        apart = number if len(job.tasks) <= _MERGE_ABOVE else 0
        place = needed, awaited.intersection(groups.provides(task)), apart
        alike.setdefault(place, Box([])).tasks.append(number)
    if len(alike) > _MOST_BOXES:
        raise _too_large()
    providers: dict[Key, set[int]] = defaultdict(set)
    for position, (_, provided, _) in enumerate(alike):
        for key in provided:
            providers[key].add(position)
    for (needed, _, _), box in alike.items():
        box.after = set().union(*(providers[key] for key in needed))
    if sum(len(box.after) for box in alike.values()) > _MOST_ARROWS:
        raise _too_large()
    return list(alike.values())


def _too_large() -> InvalidInput:
    cause = f"The graph has over {_MOST_BOXES} boxes or {_MOST_ARROWS:,} arrows, too many to draw."
    return InvalidInput("too-large", cause)
