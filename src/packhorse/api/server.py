"""Serves the native REST API on the head's Unix socket."""

import asyncio
import gc
import socket
import struct

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from packhorse import __version__
from packhorse.api import cluster, jobs, tasks
from packhorse.api.express import Express
from packhorse.api.support import Gate, Problem, on_error, refuse_unknown_parameters
from packhorse.head.head import Head
from packhorse.model.errors import PackhorseError
from packhorse.protocol import messages
from packhorse.protocol.home import Home


def build_app(head: Head) -> FastAPI:
    app = FastAPI(
        title="Packhorse",
        version=__version__,
        docs_url=None,  # Those pages load scripts from the internet.
        redoc_url=None,
        separate_input_output_schemas=False,
        dependencies=[Depends(refuse_unknown_parameters)],
        responses={"default": {"model": Problem, "description": "The request was refused."}},
        generate_unique_id_function=lambda route: route.name,
    )
    for routes in (jobs, tasks, cluster):
        routes.add_routes(app, head)
    for kind in (PackhorseError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, on_error)
    return app


class _PeerAwareProtocol(HttpToolsProtocol):
    """Asks the kernel who is at the other end, and puts that in each request's state."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        layout = struct.Struct("iII")
        line = transport.get_extra_info("socket")
        _, uid, _ = layout.unpack(
            line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
        )
        self.app_state = {**self.app_state, "peer_uid": uid}


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, head: Head) -> None:
        super().__init__(config)
        self._head = head

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._head.feed.reset()  # Or those who wait and follow would hold up the exit.
        await super().shutdown(sockets)


async def serve(home: Home, listener: socket.socket) -> None:
    head = Head(home)
    config = uvicorn.Config(
        Gate(Express(build_app(head), head), head),
        http=_PeerAwareProtocol,
        ws="websockets-sansio",
        ws_max_size=messages.MAX_MESSAGE_BYTES,
        ws_ping_interval=None,  # Heartbeats, under the cluster's own timeout, do this job.
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        # The default would close a connection just as a slow client's next request is sent.
        timeout_keep_alive=86_400,
        timeout_graceful_shutdown=2,
    )
    gc.freeze()  # The libraries' objects stay for good, and would only make collections long.
    async with head.running():
        await _Server(config, head).serve([listener])
