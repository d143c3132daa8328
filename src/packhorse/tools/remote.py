"""A command on another node of the task that we run in, with its input and output."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from packhorse.client.connection import Connection
from packhorse.model.errors import PackhorseError, Unavailable
from packhorse.protocol.address import Address
from packhorse.protocol.streams import PIECE_BYTES, Call, Open, Read, Reply, Write

_ANSWER_WITHIN_S = 30.0  # The agent answers sooner, even with nothing to tell.
_SOONEST_RETRY_S, _LATEST_RETRY_S = 0.01, 0.5


class Remote:
    """Calls are repeated for as long as the head is away. The task's end is what ends them."""

    def __init__(self, head: Address, slot: int, node: str) -> None:
        self._head = Connection(head, _ANSWER_WITHIN_S)
        self._node = node
        self._path = f"/v1/slots/{slot}/nodes/{node}/streams/{secrets.token_hex(8)}"

    def run(self, command: str, input_fd: int) -> Iterator[Reply]:
        """In our directory and with our variables. The last piece has the exit code."""
        opening = Open(command, os.getcwd(), _text_variables())
        pauses = _pauses()
        while not (reply := self._call(opening)).known:  # The node has yet to hear of the task.
            time.sleep(next(pauses))
        threading.Thread(target=self._feed, args=[input_fd], daemon=True).start()
        piece = 0
        while reply.exit_code is None:
            yield reply
            reply, piece = self._call(Read(piece)), piece + 1
            if not reply.known:
                raise Unavailable("stream-gone", f"{self._node} has lost the command.")
        yield reply

    def _feed(self, input_fd: int) -> None:
        offset, data, reply = 0, b"", Reply()
        with suppress(PackhorseError):  # The reading thread meets it too, and reports it.
            while reply.known:
                data = data or os.read(input_fd, PIECE_BYTES)
                reply = self._call(Write(offset, data))
                offset, data = reply.input_bytes, data[reply.input_bytes - offset :]

    def _call(self, call: Call) -> Reply:
        pauses = _pauses()
        while True:
            try:
                return self._head.call("POST", self._path, Reply, call)
            except Unavailable:
                time.sleep(next(pauses))


def _pauses() -> Iterator[float]:
    pause_s = _SOONEST_RETRY_S
    while True:
        yield pause_s
        pause_s = min(pause_s * 2, _LATEST_RETRY_S)


def _text_variables() -> dict[str, str]:
    """JSON carries no other bytes than UTF-8."""
    every = os.environb.items()
    return {name.decode(errors="replace"): value.decode(errors="replace") for name, value in every}
