"""`packhorse-debug relay` serves a node's ranks, and `packhorse-debug hold` is the job's task."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from packhorse.debug.node.holding import hold


def _own_directory(job_directory: Path) -> Path:
    """Nodes may share the job's directory."""
    return job_directory / ".packhorse-debug" / os.environ["PACKHORSE_NODE"]


def relay(job_directory: Path) -> None:
    from packhorse.debug.node.relay import Relay

    Relay(job_directory, _own_directory(job_directory)).serve()


def main(mode: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    if mode == "local":
        os.environ["PACKHORSE_NODE"] = "localhost"
        with tempfile.TemporaryDirectory(prefix="packhorse-debug-") as directory:
            relay(Path(directory))
    elif mode == "relay":
        relay(Path(os.environ["PACKHORSE_STAGE"]).resolve())
    else:
        hold(_own_directory(Path(os.environ["PACKHORSE_STAGE"])))


if __name__ == "__main__":
    if sys.argv[1:] not in (["local"], ["relay"], ["hold"]):
        sys.exit("This program is started by `hpc debug`.")
    main(sys.argv[1])
