"""Which files here the files in a session's directory are copies of."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from packhorse.debug.soa.config import SoaConfig
from packhorse.debug.sources import Sources


class HostSources(Sources):
    """File by file, since the functions of the client's script keep their own paths.

    A copy's source is a file whose path ends in its name: one in a likely place, or one that gets
    a breakpoint.
    """

    def __init__(self, config: SoaConfig, warn: Callable[[str], None]) -> None:
        super().__init__({config.program: config.program} | config.source_map)
        self._config, self._warn = config, warn
        self._directory = ""
        self._unsettled: dict[str, bytes] = {}  # The digests of those with no equal file yet.

    def learn(self, directory: str, digests: Mapping[str, bytes]) -> None:
        self._directory, self._unsettled = directory, dict(digests)
        given = [*self._config.services.values(), *self._config.files, self._config.program]
        places = [*given, *map(os.path.dirname, given), os.getcwd()]
        for name in digests:
            for path in (os.path.join(place, name) for place in places):
                if name in self._unsettled:
                    self._match(name, path)

    def remote(self, local: str) -> str:
        names = [name for name in self._unsettled if local.endswith(f"/{name}")]
        if (name := max(names, key=len, default="")) and self._match(name, local) is False:
            fix = "Its lines may not match: --service runs a working copy."
            self._warn(f"{local} differs from the hosts' copy. {fix}")
        return super().remote(local)

    def _match(self, name: str, path: str) -> bool | None:
        """Whether they are equal. None if it cannot be the source."""
        try:
            if os.path.samefile(path, self._config.program):
                return None
            is_equal = hashlib.sha256(Path(path).read_bytes()).digest() == self._unsettled[name]
        except OSError:
            return None
        self.add(f"{self._directory}/{name}", path)
        if is_equal:
            del self._unsettled[name]
        return is_equal
