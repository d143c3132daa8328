"""The head process. `hpc up` starts it.

Usage: python -m packhorse.api.daemon HOME
"""

import logging
import os
import signal
import socket
import sys

from packhorse.model.errors import PackhorseError
from packhorse.protocol.home import Home, socket_address


def _listen(home: Home) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    home.socket.unlink(missing_ok=True)
    with socket_address(home.socket) as address:
        listener.bind(address)
    os.chmod(home.socket, 0o600)
    listener.listen(4096)
    return listener


def main() -> None:
    os.umask(0o077)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic.runtime.plugins").setLevel(logging.WARNING)
    home = Home(sys.argv[1])
    # Before the slow imports, so that agents and clients wait in line instead of failing.
    listener = _listen(home)

    import uvloop

    from packhorse.api.server import serve

    # uvicorn raises the signal again after its own shutdown, which would cut ours short.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        uvloop.run(serve(home, listener))
    except PackhorseError as error:
        sys.exit(str(error))
    home.socket.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
