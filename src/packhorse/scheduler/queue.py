"""Jobs kept in the order of some key."""

from bisect import bisect_left, bisect_right, insort
from typing import Generic, TypeVar

K = TypeVar("K", float, tuple[int, int])


class JobOrder(Generic[K]):
    def __init__(self) -> None:
        self._entries: list[tuple[K, int]] = []
        self._keys: dict[int, K] = {}

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._keys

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
