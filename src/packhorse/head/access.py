"""Who is calling. On the Unix socket the kernel says so, and on the network a token.

Each kind of credential is taken for one thing only: acting as a user, joining, or being a node.
"""

import asyncio
import hmac
import os
import secrets
import time
from dataclasses import dataclass

from packhorse.head.loop import Loop
from packhorse.model.allocations import Allocation, Stage
from packhorse.model.errors import Forbidden, NotSignedIn
from packhorse.model.records import JobRecord, Session, Token
from packhorse.model.users import TokenKind, UserRole, is_named
from packhorse.model.views import JobInfo
from packhorse.protocol.account import name_of
from packhorse.protocol.address import token_digest
from packhorse.protocol.messages import REVOKED
from packhorse.scheduler import allocations
from packhorse.scheduler.state import State

_PREFIX, _TASK_PREFIX, _SLOT_PREFIX, _GUEST_PREFIX = "ph", "phjob", "phslot", "phslurm"
_NAMES_KEPT_S = 60.0


@dataclass(frozen=True, slots=True)
class Caller:
    user: str
    is_administrator: bool
    is_task: bool = False
    only_slot: int = 0  # Set if it may do nothing but reach the other nodes of one task.

    def require_administrator(self, action: str) -> None:
        if self.is_task:
            cause = f"Only an administrator may {action}, and a task's token is never one."
            raise Forbidden("administrators-only", cause, "Give it a token of `hpc token create`.")
        if not self.is_administrator:
            cause = f"Only an administrator may {action}, and {self.user} is not one."
            raise Forbidden("administrators-only", cause, "Ask one.")

    def may_act_for(self, user: str) -> bool:
        return self.is_administrator or self.user == user

    def require_owner(self, job: JobRecord | JobInfo) -> None:
        if not self.may_act_for(job.owner):
            cause = f"Job {job.id} belongs to {job.owner}."
            raise Forbidden(
                "not-your-job", cause, "Only its owner or an administrator may do this."
            )


@dataclass(frozen=True, slots=True)
class Guest:
    """An agent that Slurm has started."""

    tag: str  # Of its allocation.


class Access:
    def __init__(self, loop: Loop, task_key: bytes, *, serves_everyone: bool) -> None:
        self.serves_everyone = serves_everyone
        self._loop = loop
        self._task_key = task_key
        self._uids = {os.getuid(), 0} if serves_everyone else {os.getuid()}
        self._names = {uid: name_of(uid) for uid in self._uids}
        # These are administrators whatever the list of users says: they could edit the store.
        self.founders = set(self._names.values())
        self.setup_owner = self._names[min(self._uids)]
        self._looked_up: dict[int, tuple[float, str]] = {}

    async def user(self, uid: int | None, token: str) -> Caller:
        """`uid` is None on the network."""
        if token.startswith(f"{_TASK_PREFIX}_"):
            # Root on a node can read it, and must not get the cluster by that.
            return Caller(self._caller(self._job_of(token).owner).user, False, is_task=True)
        if token.startswith(f"{_SLOT_PREFIX}_"):
            return self._holder_of_slot(token)
        if token or uid is None:
            return self._caller(self._token(token, TokenKind.USER).subject)
        if uid in self._uids:
            return Caller(self._names[uid], True)
        return self._caller(await self._name_of(uid))

    def with_password(self, name: str, password: str) -> Caller:
        """For clients that know no tokens: the password is one, and must be that user's."""
        caller = self._caller(self._token(password, TokenKind.USER).subject)
        if not is_named(caller.user, name):
            cause = "The password is the token of another user."
            raise NotSignedIn("bad-token", cause, "Sign in with the name that it was made for.")
        return caller

    def standing_in_for(self, user: str) -> Caller:
        """With that user's rights, for an administrator who has asked to act as them."""
        return self._caller(user)

    def joiner(self, token: str) -> Token:
        permit = self._token(token, TokenKind.JOIN)
        self._caller(permit.subject).require_administrator("let machines join")
        return permit

    def node(self, uid: int | None, token: str) -> Token | Guest | None:
        """None for an agent of the head's own machine."""
        if token.startswith(f"{_GUEST_PREFIX}_"):
            return self._guest(token)
        if token or uid is None:
            return self._token(token, TokenKind.NODE)
        if uid not in self._uids:
            raise Forbidden("not-a-node", "Only the cluster's own agents may be its nodes.")
        return None

    def require_served(self, user: str) -> None:
        if user not in self.founders and not self.serves_everyone:
            raise Forbidden(
                "not-your-cluster",
                f"This cluster serves only {self.setup_owner}, who started it.",
                "A cluster that root starts serves everyone.",
            )

    def is_administrator(self, user: str) -> bool:
        listed = self._loop.state.users.get(user)
        return user in self.founders or bool(listed and listed.role is UserRole.ADMINISTRATOR)

    def _caller(self, user: str) -> Caller:
        if user in self.founders:
            return Caller(user, True)
        self.require_served(user)
        state = self._loop.state
        if not state.users.get(user) and not state.settings.allow_new_users:
            fix = f"An administrator can run `hpc user add {user}`."
            raise Forbidden("not-a-user", f"{user} is not a user of this cluster.", fix)
        return Caller(user, self.is_administrator(user))

    async def _name_of(self, uid: int) -> str:
        """The account database may be across the network."""
        until, name = self._looked_up.get(uid, (0, ""))
        if time.monotonic() > until:
            name = await asyncio.to_thread(name_of, uid)
            self._looked_up[uid] = time.monotonic() + _NAMES_KEPT_S, name
        return name

    def _token(self, text: str, kind: TokenKind) -> Token:
        fix = _FIXES[kind]
        if not text:
            raise NotSignedIn("no-token", "The request has no token.", fix)
        state = self._loop.state
        token = state.tokens.get(text.partition("_")[2].partition("_")[0])
        if not token or not hmac.compare_digest(token.digest, token_digest(text)):
            raise NotSignedIn("bad-token", "The token is wrong, revoked or expired.", fix)
        if token.kind is TokenKind.NODE and token.expiry_time is not None:
            raise NotSignedIn(REVOKED, "The node was removed, or has joined anew.", fix)
        if token.expiry_time is not None and token.expiry_time <= state.now:
            raise NotSignedIn("bad-token", "The token has expired.", fix)
        if token.kind is not kind:
            raise Forbidden(
                "wrong-token", f"This is a {token.kind} token, not a {kind} token.", fix
            )
        return token

    def guest_token(self, tag: str) -> str:
        return f"{_GUEST_PREFIX}_{tag}_{self._sign(f'allocation {tag}')}"

    def _guest(self, token: str) -> Guest:
        guest = Guest(token.split("_")[1])
        if not hmac.compare_digest(self.guest_token(guest.tag).encode(), token.encode()):
            raise NotSignedIn("bad-token", "The token is not one of this cluster's.")
        allocation_of(self._loop.state, guest)
        return guest

    def _sign(self, text: str) -> str:
        return hmac.digest(self._task_key, text.encode(), "sha256").hex()

    def task_token(self, job: JobRecord) -> str:
        """It is worked out, not stored. A job that is queued anew gets another."""
        stay = f"{job.id} {job.create_time} {job.submit_order}"
        return f"{_TASK_PREFIX}_{job.id}_{self._sign(stay)}"

    def stage_root(self, job: JobRecord, allocation: int) -> str:
        """Another user cannot guess it. Each allocation removes its own as it ends."""
        stay = f"stage {job.id} {job.create_time} {job.ended_attempts} {allocation}"
        return os.path.join(
            os.path.normpath(job.spec.stage_dir), f"packhorse-{job.id}-{self._sign(stay)[:12]}"
        )

    def session_secret(self, session: Session, *, as_host: bool) -> str:
        """What lets a client or a host in at one broker, which knows only its hash."""
        return self._sign(f"session {session.create_time} {session.broker_job_id} {as_host}")

    def slot_token(self, slot: int) -> str:
        """For MPI in an Admin job. A lease's id is never used again."""
        return f"{_SLOT_PREFIX}_{slot}_{self._sign(f'slot {slot}')}"

    def _holder_of_slot(self, token: str) -> Caller:
        state = self._loop.state
        lead = state.leases.get(_number_in(token))
        if not lead or not hmac.compare_digest(self.slot_token(lead.id).encode(), token.encode()):
            raise NotSignedIn("bad-token", "The token is not that of a task which is still active.")
        return Caller(state.jobs[lead.job_id].record.owner, False, True, only_slot=lead.id)

    def _job_of(self, token: str) -> JobRecord:
        job = self._loop.state.jobs.get(_number_in(token))
        if not job or not hmac.compare_digest(self.task_token(job.record).encode(), token.encode()):
            raise NotSignedIn("bad-token", "The token is not that of a job which is still active.")
        return job.record


def _number_in(token: str) -> int:
    number = token.split("_")[1]
    return int(number) if number.isdecimal() and len(number) < 20 else 0


def allocation_of(state: State, guest: Guest) -> Allocation:
    allocation = allocations.by_tag(state, guest.tag)
    if not allocation or allocation.stage is Stage.RELEASED:
        raise NotSignedIn(REVOKED, "The allocation was given back.")
    return allocation


_FIXES = {
    TokenKind.USER: "Get one with `hpc token create` on the head's machine, then `hpc login`.",
    TokenKind.JOIN: "Run `hpc node token` on the head's machine for a new line to join with.",
    TokenKind.NODE: "Join again.",
}


def mint(
    state: State, kind: TokenKind, subject: str, lifetime_s: float | None
) -> tuple[Token, str]:
    """The record, which is then part of the state, and the token itself."""
    token_id = secrets.token_hex(6)
    text = f"{_PREFIX}_{token_id}_{secrets.token_hex(24)}"
    expiry_time = None if lifetime_s is None else state.now + lifetime_s
    token = Token(token_id, kind, token_digest(text), subject, state.now, expiry_time)
    state.tokens.put(token_id, token)
    return token, text
