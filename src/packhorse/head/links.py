"""The head's side of the agent links, and the watch for nodes that fall silent."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from packhorse.head.loop import Loop
from packhorse.head.orders import Orders
from packhorse.model.errors import InvalidInput, Unavailable
from packhorse.model.records import Changes, NodeRecord
from packhorse.model.states import COMPUTE_NODES, HEAD_NODES
from packhorse.protocol import messages
from packhorse.scheduler import events
from packhorse.scheduler.state import Action

log = logging.getLogger(__name__)

Receive = Callable[[], Awaitable[bytes]]
Send = Callable[[bytes], Awaitable[None]]

# Past this much that is not on disk yet, a link is not read until it is. That keeps memory flat.
_UNCOMMITTED_BYTES = 2**19
_ORDERS_PER_MESSAGE = 32  # Even the largest orders then fit in a message.
_TICK_S = 0.5


class _Link:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.outbox: asyncio.Queue[list[messages.Order] | None] = asyncio.Queue()  # None hangs up.
        # Confirmations are in no hurry: they go with the next orders, or at the next tick.
        self.unsent: list[messages.Order] = []

    def post(self, orders: list[messages.Order]) -> None:
        self.unsent += orders
        if not all(isinstance(order, messages.Confirm) for order in orders):
            self.flush()

    def flush(self) -> None:
        for start in range(0, len(self.unsent), _ORDERS_PER_MESSAGE):
            self.outbox.put_nowait(self.unsent[start : start + _ORDERS_PER_MESSAGE])
        self.unsent = []


class Links:
    def __init__(self, loop: Loop, orders: Orders) -> None:
        self._loop = loop
        self._orders = orders
        self._links: dict[str, _Link] = {}
        self._silent_ticks: Counter[str] = Counter()
        self._lost: set[str] = set()

    def pid(self, name: str) -> int | None:
        link = self._links.get(name)
        return link.pid if link else None

    async def serve(self, receive: Receive, send: Send) -> None:
        """Converse with one agent. `receive` and `send` raise ConnectionError when it has gone."""
        hello = messages.decode_hello(await receive())
        if hello.version != messages.VERSION:
            cause = f"The agent speaks protocol {hello.version}, the head {messages.VERSION}."
            raise InvalidInput("wrong-version", cause, "Restart both.")
        name, link = hello.node.lower(), _Link(hello.pid)
        groups = [HEAD_NODES, COMPUTE_NODES] if hello.is_head else [COMPUTE_NODES]
        record = NodeRecord(name, hello.sockets, hello.memory_mb, groups, hello.epoch)
        with self._loop.changing() as state:
            self._hang_up(name)
            events.node_connected(state, record, hello.leases)
        self._links[name], self._silent_ticks[name] = link, 0
        self._lost.discard(name)
        log.info("Node %s connected.", name)

        listening = asyncio.create_task(self._listen(name, link, receive))
        try:
            while orders := await link.outbox.get():
                await send(messages.encode(orders))
        finally:
            listening.cancel()
            if self._links.get(name) is link:
                del self._links[name]
                log.info("Node %s disconnected.", name)
                with suppress(Unavailable), self._loop.changing() as state:
                    events.node_disconnected(state, name)

    async def _listen(self, name: str, link: _Link, receive: Receive) -> None:
        uncommitted_bytes = 0
        try:
            while (message := await receive()) and self._links.get(name) is link:
                self._silent_ticks[name] = 0
                news = messages.decode_news(message)
                if isinstance(news, messages.Leaving):
                    with self._loop.changing() as state:
                        events.node_disconnected(state, name)
                elif news:
                    with self._loop.changing(can_wait=True) as state:
                        for report in news:
                            events.reported(state, name, report)
                uncommitted_bytes += len(message)
                if uncommitted_bytes > _UNCOMMITTED_BYTES:
                    await self._loop.committed()
                    uncommitted_bytes = 0
        except (ConnectionError, Unavailable):
            pass
        except Exception:
            log.exception("Could not apply a message from node %s.", name)
        finally:
            link.outbox.put_nowait(None)

    def _hang_up(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.outbox.put_nowait(None)

    def prepare(self, changes: Changes, actions: dict[str, list[Action]]) -> Callable[[], None]:
        state = self._loop.state
        mail = [
            (self._links[name], list(self._orders.of(state, todo)))
            for name, todo in actions.items()
        ]
        if changes.settings:
            pace = messages.Pace(state.settings.heartbeat_s)
            mail += [(link, [pace]) for link in self._links.values()]
            for name in self._links:
                self._silent_ticks[name] = 0  # It could not know of a shorter interval.

        def post() -> None:
            for link, orders in mail:
                link.post(orders)

        return post

    def reset(self) -> None:
        for name in list(self._links):
            self._hang_up(name)
        self._silent_ticks.clear()
        self._lost.clear()

    async def watch(self) -> NoReturn:
        """Silence is counted in ticks, so a head that was itself stalled blames no node for it."""
        while True:
            await asyncio.sleep(_TICK_S)
            try:
                self._tick()
            except Unavailable:
                pass
            except Exception:
                log.exception("Could not take work back from a lost node.")

    def _tick(self) -> None:
        for link in self._links.values():
            link.flush()
        timeout_s = self._loop.state.settings.node_timeout_s
        for name in self._loop.state.nodes.keys() - self._lost:
            if self._silent_ticks[name] * _TICK_S >= timeout_s:
                log.warning("Node %s was silent for %g s and is lost.", name, timeout_s)
                self._lost.add(name)
                self._hang_up(name)
                with self._loop.changing() as state:
                    events.node_lost(state, name)
            self._silent_ticks[name] += 1
