"""Many agents in one process. Each joins and keeps the real link, and can run nothing.

Usage: python light_agents.py HOME COUNT
"""

import asyncio
import resource
import sys
from types import SimpleNamespace

import uvloop

from packhorse import Cluster
from packhorse.agent.dial import Dialer
from packhorse.agent.link import Link
from packhorse.client.connection import Connection
from packhorse.model.machine import Machine
from packhorse.model.requests import JoinRequest
from packhorse.protocol import messages
from packhorse.protocol.address import Address
from packhorse.protocol.options import Membership


class NoWork:
    def __init__(self) -> None:
        self.spool = SimpleNamespace(epoch="light", leases=set, news=asyncio.Event())

    async def keep_only(self, offsets: dict[int, int]) -> None:
        pass


async def serve(home: str, count: int) -> None:
    permit = Cluster(home=home).manage.create_join_token()
    version = {messages.VERSION_HEADER: str(messages.VERSION)}
    door = Connection(Address(permit.url, permit.token), pinned=permit.fingerprint, headers=version)
    links = []
    for number in range(count):
        request = JoinRequest(f"light{number}", "", [], "", as_root=True)
        joined = door.call("POST", messages.JOIN_PATH, Membership, request)
        dialer = Dialer(Address(permit.url, joined.head.token, joined.head.authority))
        links.append(Link(dialer, joined.node, Machine(joined.node, [32, 32], 2**19), NoWork()))
    await asyncio.gather(*(link.serve() for link in links))


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
