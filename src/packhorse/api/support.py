"""What every route shares: who is calling, how answers are written, and the form of errors."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from fastapi import Path, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from packhorse.head.head import Head
from packhorse.model import limits
from packhorse.model.errors import HTTP_STATUS, InvalidInput, PackhorseError, did_you_mean

Id = Annotated[int, Path(ge=0, le=limits.INTEGER)]
LONGEST_WAIT_S = 300

encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Problem:
    """Why a request was refused. Match on `code`; the wording of the rest may improve."""

    code: str
    cause: str
    fix: str


def answer(content: object, status: int = 200) -> Response:
    return Response(encode(content), status, media_type="application/json")


def _problem(status: int, code: str, cause: str, fix: str = "") -> Response:
    # A cause may quote input that is not valid Unicode.
    return answer(Problem(code, cause.encode(errors="replace").decode(), fix), status)


def refusal(error: PackhorseError) -> Response:
    return _problem(HTTP_STATUS[type(error)], error.code, error.cause, error.fix)


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, PackhorseError):
        return refusal(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        unknown = first["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        where = ".".join(map(str, first["loc"][1:] or first["loc"]))[:200]
        cause = f"{where}: {'There is no such field' if unknown else first['msg']}."
        return refusal(InvalidInput("bad-request", cause))
    if isinstance(error, HTTPException):
        response = _problem(error.status_code, "bad-request", f"{error.detail}.")
        response.headers.update(error.headers or {})
        return response
    return _problem(500, "internal", f"The head failed: {error!r}.", "Its log has the details.")


async def refuse_unknown_parameters(connection: HTTPConnection) -> None:
    """FastAPI would ignore them, and a misspelt `force` must not pass for a plain cancel."""
    known = [parameter.alias for parameter in connection.scope["route"].dependant.query_params]
    for name in connection.query_params.keys() - known:
        cause = f"This route has no parameter '{name}'."
        raise InvalidInput("bad-request", cause, did_you_mean(name, known))


class Gate:
    """Lets no request past that is not from this cluster's user, or is too large."""

    def __init__(self, app: ASGIApp, head: Head) -> None:
        self._app = app
        self._head = head

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            scope["user"] = self._head.authenticate(scope["state"]["peer_uid"])
        except PackhorseError as error:
            await refusal(error)(scope, receive, send)
            return
        await (_refusal_by_size(dict(scope["headers"])) or self._app)(scope, receive, send)


def _refusal_by_size(headers: dict[bytes, bytes]) -> Response | None:
    if b"transfer-encoding" in headers:
        return _problem(411, "bad-request", "The request has no Content-Length.")
    if int(headers.get(b"content-length", 0)) > limits.DOCUMENT_BYTES:
        return _problem(413, "too-large", f"The request is over {limits.DOCUMENT_BYTES:,} bytes.")
    return None
