"""Puts the head's parts together."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from packhorse import __version__
from packhorse.head.feed import Feed
from packhorse.head.links import Links
from packhorse.head.loop import Loop
from packhorse.head.operations import Operations
from packhorse.head.orders import Orders
from packhorse.head.queries import Queries
from packhorse.model.errors import Forbidden, Unavailable
from packhorse.model.views import HeadInfo
from packhorse.protocol.account import own_account
from packhorse.protocol.home import Home, machine_name
from packhorse.store.database import open_database


class Head:
    def __init__(self, home: Home) -> None:
        name = machine_name()
        about = HeadInfo(name, os.getpid(), f"unix:{home.socket}", __version__)
        self.default_env = {"CCP_CLUSTER_NAME": name}
        names = dict.fromkeys(("CCP_SCHEDULER", "CCP_CONNECTIONSTRING"), name)
        cluster_env = {**self.default_env, **names, "PACKHORSE_HOME": str(home.root)}

        self._uid, self._user = os.getuid(), own_account()["USER"]
        self._loop = Loop(open_database(home.store))
        self.links = Links(self._loop, Orders(cluster_env, str(home.commands)))
        self.feed = Feed(self._loop, self.links)
        self._loop.listeners += (self.links, self.feed)
        self.queries = Queries(self._loop, self.links, self.feed, about)
        self.operations = Operations(self._loop, self.queries)

    def authenticate(self, uid: int) -> str:
        """The name of the user that the kernel says is calling, if this cluster serves them."""
        if uid != self._uid:
            raise Forbidden(
                "not-your-cluster",
                f"This cluster serves only {self._user}, who started it.",
                "Start your own with `hpc up`.",
            )
        return self._user

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = (self._loop.run(), self.links.watch(), self.operations.purge_forever())
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(chore) for chore in chores]
                yield
                with suppress(Unavailable):
                    await self._loop.committed()
                for task in tasks:
                    task.cancel()
        finally:
            self._loop.close()
