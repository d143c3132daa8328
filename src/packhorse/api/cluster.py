"""Routes for the cluster as a whole: status, settings, events, and the agents' link."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse

from packhorse.api.support import answer, encode
from packhorse.head.head import Head
from packhorse.model import limits
from packhorse.model.errors import PackhorseError
from packhorse.model.views import Caller, ClusterInfo, Event, NodeInfo
from packhorse.protocol import messages


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"


def add_routes(app: FastAPI, head: Head) -> None:
    operations, queries = head.operations, head.queries

    @app.get("/v1/cluster", response_model=ClusterInfo)
    async def get_cluster() -> Response:
        return answer(await queries.cluster())

    @app.get("/v1/whoami", response_model=Caller)
    async def get_caller(request: Request) -> Response:
        return answer(Caller(request.user))

    @app.get("/v1/nodes", response_model=list[NodeInfo])
    async def list_nodes() -> Response:
        return answer(await queries.nodes())

    @app.delete("/v1/nodes/{name}", status_code=204)
    async def remove_node(name: str) -> None:
        """Forget a node whose agent is not connected. Its tasks run elsewhere."""
        await operations.remove_node(name)

    @app.get("/v1/cluster/parameters", response_model=dict[str, str])
    async def get_parameters() -> Response:
        return answer((await queries.settings()).parameters())

    @app.patch("/v1/cluster/parameters", status_code=204)
    async def set_parameters(parameters: dict[str, str]) -> None:
        """Set all of them or none. Names ignore case."""
        await operations.configure(lambda settings: settings.with_parameters(parameters))

    @app.get("/v1/cluster/variables", response_model=dict[str, str])
    async def get_variables() -> Response:
        return answer(head.default_env | (await queries.settings()).env)

    @app.patch("/v1/cluster/variables", status_code=204)
    async def set_variables(variables: dict[str, str]) -> None:
        """Variables for every task. An empty value unsets one."""
        await operations.configure(lambda settings: settings.with_variables(variables))

    @app.get(
        "/v1/events",
        response_class=_EventStream,
        status_code=200,
        responses={200: {"model": Event}},
    )
    async def stream_events(
        job: Annotated[int | None, Query(ge=1, le=limits.INTEGER)] = None, tasks: bool = False
    ) -> Response:
        """Server-sent events, each an Event in JSON.

        With `job`: that job as it stands, then its changes until it ends. Without: changes to
        every job and node from now on. `tasks` adds each sub-task's changes.
        """
        batches = queries.events(job, tasks)
        first = await anext(batches)  # Subscribes, or refuses, before the headers go out.

        async def lines() -> AsyncIterator[bytes]:
            yield b": subscribed\n\n" + _as_lines(first)
            async for events in batches:
                yield _as_lines(events)

        return _EventStream(lines())

    @app.websocket(messages.PATH)
    async def agent_link(socket: WebSocket) -> None:
        async def receive() -> bytes:
            try:
                return await socket.receive_bytes()
            except WebSocketDisconnect:
                raise ConnectionError from None

        with suppress(ConnectionError, WebSocketDisconnect):
            await socket.accept()
            try:
                await head.links.serve(receive, socket.send_bytes)
            except PackhorseError as refusal:
                await socket.close(reason=refusal.cause[:100])


def _as_lines(events: list[Event]) -> bytes:
    return b"".join(b"data: %b\n\n" % encode(event) for event in events)
