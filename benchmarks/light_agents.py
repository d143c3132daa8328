"""Many agents in one process. Each joins and keeps the real link, and can run nothing.
They all report the samples of one real sampler.

Usage: python light_agents.py HOME FIRST COUNT
"""

import asyncio
import random
import resource
import sys
from collections.abc import Awaitable, Callable
from types import SimpleNamespace

import uvloop

from packhorse import Cluster
from packhorse.agent.dial import Dialer
from packhorse.agent.link import Link
from packhorse.agent.obstacle import Obstacle
from packhorse.agent.sampling.sampler import Sampler
from packhorse.client.connection import Connection
from packhorse.model.machine import Machine
from packhorse.model.requests import JoinRequest
from packhorse.protocol import messages
from packhorse.protocol.address import Address
from packhorse.protocol.options import Membership
from packhorse.protocol.samples import Samples, Watch


class NoWork:
    def __init__(self) -> None:
        self.obstacle = Obstacle(None)
        self.stages = SimpleNamespace(held=dict)
        self.spool = SimpleNamespace(epoch="light", leases=set, news=asyncio.Event())

    async def keep_only(self, offsets: dict[int, int]) -> None:
        pass


class SharedSampler:
    def __init__(self) -> None:
        pool = SimpleNamespace(load=lambda: (0, 0))
        self._real = Sampler(pool, "light", has_gpus=False, runs_commands=False)
        self._watch: Watch | None = None
        self._sampling: asyncio.Task[None] | None = None
        self._latest: Samples | None = None

    def stop(self) -> None:
        pass

    async def _keep(self, samples: Samples) -> None:
        self._latest = samples

    async def follow(self, watch: Watch, send: Callable[[Samples], Awaitable[None]]) -> None:
        if watch != self._watch:
            if self._sampling:
                self._sampling.cancel()
            self._watch = watch
            self._sampling = asyncio.create_task(self._real.follow(watch, self._keep))
        await asyncio.sleep(random.uniform(0, watch.interval_s))
        while watch.counters:
            if self._latest:
                await send(self._latest)
            await asyncio.sleep(watch.interval_s)


async def serve(home: str, first: int, count: int) -> None:
    permit = Cluster(home=home).manage.create_join_token()
    version = {messages.VERSION_HEADER: str(messages.VERSION)}
    door = Connection(Address(permit.url, permit.token), pinned=permit.fingerprint, headers=version)
    links, sampler = [], SharedSampler()
    for number in range(first, first + count):
        request = JoinRequest(f"light{number}", "", [], "", as_root=True)
        joined = door.call("POST", messages.JOIN_PATH, Membership, request)
        dialer = Dialer(Address(permit.url, joined.head.token, joined.head.authority))
        machine = Machine(joined.node, [32, 32], 2**19)
        links.append(Link(dialer, joined.node, machine, NoWork(), sampler))
    await asyncio.gather(*(link.serve() for link in links))


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(serve(sys.argv[1], *map(int, sys.argv[2:])))
