"""The agent's connection to the head. Tasks go on without it; it is redialed for ever."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from packhorse.agent.hardware import Hardware
from packhorse.agent.pool import Pool
from packhorse.agent.spool import Spool
from packhorse.protocol import messages
from packhorse.protocol.home import Home, socket_address
from packhorse.protocol.messages import Assign, Confirm, Order, Pace, Recall, Welcome

log = logging.getLogger(__name__)

_SOONEST_REDIAL_S, _LATEST_REDIAL_S = 0.02, 0.5
_HEALTHY_AFTER_S = 5.0


class Link:
    def __init__(
        self, home: Home, node: str, hardware: Hardware, spool: Spool, pool: Pool, is_head: bool
    ) -> None:
        self._home = home
        self._node = node
        self._hardware = hardware
        self._spool = spool
        self._pool = pool
        self._is_head = is_head
        self._heart: asyncio.Task[None] | None = None
        self._head: ClientConnection | None = None  # Set once it has welcomed us.
        self._leaving = False

    async def leave(self, grace_s: float) -> None:
        """Stop all tasks and, if the head is there, tell it, so that they can go elsewhere."""
        self._leaving = True
        with suppress(WebSocketException, TimeoutError):
            if self._head:
                await asyncio.wait_for(self._head.send(messages.encode(messages.Leaving())), 1)
        await self._pool.close(grace_s)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                while self._head and self._spool.news.is_set():
                    await asyncio.sleep(0.01)

    async def serve(self) -> None:
        loop, delay_s, last_problem = asyncio.get_running_loop(), _SOONEST_REDIAL_S, ""
        while not self._leaving:
            dialed_at = loop.time()
            try:
                await self._converse()
            except* (OSError, WebSocketException) as problems:
                problem = repr(problems.exceptions[0])
            self._head = None
            if loop.time() - dialed_at > _HEALTHY_AFTER_S:
                delay_s, last_problem = _SOONEST_REDIAL_S, ""
            if problem != last_problem:
                log.info("Not connected to the head, and redialing: %s", problem)
            await asyncio.sleep(delay_s)
            delay_s, last_problem = min(delay_s * 1.5, _LATEST_REDIAL_S), problem

    async def _converse(self) -> None:
        with socket.socket(socket.AF_UNIX) as line:
            line.setblocking(False)
            with socket_address(self._home.socket) as address:
                line.connect(address)
            dialing = unix_connect(
                sock=socket.socket(fileno=line.detach()),
                uri=f"ws://localhost{messages.PATH}",
                compression=None,
                max_size=messages.MAX_MESSAGE_BYTES,
                ping_timeout=None,  # A busy head is no reason to hang up.
                close_timeout=1,
            )
        async with dialing as head, asyncio.TaskGroup() as tasks:
            await head.send(messages.encode(self._hello()))
            while True:
                orders = messages.decode_orders(await head.recv(decode=False))
                await self._obey(orders, head, tasks)

    def _hello(self) -> messages.Hello:
        return messages.Hello(
            messages.VERSION,
            self._node,
            os.getpid(),
            self._hardware.sockets,
            self._hardware.memory_mb,
            self._is_head,
            self._spool.epoch,
            self._spool.leases(),
        )

    async def _obey(
        self, orders: Iterable[Order], head: ClientConnection, tasks: asyncio.TaskGroup
    ) -> None:
        for order in orders:
            match order:
                case Assign() if order.lease not in self._spool and not self._leaving:
                    order.pin &= self._hardware.can_pin
                    order.cores = self._hardware.cpus(order.cores)
                    order.env["CCP_COREIDS"] = " ".join(map(str, order.cores))
                    self._pool.start(order)
                case Confirm():
                    self._spool.discard(order.lease)
                case Recall():
                    self._pool.recall(order)
                case Pace():
                    if self._heart:
                        self._heart.cancel()
                    self._heart = tasks.create_task(_beat(head, order.heartbeat_s))
                case Welcome():
                    await self._reconcile(order.offsets)
                    self._head = head
                    tasks.create_task(self._report(head))

    async def _reconcile(self, offsets: dict[int, int]) -> None:
        log.info("Connected to the head.")
        taken_back = self._spool.leases() - offsets.keys()
        await self._pool.kill(taken_back)
        for lease in taken_back:
            self._spool.discard(lease)
        for lease, offset in offsets.items():
            self._spool.rewind(lease, offset)

    async def _report(self, head: ClientConnection) -> None:
        while True:
            await self._spool.news.wait()
            if reports := self._spool.collect():
                await head.send(messages.encode(reports))
                await asyncio.sleep(0)  # A long journal must not starve the loop.


async def _beat(head: ClientConnection, interval_s: float) -> None:
    while True:
        await head.send(messages.encode([]))
        await asyncio.sleep(interval_s / 2)
