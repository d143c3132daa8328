"""The directory in which a cluster on this machine keeps its state."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_SOCKET_PATH = 100


class Home:
    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        if root is None:
            state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
            root = os.environ.get("PACKHORSE_HOME") or Path(state, "packhorse")
        self.root = Path(root).expanduser().absolute()
        self.socket = self.root / "head.sock"
        self.store = self.root / "store.sqlite"
        self.options = self.root / "options.json"
        self.commands = self.root / "bin"
        self.logs = self.root / "logs"
        self.pids = self.root / "pids"

    def spool(self, node: str) -> Path:
        return self.root / "nodes" / node


def machine_name() -> str:
    return socket.gethostname().partition(".")[0].lower()


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for `path` that fits in a Unix socket address."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)
