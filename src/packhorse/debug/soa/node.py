"""`packhorse-debug-host relay PYTHON` runs one host under the debugger, for a client elsewhere.

With any other arguments it is the sub-task of that host. A session's `python` setting names it.
"""

import hashlib
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from packhorse.debug import messages
from packhorse.debug.node.holding import hold
from packhorse.debug.node.relay import Relay
from packhorse.model.errors import PackhorseError
from packhorse.protocol import stage
from packhorse.protocol.streams import NODE_VARIABLE

_STOPPED_HOST_ENDS_WITHIN_S = 3  # One at a breakpoint never would.


class HostRelay(Relay):
    def __init__(self, files: Path, own: Path, usual_python: str) -> None:
        super().__init__(files, own)
        self._usual_python = usual_python if os.access(usual_python, os.X_OK) else ""

    def _obey(self, order: messages.ToNode) -> None:
        if isinstance(order, messages.Prepare):
            order.program = str(Path(__file__).with_name("run_host.py"))
            order.python = order.python or self._usual_python
        if isinstance(order, messages.ListSources):
            self._send(messages.Listed(_digests(self._job_directory)))
        else:
            super()._obey(order)

    def _start(self, argv: list[str], env: dict[str, str]) -> None:
        """SIGINT to all its processes stops a task. Of these, the host alone is to take it."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            super()._start(argv, env)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _digests(files: Path) -> dict[str, bytes]:
    found = {}
    for path in files.rglob("*.py"):
        with suppress(OSError, UnicodeError):
            name = path.relative_to(files).as_posix().encode().decode()
            found[name] = hashlib.sha256(path.read_bytes()).digest()
    return found


def _hold(own: Path) -> None:
    signal.signal(signal.SIGINT, lambda *_: own.exists() or os._exit(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # We took a host's place.
    try:
        hold(own)
    except SystemExit:  # The debugger is gone, and host would follow host for ever.
        from packhorse.client.connection import Connection
        from packhorse.client.logins import own_head
        from packhorse.client.soa import Soa

        with suppress(PackhorseError):
            Soa(Connection(own_head())).close(int(os.environ["CCP_JOBID"]))
        raise


def main() -> None:
    files = Path(os.environ[stage.VARIABLE]).resolve()
    attempt = "debug-{CCP_TASKINSTANCEID}-{CCP_RETRY_COUNT}".format_map(os.environ)
    own = files.with_name(attempt) / os.environ[NODE_VARIABLE]
    if sys.argv[1:2] != ["relay"]:
        _hold(own)
        return
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    signal.signal(signal.SIGINT, lambda *_: signal.alarm(_STOPPED_HOST_ENDS_WITHIN_S))
    HostRelay(files, own, sys.argv[2]).serve()


if __name__ == "__main__":
    main()
