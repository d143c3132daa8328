"""Turns a client's calls into payloads, and sends common data ahead of the calls that use it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from packhorse.model.errors import InvalidInput
from packhorse.soa import codecs, definitions, wire
from packhorse.soa.common_data import Common, common
from packhorse.soa.link import Link

Operation = str | Callable[..., Any]


class Packer:
    def __init__(self, link: Link) -> None:
        self.codec = codecs.codec_for(is_shared=link.ticket.is_shared)
        self._link = link
        self._most_bytes = link.ticket.max_message_bytes
        self._sent: set[str] = set()  # Digests.
        self._definitions: dict[object, Common] = {}

    def call(
        self,
        operation: Operation | Common,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        returns_here: bool,
    ) -> bytes:
        if not (callable(operation) or isinstance(operation, str | Common)):
            cause = f"A call starts with a function or an operation's name, not {operation!r:.80}."
            raise InvalidInput("bad-value", cause)
        payload = self.codec.dump((operation, args, kwargs, returns_here), self._refer)
        if len(payload) > self._most_bytes:
            raise codecs.too_large("The request", len(payload), self._most_bytes)
        return payload

    def _refer(self, definition: object) -> codecs.Reference:
        if not (known := self._definitions.get(definition)):
            known = self._definitions[definition] = self.put(definition)
        return common, (known.name,)

    def forget_definitions(self) -> None:
        """The script may change the globals that they use."""
        self._definitions.clear()

    def put(self, value: object, name: str = "") -> Common:
        data = definitions.dump_common(self.codec, value)
        digest = f"#{hashlib.sha256(data).hexdigest()}"
        if name or digest not in self._sent:
            for number, start in enumerate(range(0, len(data), wire.PIECE_BYTES)):
                put = wire.Put(digest, number, data[start : start + wire.PIECE_BYTES])
                put.name = (name or digest) * (start + wire.PIECE_BYTES >= len(data))
                self._link.ask(put).result()
            self._sent.add(name or digest)
        return Common(name or digest)
