"""Which nodes are measured against which."""

import random
from collections.abc import Iterable, Sequence

from packhorse.tools.checks.pingpong.records import Pair

_FEWEST_RINGS = 2  # Four partners tell a slow node from a slow link, even if one of them is down.


def every_pair_count(nodes: Sequence[str]) -> int:
    return len(nodes) * (len(nodes) - 1) // 2


def ring(nodes: Sequence[str]) -> list[Pair]:
    return _distinct(_around(nodes, 1))


def all_or_sample(nodes: Sequence[str], most: int) -> list[Pair]:
    """A sample has each node about equally often, and is the same for the same nodes."""
    rings = max(most // max(len(nodes), 1), _FEWEST_RINGS)
    if every_pair_count(nodes) <= max(most, rings * len(nodes)):
        steps = range(1, len(nodes) // 2 + 1)
        return _distinct(pair for step in steps for pair in _around(nodes, step))
    # Neighbours by name tend to share a switch. The shuffled rings cross between switches.
    shuffler = random.Random(0)
    orders = [nodes, *(shuffler.sample(nodes, len(nodes)) for _ in range(rings - 1))]
    return _distinct(pair for order in orders for pair in _around(order, 1))


def _around(nodes: Sequence[str], step: int) -> Iterable[Pair]:
    return zip(nodes, [*nodes[step:], *nodes[:step]], strict=True)


def _distinct(pairs: Iterable[Pair]) -> list[Pair]:
    first: dict[frozenset[str], Pair] = {}
    for pair in pairs:
        first.setdefault(frozenset(pair), pair)
    return [pair for ends, pair in first.items() if len(ends) == 2]
