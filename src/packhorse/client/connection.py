"""HTTP to the head over its Unix socket. Each thread keeps one connection open."""

import functools
import http.client
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import msgspec

from packhorse.model.errors import (
    HTTP_STATUS,
    Forbidden,
    InvalidInput,
    PackhorseError,
    Unavailable,
)
from packhorse.protocol.home import socket_address

T = TypeVar("T")

# How long a call that waits or follows rides out a head that has gone away.
PATIENCE_S = 120.0
_LATE_ANSWER_S = 5.0
_FOR_EVER_S = 1e6
_ERRORS = {status: kind for kind, status in HTTP_STATUS.items()} | {413: InvalidInput}


class NotRunning(Unavailable):
    """Nothing listens, so the request was not sent."""


class _Http(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path
        self._pid = os.getpid()
        self._unsent = b""

    def connect(self) -> None:
        self.sock, self._pid = socket.socket(socket.AF_UNIX), os.getpid()
        try:
            with socket_address(self._path) as address:
                self.sock.connect(address)
        except PermissionError:
            cause = f"The cluster at {self._path.parent} belongs to another user."
            raise Forbidden("not-your-cluster", cause, "Start your own with `hpc up`.") from None
        except OSError:
            cause = f"No cluster is running at {self._path.parent}."
            raise NotRunning("not-running", cause, "`hpc up` starts it.") from None
        self._hang_up = select.poll()
        self._hang_up.register(self.sock, select.POLLIN)

    def send(self, data: Any) -> None:
        self._unsent += data  # Headers and body go out together, to wake the head once.

    def getresponse(self) -> http.client.HTTPResponse:
        request, self._unsent = self._unsent, b""
        # A head that refuses a request by its headers may hang up before the body is out.
        with suppress(BrokenPipeError):
            super().send(request)
        return super().getresponse()

    def drop_if_stale(self) -> None:
        """The head may have restarted, or this process forked, since the last request."""
        if self.sock and (self._pid != os.getpid() or self._hang_up.poll(0)):
            self.close()

    def __del__(self) -> None:
        self.close()


@functools.cache
def decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(kind).decode


class Connection:
    def __init__(self, path: Path, timeout_s: float | None = None) -> None:
        self._path = path
        self._timeout_s = timeout_s
        self._threads = threading.local()
        self._was_reached = False

    def get(self, path: str, kind: type[T], **query: object) -> T:
        return self.call("GET", path, kind, None, **query)

    def call(self, method: str, path: str, kind: type[T], body: object, **query: object) -> T:
        answer: T = decoder(cast(Hashable, kind))(self.send(method, path, body, **query))
        return answer

    def send(self, method: str, path: str, body: object = None, /, **query: object) -> bytes:
        if not hasattr(self._threads, "http"):
            self._threads.http = _Http(self._path)
        self._threads.http.drop_if_stale()
        with self._exchange(self._threads.http, method, path, body, query) as response:
            return response.read()

    @contextmanager
    def stream(self, path: str, **query: object) -> Iterator[http.client.HTTPResponse]:
        """A long answer gets a connection of its own, so that other calls can be made meanwhile."""
        line = _Http(self._path)
        try:
            with self._exchange(line, "GET", path, None, query) as response:
                yield response
        finally:
            line.close()

    def get_patiently(self, path: str, kind: type[T], until: float, **query: object) -> T:
        """As `get`, but through a restart of the head. `until` is on the monotonic clock."""
        away_since = None
        while True:
            left_s = max(0, until - time.monotonic()) + _LATE_ANSWER_S
            self._threads.timeout_s = left_s if left_s < _FOR_EVER_S else None
            try:
                return self.get(path, kind, **query)
            except Unavailable:
                now = time.monotonic()
                away_since = away_since or now
                if not self._was_reached or now > min(until, away_since + PATIENCE_S):
                    raise
                time.sleep(0.1)
            finally:
                self._threads.timeout_s = None

    @contextmanager
    def _exchange(
        self, line: _Http, method: str, path: str, body: object, query: dict[str, object]
    ) -> Iterator[http.client.HTTPResponse]:
        target, data = _encode(path, body, query)
        try:
            if not line.sock:
                line.connect()
            self._was_reached = True
            timeout_s = getattr(self._threads, "timeout_s", None) or self._timeout_s
            if timeout_s != line.sock.gettimeout():
                line.sock.settimeout(timeout_s)
            line.request(method, target, data, {"Content-Type": "application/json"})
            response = line.getresponse()
            if response.status >= 400:
                raise _error(response.status, response.read())
            yield response
        except (ConnectionError, http.client.HTTPException):
            line.close()
            fix = "`hpc up` restarts it."
            if method != "GET":
                fix += " Check whether the request took effect before you repeat it."
            raise Unavailable("head-gone", "The head went away before it answered.", fix) from None
        except TimeoutError:
            line.close()
            raise Unavailable("head-silent", "The head does not answer.", "See its log.") from None
        except BaseException:
            line.close()
            raise


def _encode(path: str, body: object, query: dict[str, object]) -> tuple[str, bytes | None]:
    given = {name: value for name, value in query.items() if value}
    try:
        target = f"{path}?{urlencode(given, doseq=True)}" if given else path
        return target, None if body is None else msgspec.json.encode(body, enc_hook=_plain)
    except UnicodeEncodeError as error:
        cause = f"{error.object[:80]!a} is not valid UTF-8."
        raise InvalidInput("bad-text", cause, "Convert or rename it.") from None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    cause = f"A {type(value).__name__} cannot be part of a job: {value!r:.80}."
    raise InvalidInput("bad-value", cause, "Use lists, strings and the classes of `packhorse`.")


def _error(status: int, body: bytes) -> PackhorseError:
    try:
        problem = decoder(dict[str, str])(body)
    except msgspec.DecodeError:
        return PackhorseError("bad-answer", f"The head answered {status}: {body[:200]!r}.")
    return _ERRORS.get(status, PackhorseError)(problem["code"], problem["cause"], problem["fix"])
