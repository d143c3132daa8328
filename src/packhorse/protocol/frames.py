"""Messages on a stream of bytes: each is msgpack, after its length."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from msgspec import msgpack

if TYPE_CHECKING:
    from asyncio import StreamReader  # A debugger's relay starts sooner without asyncio.

_HEADER_BYTES = 4

_encode = msgpack.Encoder().encode


def framed(message: object) -> bytes:
    data = _encode(message)
    return len(data).to_bytes(_HEADER_BYTES) + data


async def receive(reader: "StreamReader", most_bytes: int | None = None) -> bytes:
    """It raises EOFError at the end of the stream."""
    size = int.from_bytes(await reader.readexactly(_HEADER_BYTES))
    if most_bytes and size > most_bytes:
        raise ConnectionAbortedError(f"A frame has {size:,} bytes.")
    return await reader.readexactly(size)


def read(file: BinaryIO) -> bytes:
    """It raises ConnectionResetError at the end of the stream."""
    size = int.from_bytes(file.read(_HEADER_BYTES))
    if not size or len(data := file.read(size)) < size:
        raise ConnectionResetError("The other end has gone.")
    return data


def take_whole(unread: bytearray) -> Iterator[bytearray]:
    """Removes those that have arrived in full."""
    while len(unread) >= (end := _HEADER_BYTES + int.from_bytes(unread[:_HEADER_BYTES])):
        data = unread[_HEADER_BYTES:end]
        del unread[:end]
        yield data
