"""Files on their way to a job, and from it: uploading inputs and fetching results."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from packhorse.client.connection import Connection
from packhorse.formats import archive, tree, wildcards
from packhorse.formats.archive import Member
from packhorse.formats.tree import Entry, Kind
from packhorse.formats.tree_writing import Destination, check_name
from packhorse.model.errors import InvalidInput, PackhorseError, Unavailable
from packhorse.model.views import Fetched, Upload

Sources = Mapping[str, str | os.PathLike[str]]  # By their names in the job's directory.

_PIECE_BYTES = 2**22


def sources_of(patterns: Iterable[str | os.PathLike[str]]) -> Sources:
    """A path below the current directory keeps its name. Any other keeps only its last part."""
    sources: dict[str, str] = {}
    for pattern in (os.path.expanduser(each) for each in patterns):
        found = [pattern] if os.path.lexists(pattern) else [*map(str, wildcards.expand(pattern))]
        if not found:
            cause = f"There is no {pattern} to stage in."
            raise InvalidInput("no-such-file", cause, f"Paths count from {os.getcwd()}.")
        for path in found:
            plain = PurePath(os.path.normpath(path))
            is_below = not plain.anchor and os.pardir not in plain.parts
            name = "/".join(plain.parts) if is_below else os.path.basename(os.path.abspath(path))
            if not os.path.samefile(sources.setdefault(name, _existing(path)), path):
                cause = f"{sources[name]} and {path} would both be staged in as {name}."
                raise InvalidInput("name-taken", cause, "Stage a directory that holds one of them.")
    return sources


def _existing(path: str) -> str:
    if not os.path.exists(path):
        raise InvalidInput("no-such-file", f"{path} is a link to nothing.", "Leave it out.")
    return path


def upload_inputs(connection: Connection, sources: Sources) -> str:
    for name in filter(None, sources):
        check_name(name)
    try:
        return upload(connection, archive.pack(_inputs(sources)))
    except OSError as error:
        cause = f"Cannot stage in {error.filename}: {error.strerror}."
        raise InvalidInput("unreadable-file", cause, "Nothing was kept.") from None


def _inputs(sources: Sources) -> Iterator[Member]:
    seen: dict[tuple[int, int], str] = {}
    names: set[str] = set()  # One path may be inside another.
    for name, path in sources.items():
        for found in tree.walk(path, name, seen):
            if isinstance(found, tree.Skipped):
                if found.failed:
                    raise OSError(0, found.reason, found.source)
            elif found.name not in names:
                names.add(found.name)
                yield Member(found, tree.read(found) if found.kind is Kind.FILE else ())


def upload(connection: Connection, data: Iterable[bytes]) -> str:
    """In pieces, so that one which is too large is refused before it is all sent."""
    pieces = _in_pieces(data)
    made = connection.call("POST", "/v1/uploads", Upload, next(pieces))
    try:
        for piece in pieces:
            path = f"/v1/uploads/{made.id}"
            made = connection.call("PUT", path, Upload, piece, offset=made.size_bytes)
    except BaseException:
        withdraw(connection, made.id)
        raise
    return made.id


def withdraw(connection: Connection, upload_id: str) -> None:
    with suppress(PackhorseError):  # The head purges what is left.
        connection.send("DELETE", f"/v1/uploads/{upload_id}")


@contextmanager
def withdrawn_if_refused(connection: Connection, upload_id: str) -> Iterator[None]:
    try:
        yield
    except PackhorseError as error:
        if upload_id and not isinstance(error, Unavailable):  # That request may have taken effect.
            withdraw(connection, upload_id)
        raise


def _in_pieces(data: Iterable[bytes]) -> Iterator[bytes]:
    piece = bytearray()
    for more in data:
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
        piece += more
    yield bytes(piece)


def download(connection: Connection, path: str, take: Callable[[Member], None]) -> None:
    with connection.stream(path) as response:
        if response.peek(1):
            for member in archive.unpack(response):
                take(member)
        response.read()  # So that an answer which was cut off between two files raises.


def fetch(connection: Connection, job_id: int, directory: str | os.PathLike[str]) -> Fetched:
    try:
        destination = Destination(directory)
    except OSError as error:
        cause = f"Cannot fetch into {directory}: {error.strerror}."
        raise InvalidInput("no-file", cause, f"Try `hpc job fetch {job_id} DIRECTORY`.") from None
    with destination:
        landing = _Landing(destination)
        download(connection, f"/v1/jobs/{job_id}/results", landing.take)
    return Fetched(list(landing.files), landing.set_aside, list(landing.problems.values()))


class _Held(NamedTuple):
    node: str
    digest: bytes
    mtime_ns: int


@dataclass
class _Landing:
    """Results come as they were sent. A node's later file replaces its own, but no other node's."""

    destination: Destination
    files: dict[str, _Held] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)

    def take(self, member: Member) -> None:
        name = member.entry.name
        try:
            if member.entry.kind is Kind.FILE:
                self._take_file(member)
            else:
                self.destination.write(member.entry)
            self.problems.pop(name, None)
        except (ConnectionError, TimeoutError):
            raise
        except OSError as error:
            self.problems[name] = f"Cannot write {name}: {error.strerror}."
        except InvalidInput as error:
            self.problems[name] = error.cause

    def _take_file(self, member: Member) -> None:
        entry, digest = member.entry, hashlib.sha256()
        content = _noting(member.content, digest.update)
        held = self.files.get(entry.name)
        if not held or held.node == member.node:
            self.destination.write(entry, content)
        else:
            with tempfile.TemporaryFile() as new:
                new.writelines(content)
                new.seek(0)
                content = iter(partial(new.read, _PIECE_BYTES), b"")
                if digest.digest() != held.digest:
                    # What a stopped attempt has left may be sent after its successor's result.
                    if entry.mtime_ns < held.mtime_ns:
                        self._set_aside(entry, member.node, content)
                        return
                    self._set_aside(_link(entry, entry.name), held.node)
                self.destination.write(entry, content)
        self.files[entry.name] = _Held(member.node, digest.digest(), entry.mtime_ns)
        if (stale := f"{entry.name}.{member.node}") in self.set_aside:
            self.destination.write(_link(entry, stale))

    def _set_aside(self, entry: Entry, node: str, content: Iterable[bytes] = ()) -> None:
        name = f"{entry.name}.{node}"
        self.destination.write(replace(entry, name=name), content)
        if name not in self.set_aside:
            self.set_aside.append(name)


def _link(file: Entry, name: str) -> Entry:
    return replace(file, name=name, kind=Kind.HARD_LINK, target=file.name, size=0)


def _noting(pieces: Iterable[bytes], note: Callable[[bytes], None]) -> Iterator[bytes]:
    for piece in pieces:
        note(piece)
        yield piece
