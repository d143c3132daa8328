"""Jobs kept in the order of some key."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", float, tuple[int, int])


class JobOrder(Generic[K]):
    def __init__(self) -> None:
        self._entries: list[tuple[K, int]] = []
        self._keys: dict[int, K] = {}

    def set(self, job_id: int, key: K | None) -> bool:
        """Put a job in its place, or with None take it out. Returns whether that changed things."""
        old = self._keys.get(job_id)
        if old == key:
            return False
        if old is not None:
            del self._entries[bisect_left(self._entries, (old, job_id))]
            del self._keys[job_id]
        if key is not None:
            insort(self._entries, (key, job_id))
            self._keys[job_id] = key
        return True

    def after(self, entry: tuple[K, int] | None = None) -> tuple[K, int] | None:
        """The next (key, job id). Safe to walk with while jobs come and go."""
        position = 0 if entry is None else bisect_right(self._entries, entry)
        return self._entries[position] if position < len(self._entries) else None

    def count_before(self, key: K) -> int:
        return bisect_left(self._entries, (key, 0))


Rank = tuple[int, int]


class Queue:
    """The jobs that want more cores, by rank.

    Jobs of one kind ask for the same, so where the first is passed over the rest need no look.
    """

    def __init__(self) -> None:
        self.order: JobOrder[Rank] = JobOrder()
        self.by_kind: dict[Hashable, JobOrder[Rank]] = {}
        self._kinds: dict[int, Hashable] = {}

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._kinds

    def kind_of(self, job_id: int) -> Hashable:
        return self._kinds.get(job_id)

    def put(self, job_id: int, rank: Rank, kind: Hashable) -> bool:
        """Returns whether that changed things, as does `discard`."""
        if self._kinds.get(job_id, kind) != kind:
            self.discard(job_id)
        self._kinds[job_id] = kind
        self.by_kind.setdefault(kind, JobOrder()).set(job_id, rank)
        return self.order.set(job_id, rank)

    def discard(self, job_id: int) -> bool:
        if job_id in self._kinds:
            kind = self._kinds.pop(job_id)
            self.by_kind[kind].set(job_id, None)
            if not self.by_kind[kind].after():
                del self.by_kind[kind]
        return self.order.set(job_id, None)
