"""Which pairs are too slow, and whether a node or only its link to another is to blame."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import median_low

from packhorse.tools.checks.pingpong.records import Pair

GROSS = 10  # So many times as slow is no scatter.
_FEWEST_FOR_SCATTER = 15  # Pairs.
_SIGMAS = 6  # Among thousands of pairs, chance alone reaches 4, and sigma is an estimate.
_QUARTILE_IN_SIGMAS = 0.3186  # A quarter of a normal distribution is this close to its middle.
_FEWEST_BAD_PAIRS, _BAD_SHARE = 2, 0.75


def by_node(times_s: Mapping[Pair, float]) -> dict[str, list[float]]:
    found = defaultdict(list)
    for pair, time_s in times_s.items():
        for node in pair:
            found[node].append(time_s)
    return dict(found)


def typical_s(times_s: Mapping[Pair, float]) -> float:
    """Node by node, since one slow node of three spoils most pairs."""
    return median_low(map(median_low, by_node(times_s).values()))


def slow_above_s(times_s: Mapping[Pair, float], tolerance: float, noise_s: float) -> float:
    """Past the tolerance, and past the scatter of the pairs that are within it."""
    usual_s = typical_s(times_s)
    tolerated_s = max(usual_s * (1 + tolerance), usual_s + noise_s)
    within_s = [time_s for time_s in times_s.values() if time_s <= tolerated_s]
    if len(within_s) < _FEWEST_FOR_SCATTER:
        return tolerated_s
    middle_s = median_low(within_s)
    distances = sorted(abs(math.log(time_s / middle_s)) for time_s in within_s)
    # A quartile, so that two levels, as within and between switches, do not count as scatter.
    sigma = distances[len(distances) // 4] / _QUARTILE_IN_SIGMAS
    return max(tolerated_s, usual_s * min(math.exp(_SIGMAS * sigma), GROSS))


def at_fault(bad: Collection[Pair], good: Collection[Pair]) -> dict[str, list[Pair]]:
    """Nodes, each with the bad pairs that tell against it.

    A node is at fault if it does badly with most of those partners that do well with another.
    """
    witnesses = {node for pair in good for node in pair}
    against, heard = defaultdict[str, list[Pair]](list), defaultdict[str, int](int)
    for pairs, is_bad in ((bad, True), (good, False)):
        for pair in pairs:
            for node, partner in (pair, pair[::-1]):
                heard[node] += partner in witnesses
                against[node] += [pair] * (is_bad and partner in witnesses)
    return {
        node: pairs
        for node, pairs in against.items()
        if len(pairs) >= max(_FEWEST_BAD_PAIRS, _BAD_SHARE * heard[node])
    }
