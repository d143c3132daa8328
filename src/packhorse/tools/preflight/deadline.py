"""One short limit on a whole exchange, whatever the timeouts of the product's own code."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from packhorse.model.errors import Unavailable

ANSWER_WITHIN_S = 5


class _Late(BaseException):
    """No driver takes it for an error of its own, to retry on."""


def _interrupt(*_: object) -> None:
    raise _Late


@contextmanager
def deadline(whom: object) -> Iterator[None]:
    """For the main thread. A signal unwinds the exchange, so it leaves no session or process."""
    before = signal.signal(signal.SIGALRM, _interrupt)
    signal.alarm(ANSWER_WITHIN_S)
    try:
        yield
    except _Late:
        raise Unavailable("no-answer", f"No answer from {whom} in {ANSWER_WITHIN_S} s.") from None
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
