"""Common data on a node. The first host to need it fetches it, and the others read its file."""

import fcntl
import functools
import hashlib
from pathlib import Path
from typing import Any

from packhorse.soa import definitions
from packhorse.soa.codecs import Codec
from packhorse.soa.host.line import Line
from packhorse.soa.host.script import Loaded, Script

_KEPT_IN_MEMORY = 128


class Cache:
    def __init__(self, directory: Path, line: Line, codec: Codec, script: Script) -> None:
        self._script = script
        self._loaded = functools.lru_cache(_KEPT_IN_MEMORY)(self._load)
        self._directory = directory
        self._line = line
        self._codec = codec

    def get(self, name: str) -> Any:
        return self._script.use(self._loaded(name))

    def _load(self, name: str) -> Loaded:
        path = self._directory / hashlib.sha256(name.encode()).hexdigest()
        if not path.exists():
            self._directory.mkdir(exist_ok=True)
            with open(path.with_suffix(".lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    with open(draft := path.with_suffix(".draft"), "wb") as file:
                        file.writelines(self._line.fetch(name))
                    draft.rename(path)
        return self._script.load(lambda: definitions.load_common(self._codec, path.read_bytes()))
