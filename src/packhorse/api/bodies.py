"""Keeps a request's JSON from costing far more than its size before it is refused."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from packhorse.formats import json_shape
from packhorse.model import checks, limits
from packhorse.model.errors import InvalidInput


class BoundedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_bounded(request: Request) -> Response:
            return await handle(_BoundedRequest(request.scope, request.receive))

        return handle_bounded if self.body_field else handle


class _BoundedRequest(Request):
    async def json(self) -> Any:
        try:
            json_shape.check(body := await self.body())
            return json.loads(body, object_hook=_bounded)
        except InvalidInput as error:  # FastAPI would hide the words of any other kind.
            raise HTTPException(400) from error


def _bounded(fields: dict[str, Any]) -> dict[str, Any]:
    """Each key could become an error of its own."""
    checks.check_count(len(fields), limits.JSON_KEYS, "An object in the request", "keys")
    return fields
