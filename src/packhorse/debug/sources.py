"""Maps between the paths that debuggers know and the files on this machine."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import PurePath, PurePosixPath


class Sources:
    def __init__(self, local_by_remote: Mapping[str, str]) -> None:
        self._local_by_remote: dict[PurePosixPath, PurePath] = {}
        for remote, local in local_by_remote.items():
            self.add(remote, local)

    def add(self, remote: str, local: str) -> None:
        """A file, or a directory with all that is below it."""
        known = PurePosixPath(posixpath.normpath(remote))
        self._local_by_remote[known] = PurePath(os.path.abspath(local))

    def local(self, remote: str) -> str:
        path = PurePosixPath(posixpath.normpath(remote))
        for above in (path, *path.parents):
            if local := self._local_by_remote.get(above):
                return str(local / path.relative_to(above))
        return str(path)

    def remote(self, local: str) -> str:
        path = PurePath(os.path.realpath(local))
        by_local = {PurePath(os.path.realpath(v)): k for k, v in self._local_by_remote.items()}
        for above in (path, *path.parents):
            if remote := by_local.get(above):
                return str(remote / path.relative_to(above).as_posix())
        return PurePath(local).as_posix()

    def among(self, local: str, namesakes: Iterable[str]) -> str:
        """Which of a program's source files of that name `local` is.

        If they were built in a place that this machine lacks, it is the one whose path ends most
        alike, and the map learns where that place is here.
        """
        strangers = []
        for remote in namesakes:
            if os.path.realpath(self.local(remote)) == os.path.realpath(local):
                return remote
            if not os.path.exists(self.local(remote)):
                strangers.append((_common_ending(remote, local), remote))
        best = max(strangers, default=(0, ""))[0]
        likeliest = {remote for parts, remote in strangers if parts == best}
        if not best or len(likeliest) > 1:
            return self.remote(local)
        remote = likeliest.pop()
        above = PurePosixPath(posixpath.normpath(remote)).parents[best - 1]
        # The root would take in the system's own files too.
        there, here = (above, PurePath(local).parents[best - 1]) if above.name else (remote, local)
        self.add(str(there), str(here))
        return remote


def _common_ending(remote: str, local: str) -> int:
    there, here = PurePosixPath(posixpath.normpath(remote)).parts[1:], PurePath(local).parts[1:]
    pairs = zip(reversed(there), reversed(here), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
