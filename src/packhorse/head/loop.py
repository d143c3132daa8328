"""The head's loop: gather events, decide, commit once, then reply and send.

Callers change `state` directly, on the event loop, and then await `committed()` before they tell
anyone. All that changes while one transaction is being written goes into the next.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NoReturn, Protocol, TypeVar

from sqlalchemy import Engine

from packhorse.model.errors import PackhorseError, Unavailable
from packhorse.model.records import Changes
from packhorse.scheduler.restore import restore
from packhorse.scheduler.state import Action, State
from packhorse.scheduler.step import schedule
from packhorse.store.reader import Reader, reading
from packhorse.store.writer import Batch, Writer

log = logging.getLogger(__name__)
T = TypeVar("T")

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
        self._state: State | None = restore(self._query(Reader.snapshot))
        self._wake = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []  # For the next commit.
        self._in_flight: list[asyncio.Future[None]] | None = None  # For the one being written.
        self._alarm: asyncio.TimerHandle | None = None
        self._fault: Exception | None = None

    @property
    def state(self) -> State:
        """For reading. Never keep it across an await."""
        if self._state is None:
            raise _cannot_store(self._fault)
        self._state.now = time.time()
        return self._state

    @contextmanager
    def changing(self) -> Iterator[State]:
        state = self.state
        try:
            yield state
        except PackhorseError:
            raise  # The scheduler refuses before it changes anything.
        except Exception as fault:
            self._state, self._fault = None, fault
            raise
        finally:
            self._wake.set()

    async def committed(self) -> None:
        """Returns when all that has changed so far is on disk."""
        waiting = self._waiting if self._wake.is_set() else self._in_flight
        if waiting is not None:
            waiting.append(asyncio.get_running_loop().create_future())
            await waiting[-1]

    async def read(self, query: Callable[[Reader], T]) -> T:
        """Query the store as of its last commit, beside the writer."""
        return await asyncio.get_running_loop().run_in_executor(self._reading, self._query, query)

    async def read_in_turn(self, query: Callable[[Reader], T]) -> T:
        """Query the store after the commit in flight. It then has each job that memory lacks."""
        return await asyncio.get_running_loop().run_in_executor(self._writing, self._query, query)

    def _query(self, query: Callable[[Reader], T]) -> T:
        with reading(self._engine) as reader:
            return query(reader)

    async def delete_jobs(self, job_ids: list[int]) -> None:
        await self._write(self._writer.deletion(job_ids))

    async def _write(self, batch: Batch) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writing, self._writer.commit, batch)

    async def run(self) -> NoReturn:
        self._wake.set()
        while True:
            await self._wake.wait()
            self._wake.clear()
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
            await self._write(batch)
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
