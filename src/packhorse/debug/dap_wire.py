"""The framing of the Debug Adapter Protocol: a Content-Length header, then JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from packhorse.model.errors import InvalidInput

MOST_BYTES = 2**26
_MOST_HEADER_BYTES = 1024
_LENGTH = re.compile(rb"(?im)^content-length: *([0-9]{1,12})\r?$")


def framed(message: dict[str, Any]) -> bytes:
    body = json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


class Unframer:
    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        self._unread += data
        while (gap := self._unread.find(b"\r\n\r\n", 0, _MOST_HEADER_BYTES)) >= 0:
            if not (length := _LENGTH.search(bytes(self._unread[:gap]))):
                raise _not_dap("a header has no Content-Length")
            if int(length[1]) > MOST_BYTES:
                raise _not_dap(f"a message is larger than {MOST_BYTES >> 20} MiB")
            if len(self._unread) < (end := gap + 4 + int(length[1])):
                return
            try:
                message = json.loads(self._unread[gap + 4 : end])
            except (ValueError, RecursionError):
                message = None
            if not isinstance(message, dict):
                raise _not_dap("a message is no JSON object")
            del self._unread[:end]
            yield message
        if len(self._unread) >= _MOST_HEADER_BYTES:
            raise _not_dap("a header has no end")


def _not_dap(why: str) -> InvalidInput:
    cause = f"The input is not the Debug Adapter Protocol: {why}."
    return InvalidInput("bad-dap", cause, "In a terminal, use `hpc debug PROGRAM`.")
