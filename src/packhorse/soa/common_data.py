"""Data that many calls use, as a service sees it."""

from collections.abc import Callable
from typing import Any

from packhorse.model.errors import WrongState

source: Callable[[str], Any] | None = None  # A host sets it.


def common(name: str) -> Any:
    """In a call: what a client has put under that name. Calls share it, so do not change it."""
    if not source:
        cause = "Common data is read by a service, on a session's host."
        raise WrongState("not-a-host", cause)
    return source(name)


class Common:
    """Stands for common data among a call's arguments. The function gets the data itself."""

    __slots__ = ("name",)  # As a dataclass, it would pass for plain data.

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return common, (self.name,)
