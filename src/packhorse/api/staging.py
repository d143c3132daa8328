"""Routes for staged files, which travel as tar archives."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import StreamingResponse

from packhorse.api.gate import Who
from packhorse.api.support import Id, answer
from packhorse.head.head import Head
from packhorse.model.views import Upload

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_TAKES_BYTES = {"requestBody": {"content": {"application/octet-stream": _BYTES}}}


class _Tar(StreamingResponse):
    media_type = "application/x-tar"


def add_routes(app: FastAPI, head: Head) -> None:
    staging = head.staging

    @app.post("/v1/uploads", status_code=201, response_model=Upload, openapi_extra=_TAKES_BYTES)
    async def start_upload(caller: Who, request: Request) -> Response:
        """The body is a tar archive, or its first piece. A job names the id as `staged_inputs`."""
        return answer(await staging.create(caller, await request.body()), 201)

    @app.put("/v1/uploads/{upload_id}", response_model=Upload, openapi_extra=_TAKES_BYTES)
    async def continue_upload(
        caller: Who, upload_id: str, offset: Annotated[int, Query(ge=0)], request: Request
    ) -> Response:
        """The body is the piece that starts at `offset`. It may be sent again."""
        return answer(await staging.append(caller, upload_id, offset, await request.body()))

    @app.delete("/v1/uploads/{upload_id}", status_code=204)
    async def withdraw_upload(caller: Who, upload_id: str) -> None:
        await staging.withdraw(caller, upload_id)

    @app.get("/v1/jobs/{job_id}/inputs", response_class=_Tar, status_code=200)
    async def get_inputs(caller: Who, job_id: Id) -> Response:
        return _Tar(await staging.inputs(caller, job_id))

    @app.get("/v1/jobs/{job_id}/results", response_class=_Tar, status_code=200)
    async def get_results(caller: Who, job_id: Id) -> Response:
        """What was staged out so far, as archives in a row, oldest first: `tar -xi` reads them."""
        return _Tar(await staging.results(caller, job_id))

    @app.post("/v1/jobs/{job_id}/results", status_code=204, include_in_schema=False)
    async def add_results(caller: Who, job_id: Id, upload: str = "") -> None:
        await staging.add_results(caller, job_id, upload)

    @app.delete("/v1/jobs/{job_id}/files", status_code=204)
    async def discard_files(caller: Who, job_id: Id) -> None:
        """Remove an ended job's results, and its inputs unless an active job shares them."""
        await staging.discard(caller, job_id)
