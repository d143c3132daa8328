"""Data that many calls use, as a service sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from packhorse.model.errors import WrongState

source: Callable[[str], Any] | None = None  # A host sets it.


def common(name: str) -> Any:
    """In a call: what a client has put under that name. Calls share it, so do not change it."""
    if not source:
        cause = "Common data is read by a service, on a session's host."
        raise WrongState("not-a-host", cause)
    return source(name)


@dataclass(frozen=True, slots=True)
class Common:
    """Stands for common data among a call's arguments. The function gets the data itself."""

    name: str

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return common, (self.name,)
