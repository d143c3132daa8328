"""Common data on a node. The first host to need it fetches it, and the others read its file."""

import fcntl
import functools
import hashlib
from pathlib import Path
from typing import Any

from packhorse.model.errors import NotFound
from packhorse.soa import wire
from packhorse.soa.codecs import Codec
from packhorse.soa.host.line import Line

_KEPT_IN_MEMORY = 128


class Cache:
    def __init__(self, directory: Path, line: Line, codec: Codec) -> None:
        self.get = functools.lru_cache(_KEPT_IN_MEMORY)(self._load)
        self._directory = directory
        self._line = line
        self._codec = codec

    def _load(self, name: str) -> Any:
        path = self._directory / hashlib.sha256(name.encode()).hexdigest()
        if not path.exists():
            self._directory.mkdir(exist_ok=True)
            with open(path.with_suffix(".lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    self._fetch(name, path.with_suffix(".draft")).rename(path)
        return self._codec.load(path.read_bytes())

    def _fetch(self, name: str, path: Path) -> Path:
        with open(path, "wb") as file:
            number, is_last = 0, False
            while not is_last:
                with self._line.lock:
                    self._line.send(wire.Fetch(name, number))
                    piece = self._line.receive()
                assert isinstance(piece, wire.Piece)
                if piece.data is None:
                    cause = f"The session has no common data named {name}."
                    raise NotFound("no-common-data", cause, "A client puts it before its calls.")
                file.write(piece.data)
                number, is_last = number + 1, piece.is_last
        return path
