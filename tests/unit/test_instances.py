from hypothesis import given
from hypothesis import strategies as st

from packhorse.scheduler.instances import Ranges


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 30))))
def test_ranges_behave_as_a_set(steps):
    ranges, plain = Ranges(), set()
    for take, number in steps:
        if take:
            lowest = sorted(plain)[: number % 4]
            assert ranges.take(number % 4) == lowest
            plain -= set(lowest)
        else:
            ranges.flip(number, number)
            plain ^= {number}
        assert [n for first, last in ranges for n in range(first, last + 1)] == sorted(plain)
        assert [n for n in range(32) if n in ranges] == sorted(plain)
        assert len(list(ranges)) == sum(n - 1 not in plain for n in plain)
