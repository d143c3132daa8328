"""Whether the file systems that jobs write to have room."""

import os
from dataclasses import dataclass

from packhorse.model import forms, nodeset
from packhorse.model.findings import Severity, Table
from packhorse.tools.checks.sheet import filled_in


@dataclass(slots=True)
class Space:
    path: str
    free_bytes: int = 0
    size_bytes: int = 0
    free_files: int = 0
    most_files: int = 0  # 0 where the file system has no such limit.
    problem: str = ""


@dataclass(slots=True)
class Spaces:
    spaces: list[Space]


def probe(paths: str) -> Spaces:
    return Spaces(list(map(_measure, forms.parse_list(paths))))


def _measure(path: str) -> Space:
    try:
        about = os.statvfs(path)
    except OSError as error:
        return Space(path, problem=str(error.strerror))
    free, size = about.f_bavail * about.f_frsize, about.f_blocks * about.f_frsize
    return Space(path, free, size, about.f_favail, about.f_files)


def judge(warn: str, fail: str) -> None:
    least = {Severity.FAILURE: int(fail), Severity.WARNING: int(warn)}
    with filled_in("Disk Space") as sheet:
        rows, at_fault = [], dict[tuple[Severity, str, str], list[str]]()
        for node, told in sheet.told(Spaces).items():
            for space in told.spaces:
                rows.append([node, space.path, *_shown(space)])
                if fault := _fault(space, least):
                    at_fault.setdefault((fault[0], space.path, fault[1]), []).append(node)
        for (severity, path, words), nodes in at_fault.items():
            message = f"On {nodeset.fold(nodes)}, {path} {words}."
            sheet.find(severity, message, nodes, f"{path} {words}.")
        columns = ["Node", "Path", "Free GiB", "Of GiB", "Free", "Free inodes"]
        sheet.summary.tables.append(Table("File systems", columns, rows))


def _shares(space: Space) -> dict[str, float]:
    """What is free of each, in percent."""
    pairs = {
        "space": (space.free_bytes, space.size_bytes),
        "inodes": (space.free_files, space.most_files),
    }
    return {what: 100 * free / whole for what, (free, whole) in pairs.items() if whole}


def _fault(space: Space, least: dict[Severity, int]) -> tuple[Severity, str] | None:
    if space.problem:
        return Severity.FAILURE, f"cannot be measured: {space.problem}"
    for severity, percent in least.items():
        for what, share in _shares(space).items():
            if share < percent:
                return severity, f"has under {percent}% of its {what} free"
    return None


def _shown(space: Space) -> list[str]:
    shares = _shares(space)
    sizes = [
        f"{size / 2**30:,.1f}" if shares else "" for size in (space.free_bytes, space.size_bytes)
    ]
    return [
        *sizes,
        *(f"{shares[what]:.0f}%" if what in shares else "" for what in ("space", "inodes")),
    ]
