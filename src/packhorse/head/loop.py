"""The head's loop: gather events, decide, commit once, then reply and send.

Callers change `state` directly, on the event loop, and then await `committed()` before they tell
anyone. All that changes while one transaction is being written goes into the next.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol, TypeVar

from sqlalchemy import Engine

from packhorse.model.errors import PackhorseError, Unavailable
from packhorse.model.records import Changes
from packhorse.scheduler.restore import restore
from packhorse.scheduler.state import Action, State
from packhorse.scheduler.step import schedule
from packhorse.store.reader import Reader, reading
from packhorse.store.writer import Batch, Writer

log = logging.getLogger(__name__)
A = TypeVar("A")
T = TypeVar("T")

_SMALL_COMMIT_ROWS = 32
_QUICK_COMMIT_S = 0.002
_SMOOTHING = 0.1  # The weight of the newest commit in their mean time.
# A client that submits in a loop is back this soon after its answer.
_NEXT_REQUEST_WITHIN_S = 0.004
_RETRY_AFTER_S = 1.0
_LONGEST_SLEEP_S = 60.0  # Alarms follow the wall clock, which may jump.


class Listener(Protocol):
    def prepare(self, changes: Changes, actions: dict[str, list[Action]]) -> Callable[[], None]:
        """Look at the state as it is being committed. The result is called once it is on disk."""

    def reset(self) -> None:
        """The state was thrown away and is being read from the store again."""


class Loop:
    def __init__(self, engine: Engine) -> None:
        self.listeners: list[Listener] = []
        self._engine = engine
        self._writer = Writer(engine)
        self._writing = ThreadPoolExecutor(1, "store-writer")
        self._reading = ThreadPoolExecutor(4, "store-reader")
        self._last_writing: Future[Any] = self._writing.submit(self._query, Reader.snapshot)
        self._state: State | None = restore(self._last_writing.result())
        self._commit_s = 0.0
        self._wake = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []  # For the next commit.
        self._in_flight: list[asyncio.Future[None]] | None = None  # For the one being written.
        self._alarm: asyncio.TimerHandle | None = None
        self._fault: Exception | None = None
        self._request_expected_by = 0.0
        self._lingering: asyncio.TimerHandle | None = None

    @property
    def state(self) -> State:
        """For reading. Never keep it across an await."""
        if self._state is None:
            raise _cannot_store(self._fault)
        self._state.now = time.time()
        return self._state

    @contextmanager
    def changing(self, *, can_wait: bool = False) -> Iterator[State]:
        """A change that `can_wait` may share a commit with the request that is expected next."""
        state = self.state
        try:
            yield state
        except PackhorseError:
            raise  # The scheduler refuses before it changes anything.
        except Exception as fault:
            self._state, self._fault = None, fault
            raise
        finally:
            expected_in_s = self._request_expected_by - time.monotonic()
            if not can_wait or expected_in_s <= 0:
                self._wake.set()
            elif not self._lingering:
                loop = asyncio.get_running_loop()
                self._lingering = loop.call_later(expected_in_s, self._wake.set)

    def hurry(self) -> None:
        """A client is waiting for a job, and so not about to submit the next."""
        self._request_expected_by = 0.0
        if self._lingering:
            self._wake.set()

    async def committed(self) -> None:
        """Returns when all that has changed so far is on disk."""
        self.hurry()
        waiting = self._waiting if self._wake.is_set() else self._in_flight
        if waiting is not None:
            waiting.append(asyncio.get_running_loop().create_future())
            await waiting[-1]

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Query the store as of its last commit, beside the writer."""
        return await asyncio.get_running_loop().run_in_executor(self._reading, self._query, query)

    async def read_in_turn(self, query: Callable[[Reader], T]) -> T:
        """Query the store after the commit in flight. It then has each job that memory lacks."""
        return await self._on_writer(self._query, query)

    def _query(self, query: Callable[[Reader], T]) -> T:
        with reading(self._engine) as reader:
            return query(reader)

    async def delete_jobs(self, job_ids: list[int]) -> None:
        await self._on_writer(self._writer.commit, self._writer.deletion(job_ids))

    async def delete_notes(self, before: float) -> None:
        await self._on_writer(self._writer.commit, self._writer.deletion_of_notes(before))

    async def _on_writer(self, work: Callable[[A], T], argument: A) -> T:
        self._last_writing = future = self._writing.submit(work, argument)
        return await asyncio.wrap_future(future)

    async def _commit(self, batch: Batch, *, small: bool) -> None:
        """Handing over to the thread costs as much as a small commit on a quick disk does."""
        if small and self._commit_s < _QUICK_COMMIT_S and self._last_writing.done():
            self._timed_commit(batch)
        else:
            await self._on_writer(self._timed_commit, batch)

    def _timed_commit(self, batch: Batch) -> None:
        start = time.monotonic()
        self._writer.commit(batch)
        self._commit_s += _SMOOTHING * (time.monotonic() - start - self._commit_s)

    async def run(self) -> NoReturn:
        self._wake.set()
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._lingering:
                self._lingering.cancel()
                self._lingering = None
            self._in_flight, self._waiting = self._waiting, []
            try:
                await self._turn()
            except Exception as fault:
                await self._start_over(self._fault or fault)
            else:
                self._answer(None)

    async def _turn(self) -> None:
        state = self.state
        schedule(state)
        changes, actions = state.drain()
        batch = self._writer.prepare(changes)
        follow_ups = [listener.prepare(changes, actions) for listener in self.listeners]
        self._set_alarm(state)
        if batch:
            rows = sum(len(rows) for _, rows in batch)
            await self._commit(batch, small=rows <= _SMALL_COMMIT_ROWS and not changes.chunks)
        for follow_up in follow_ups:
            follow_up()

    def _set_alarm(self, state: State) -> None:
        if self._alarm:
            self._alarm.cancel()
        if alarm := state.alarms.after():
            delay_s = min(max(alarm[0] - state.now, 0.001), _LONGEST_SLEEP_S)
            self._alarm = asyncio.get_running_loop().call_later(delay_s, self._wake.set)

    def _answer(self, fault: Exception | None) -> None:
        waiting, self._in_flight = self._in_flight or [], None
        if waiting:
            self._request_expected_by = time.monotonic() + _NEXT_REQUEST_WITHIN_S
        for future in waiting:
            if future.done():
                continue
            if fault:
                future.set_exception(_cannot_store(fault))
            else:
                future.set_result(None)

    async def _start_over(self, fault: Exception) -> None:
        """Memory is ahead of the disk, so do as after a crash: reload, and let agents resend."""
        log.error("Could not commit; reloading from the store.", exc_info=fault)
        self._state, self._fault = None, fault
        for listener in self.listeners:
            listener.reset()
        while self._state is None:
            self._in_flight, self._waiting = [*(self._in_flight or ()), *self._waiting], []
            self._answer(fault)
            await asyncio.sleep(_RETRY_AFTER_S)
            try:
                self._state = restore(await self.read_in_turn(Reader.snapshot))
            except Exception:
                log.exception("Could not read the store.")
        self._fault = None
        self._wake.set()

    def close(self) -> None:
        self._reading.shutdown(cancel_futures=True)
        self._writing.shutdown()
        self._writer.close()
        self._engine.dispose()


def _cannot_store(fault: Exception | None) -> Unavailable:
    return Unavailable(
        "store-unavailable",
        f"The head cannot record changes at the moment ({fault}).",
        "Running tasks go on. Check its disk and its log, then try again.",
    )
