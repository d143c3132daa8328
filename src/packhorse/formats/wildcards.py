"""Paths that match a pattern, as in bash. `glob` alone lets `**` through links, and round loops."""

import glob
import os
from collections.abc import Iterator
from pathlib import PurePath


def expand(pattern: str, root: str = os.curdir) -> Iterator[PurePath]:
    """In order of name. What is inside another match is left out."""
    whole = PurePath(pattern)
    paths = {PurePath(whole.anchor)}
    for part in whole.parts[bool(whole.anchor) :]:
        paths = {path / name for path in paths for name in _names(part, os.path.join(root, path))}
    last = None
    for path in sorted(paths):
        is_wanted = os.path.basename(pattern) or os.path.isdir(os.path.join(root, path))
        if is_wanted and not (last and path.is_relative_to(last)):
            yield (last := path)


def _names(part: str, directory: str) -> Iterator[str]:
    if part != "**":
        yield from glob.iglob(part, root_dir=directory)
        return
    for path, below, _ in os.walk(directory):
        below[:] = [name for name in below if not name.startswith(".")]
        yield os.path.relpath(path, directory)
