"""Fills a job's directory on a node before a task, and sends the head its results after one.

Usage: python -m packhorse.tools.staging in|out  (a runner does, with the Stage on standard input)

Tasks of one job share the directory, and take turns here. It waits for a head that is away.
"""

import fcntl
import itertools
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from msgspec import Struct, msgpack

from packhorse.client import staging
from packhorse.client.connection import Connection
from packhorse.client.logins import own_head
from packhorse.client.retrying import patiently
from packhorse.formats import archive, tree, wildcards
from packhorse.formats.archive import Member
from packhorse.formats.tree import Entry, Kind
from packhorse.formats.tree_writing import Destination
from packhorse.model.errors import PackhorseError
from packhorse.protocol.home import write_atomically
from packhorse.protocol.stage import Stage, is_private
from packhorse.protocol.streams import NODE_VARIABLE

_ANSWER_WITHIN_S = 120.0


class Ledger(Struct):
    node: str  # The first to use the directory. Nodes that share it must not pass for rivals.
    known: dict[bytes, tuple[int, int]] = {}  # Sizes and times, by name.

    def has(self, entry: Entry) -> bool:
        return self.known.get(tree.encode(entry.name)) == _version(entry)

    def note(self, entry: Entry) -> None:
        self.known[tree.encode(entry.name)] = _version(entry)

    def save(self, stage: Stage) -> None:
        write_atomically(Path(stage.ledger), msgpack.encode(self), 0o600)


def _version(entry: Entry) -> tuple[int, int]:
    return (0, 0) if entry.kind is Kind.DIRECTORY else (entry.size, entry.mtime_ns)


def bring_in(stage: Stage, head: Connection) -> None:
    if stage.is_ready():
        return
    with Destination(stage.files) as destination:
        if stage.has_inputs:
            staging.download(
                head,
                f"/v1/jobs/{stage.job_id}/inputs",
                lambda member: destination.write(member.entry, member.content),
            )
    ledger = Ledger(os.environ[NODE_VARIABLE])
    for entry in _entries(stage.files, "", []):
        ledger.note(entry)
    ledger.save(stage)


def send_out(stage: Stage, head: Connection) -> None:
    ledger = msgpack.decode(Path(stage.ledger).read_bytes(), type=Ledger)
    unread: list[OSError] = []  # They fail the task, but the rest is worth keeping.
    members = _news(stage, ledger, unread)
    if first := next(members, None):
        upload_id = staging.upload(head, archive.pack(itertools.chain([first], members)))
        path = f"/v1/jobs/{stage.job_id}/results"
        patiently(lambda: head.send("POST", path, upload=upload_id))
        ledger.save(stage)
    if unread:
        raise unread[0]


def _news(stage: Stage, ledger: Ledger, unread: list[OSError]) -> Iterator[Member]:
    for pattern in stage.results:
        # A name may only look like a pattern. A link is followed only if it is named outright.
        for path in (named := PurePath(pattern), *wildcards.expand(pattern, stage.files)):
            name = "/".join(path.parts)
            for entry in _entries(f"{stage.files}/{path}", name, unread, follow=path == named):
                if not ledger.has(entry) and (content := _opened(entry, unread)) is not None:
                    ledger.note(entry)
                    yield Member(entry, content, ledger.node)


def _entries(path: str, name: str, unread: list[OSError], follow: bool = True) -> Iterator[Entry]:
    for found in tree.walk(path, name, follow=follow):
        if isinstance(found, Entry) and found.kind is Kind.HARD_LINK:
            found = next(tree.walk(found.source, found.name))  # Its other name may be no result.
        if isinstance(found, Entry):
            yield found
        elif found.failed and os.path.exists(found.source):
            unread.append(OSError(0, found.reason, found.source))


def _opened(entry: Entry, unread: list[OSError]) -> Iterator[bytes] | None:
    """Another task may be writing or removing it. What it ends as is sent when that task ends."""

    def pieces() -> Iterator[bytes]:
        with suppress(BlockingIOError):
            yield from tree.read(entry)

    try:
        rest = pieces() if entry.kind is Kind.FILE else iter(())
        return itertools.chain([next(rest, b"")], rest)
    except OSError as error:
        unread += [] if isinstance(error, FileNotFoundError) else [error]
        return None


def _take_turn(stage: Stage) -> None:
    os.makedirs(stage.root, 0o700, exist_ok=True)
    if not is_private(stage.root):
        raise OSError(0, "It is not the owner's alone", stage.root)
    fcntl.flock(os.open(f"{stage.root}/lock", os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stage, address = msgpack.decode(sys.stdin.buffer.read(), type=Stage), own_head()
    work = bring_in if sys.argv[1] == "in" else send_out
    try:
        _take_turn(stage)
        patiently(lambda: work(stage, Connection(address, _ANSWER_WITHIN_S)))
    except OSError as error:
        sys.exit(f"{error.filename or stage.root}: {error.strerror}.")
    except PackhorseError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
