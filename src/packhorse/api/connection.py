"""One connection to the head: who is at its other end, and how long it may stay unused."""

import asyncio
import socket
import struct

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_PEER = struct.Struct("iII")  # pid, uid, gid
_FIRST_REQUEST_WITHIN_S = 30.0


class PeerAwareProtocol(HttpToolsProtocol):
    """Puts in each request's state who the kernel says is calling: None on the network."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        line, uid = transport.get_extra_info("socket"), None
        if line.family == socket.AF_UNIX:
            _, uid, _ = _PEER.unpack(
                line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
            )
        else:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self._deadline = self.loop.call_later(_FIRST_REQUEST_WITHIN_S, self._close_if_unused)
        self.app_state = {**self.app_state, "peer_uid": uid}

    def handle_websocket_upgrade(self) -> None:
        self._drop_deadline()  # This request sets no `cycle`, and another protocol takes over.
        super().handle_websocket_upgrade()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_deadline()  # It would keep the connection's buffers.
        super().connection_lost(exc)

    def _drop_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _close_if_unused(self) -> None:
        """A refused request closes its connection too, so strangers can keep none open."""
        if self.cycle is None:
            self.transport.abort()
