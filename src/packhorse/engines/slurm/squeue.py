"""Reads how allocations stand, in one query for all."""

import re
import secrets
from collections.abc import Iterable

from packhorse.engines.slurm import reasons, times
from packhorse.model.allocations import Course, Sighting

_RUNS = Course.RUNS, "Slurm has started it, and its agents have yet to reach the head."
_STATES = {
    "RUNNING": _RUNS,
    "CONFIGURING": (Course.RUNS, "Its nodes are starting up."),
    "SUSPENDED": (Course.SUSPENDED, "Slurm has suspended it."),
    "STOPPED": (Course.SUSPENDED, "Slurm has stopped it."),
    "RESIZING": _RUNS,
    "SIGNALING": _RUNS,
    "COMPLETING": (Course.ENDS, ""),
    "STAGE_OUT": (Course.ENDS, ""),
    "CANCELLED": (Course.CANCELED, "was canceled in Slurm."),
    "TIMEOUT": (Course.EXPIRED, "reached its time limit."),
    "PREEMPTED": (Course.EXPIRED, "was preempted."),
    "REVOKED": (Course.EXPIRED, "was revoked."),
    "COMPLETED": (Course.FAILED, "ended before its work was done."),
    "FAILED": (Course.FAILED, "failed."),
    "NODE_FAIL": (Course.FAILED, "lost a node."),
    "BOOT_FAIL": (Course.FAILED, "had a node that did not start."),
    "DEADLINE": (Course.FAILED, "could not meet its deadline."),
    "OUT_OF_MEMORY": (Course.FAILED, "ran out of memory. Give its tasks --memory."),
}


def comment(cluster: str, tag: str) -> str:
    return f"packhorse:{cluster}:{tag}"


class Query:
    def __init__(self, cluster: str, owners: Iterable[str]) -> None:
        # Anyone's comment can hold a line break, so each real line starts with a fresh secret.
        self._start = secrets.token_hex(6)
        self._ours = comment(cluster, "")
        self.command = [
            *("squeue", "--noheader", "--all", "--states=all"),
            f"--user={','.join(sorted(set(owners)))}",
            f"--format={self._start}|%A|%u|%T|%l|%r|%N|%k",
        ]

    def parse(self, output: str) -> list[Sighting]:
        line = rf"^{self._start}\|(\d{{1,10}})" + r"\|([^|]*)" * 5 + r"\|(.*)$"
        return [self._sighting(*fields) for fields in re.findall(line, output, re.MULTILINE)]

    def _sighting(
        self, slurm_id: str, owner: str, state: str, limit: str, reason: str, nodes: str, text: str
    ) -> Sighting:
        # All other states are kinds of waiting, and so is any that a later Slurm brings.
        course, words = _STATES.get(state) or (Course.WAITS, reasons.in_plain_words(reason))
        tag = text.removeprefix(self._ours) if text.startswith(self._ours) else ""
        return Sighting(int(slurm_id), owner, tag, course, words, times.parse(limit), nodes)
