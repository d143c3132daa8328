"""Users, their roles and their tokens."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from packhorse.model.errors import Forbidden

TOKEN_LIFETIME_S, JOIN_TOKEN_LIFETIME_S = 90 * 86_400, 86_400


def account_of(user: str) -> str:
    """Without the domain of DOMAIN\\name or name@domain."""
    return user.rpartition("\\")[2].partition("@")[0]


def is_named(account: str, name: str) -> bool:
    """As Windows sees it: in any case, with or without a domain."""
    return account.casefold() in (name.casefold(), account_of(name).casefold())


def require_runs_as(job_id: int, owner: str, name: str) -> None:
    if not is_named(owner, name):
        cause = f"Job {job_id} runs as its owner, {owner}, and not as {name[:100]}."
        fix = "Leave the user out. An administrator can name one when making a job."
        raise Forbidden("other-user", cause, fix)


class UserRole(StrEnum):
    USER = "user"
    ADMINISTRATOR = "administrator"


class TokenKind(StrEnum):
    USER = "user"  # Acts as its user.
    JOIN = "join"  # Lets machines join.
    NODE = "node"  # Lets an agent be one node.


@dataclass(slots=True)
class UserInfo:
    user: str
    role: UserRole


@dataclass(slots=True)
class TokenInfo:
    id: str
    kind: TokenKind
    user: str  # Whom it acts as, or who made a join token.
    name: str
    create_time: datetime
    expiry_time: datetime | None


@dataclass(slots=True)
class NewToken:
    """The head keeps only a hash, so this is the one time that `token` can be seen."""

    token: str
    info: TokenInfo
    url: str  # Where the head listens on the network; empty if it does not.
    fingerprint: str  # Of its certificate.
