"""The directory that a job with staged files has on each of its nodes."""

import os
import stat

from msgspec import Struct

VARIABLE = "PACKHORSE_STAGE"  # Names `files`.
PROGRAM = "packhorse.tools.staging"  # It fills the directory, and sends results from it.


class Stage(Struct, frozen=True):
    job_id: int
    root: str
    has_inputs: bool
    results: list[str]  # Patterns.

    @property
    def files(self) -> str:
        return f"{self.root}/files"

    @property
    def ledger(self) -> str:
        """What the head has of `files`. It is first written when the inputs are in."""
        return f"{self.root}/ledger"

    def is_ready(self) -> bool:
        return os.path.exists(self.ledger) and is_private(self.root)


def is_private(directory: str) -> bool:
    """It lies where anyone can write, so another user might have made it."""
    status = os.lstat(directory)
    return status.st_uid == os.getuid() and status.st_mode & ~0o2700 == stat.S_IFDIR
