"""Passes a task's calls on to the streams that it has on its other nodes."""

from packhorse.head.access import Caller
from packhorse.head.links import Links
from packhorse.head.loop import Loop
from packhorse.model.allocations import host_of
from packhorse.model.errors import Forbidden, WrongState
from packhorse.protocol.streams import Call, Reply
from packhorse.scheduler import leases


class Streams:
    def __init__(self, loop: Loop, links: Links) -> None:
        self._loop = loop
        self._links = links

    async def call(self, caller: Caller, slot: int, node: str, stream: str, call: Call) -> Reply:
        state = self._loop.state
        lead = state.leases.get(slot)
        if lead is None or lead.is_companion or lead.held_result:
            raise WrongState("task-ended", "The task has ended.")
        caller.require_owner(state.jobs[lead.job_id].record)
        for companion in leases.companions(state, lead):
            if state.nodes[companion.node].key == node.lower():
                return await self._links.ask(companion.node, companion.id, stream, call)
        own = ", ".join(map(host_of, lead.placement))
        cause = f"{node} is not running a part of this task."
        raise Forbidden("outside-allocation", cause, f"Its nodes are {own}.")
