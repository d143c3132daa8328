"""Errors that a user can act on. Each has a stable code, a cause and a next step."""

import difflib
from collections.abc import Iterable

import msgspec


class PackhorseError(Exception):
    """Base of every error that Packhorse raises on purpose.

    Scripts match on `code`; the wording of `cause` and `fix` may improve.
    """

    def __init__(self, code: str, cause: str, fix: str = "") -> None:
        super().__init__(code, cause, fix)
        self.code = code
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".rstrip()


class InvalidInput(PackhorseError):
    """The request is malformed, or asks for what the cluster can never do."""


class Forbidden(PackhorseError):
    """The caller may not do this."""


class NotSignedIn(Forbidden):
    """The request came with no token, or with one that the head does not take."""


class Throttled(NotSignedIn):
    """The same, from a source that has had too many such requests of late."""


class NotFound(PackhorseError):
    """No such job, task, node, group, user or token."""


class WrongState(PackhorseError):
    """The request makes no sense in the state that the job, task or cluster is in."""


class Unavailable(PackhorseError):
    """The head cannot be reached or cannot serve now."""


HTTP_STATUS: dict[type[PackhorseError], int] = {
    InvalidInput: 400,
    NotSignedIn: 401,
    Forbidden: 403,
    NotFound: 404,
    WrongState: 409,
    Throttled: 429,
    Unavailable: 503,
}


def from_http(status: int, body: bytes) -> PackhorseError:
    """The error that the head's answer stands for."""
    kinds = {number: kind for kind, number in HTTP_STATUS.items()}
    kinds |= dict.fromkeys((413, 431), InvalidInput) | {408: Unavailable}
    try:
        problem = msgspec.json.decode(body, type=dict[str, str])
        return kinds.get(status, PackhorseError)(problem["code"], problem["cause"], problem["fix"])
    except (msgspec.DecodeError, KeyError):
        return PackhorseError("bad-answer", f"The head answered {status}: {body[:200]!r}.")


def not_built(option: str, feature: str) -> InvalidInput:
    return InvalidInput(
        "not-supported",
        f"{option} needs {feature}, which this version of Packhorse does not have.",
        "Leave it out.",
    )


def no_such_job(job_id: int) -> NotFound:
    return NotFound(
        "no-such-job",
        f"There is no job {job_id}.",
        "`hpc job list --all` shows every job; ended ones are purged after TTLCompletedJobs days.",
    )


def no_such_task(task: object, job_id: int) -> NotFound:
    return NotFound(
        "no-such-task", f"There is no task {task}.", f"`hpc job listtasks {job_id}` lists them."
    )


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is most likely a slip for."""
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold()[:100], by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    match = closest(word, known)
    return f"Did you mean {match}?" if match else otherwise
