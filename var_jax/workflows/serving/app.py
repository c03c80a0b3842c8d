"""The HTTP side of `serve`: who may ask, how much, and the routes."""

import asyncio
import contextlib
import dataclasses
import hmac
import ipaddress
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import fastapi
import pydantic
import uvicorn
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from var_jax.errors import UserError, require
from var_jax.workflows.assistant import Assistant
from var_jax.workflows.serving import chat
from var_jax.workflows.serving.batcher import Batcher

KEY_VARIABLE = "VAR_JAX_SERVE_KEY"
UPLOAD_SECONDS = 60
_POLL_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class ServeSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    rows: int = 32  # Requests that are searched at once.
    max_queue: int = 128  # Requests that are under way or waiting.
    max_request_mb: int = 32

    def __post_init__(self) -> None:
        require(
            min(self.rows, self.max_queue, self.max_request_mb) >= 1, "rows, max_queue and max_request_mb start at 1"
        )
        require(self.port in range(65536), "port must be from 0 to 65535")


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _refuse(status: int, message: str, **headers: str) -> HTTPException:
    return HTTPException(status, message, {name.replace("_", "-"): value for name, value in headers.items()})


async def _body(request: fastapi.Request, limit: int) -> bytes:
    if not request.headers.get("content-type", "").startswith("application/json"):  # A web page could post the rest.
        raise _refuse(415, "send the request as application/json")
    too_large, body = _refuse(413, f"a request must stay under {limit // 10**6} MB"), bytearray()
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise _refuse(408, f"the request did not arrive within {UPLOAD_SECONDS} seconds") from None
    return bytes(body)


def _parsed(body: bytes) -> tuple[chat.ChatRequest, Any]:
    try:
        asked = chat.ChatRequest.model_validate_json(body)
    except pydantic.ValidationError as error:
        last = error.errors(include_input=False)[-1]
        raise UserError(f"{'.'.join(map(str, last['loc'])) or 'the request'}: {last['msg']}") from None
    return asked, asked.query()


def make_app(assistant: Assistant, name: str, settings: ServeSettings) -> fastapi.FastAPI:
    batcher, key, under_way = Batcher(assistant.policy, settings.rows), os.environ.get(KEY_VARIABLE, "").strip(), 0

    def admit(request: fastapi.Request) -> None:
        # Or a web page could reach a loopback server under a name of its own.
        if _is_loopback(settings.host) and not key and not _is_loopback(request.url.hostname):
            raise _refuse(403, f"this server answers to localhost only, unless it has a {KEY_VARIABLE}")
        if key and not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {key}".encode()):
            raise _refuse(401, "the API key is wrong")

    @contextlib.asynccontextmanager
    async def lifespan(_: fastapi.FastAPI) -> AsyncIterator[None]:
        yield
        batcher.close()

    app = fastapi.FastAPI(title="var-jax", openapi_url=None, lifespan=lifespan, dependencies=[fastapi.Depends(admit)])

    @app.exception_handler(HTTPException)
    def refused(_: fastapi.Request, error: HTTPException) -> Response:
        said = {"message": error.detail, "type": "invalid_request_error", "code": error.status_code}
        return JSONResponse({"error": said}, error.status_code, error.headers)

    @app.exception_handler(UserError)
    def mistaken(request: fastapi.Request, error: UserError) -> Response:
        return refused(request, _refuse(400, str(error)))

    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "var-jax"}]}

    @app.post("/v1/chat/completions")
    async def complete(request: fastapi.Request) -> Response:
        nonlocal under_way
        if under_way >= settings.max_queue:  # Before the body is read, so that this bounds the memory too.
            raise _refuse(429, f"{under_way} requests are waiting already", retry_after="1")
        under_way += 1
        try:
            asked, query = await asyncio.to_thread(_parsed, await _body(request, settings.max_request_mb * 10**6))
            job = batcher.submit(query, asked.search(assistant.settings), asked.random_seed())
            done = asyncio.wrap_future(job)
            while not (await asyncio.wait([done], timeout=_POLL_SECONDS))[0]:
                if await request.is_disconnected() and job.cancel():
                    return Response(status_code=499)
        finally:
            under_way -= 1
        whole = chat.completion(*done.result(), name, plain=assistant.settings.plain)
        if asked.stream:
            return Response(
                f"data: {json.dumps(chat.as_chunk(whole))}\n\ndata: [DONE]\n\n", media_type="text/event-stream"
            )
        return JSONResponse(whole)

    return app


def serve(load: Callable[[], Assistant], name: str, settings: ServeSettings) -> None:
    """The port is taken first, since a model can take minutes to load."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.create_server((settings.host, settings.port), family=family) as listener:
        if not _is_loopback(settings.host) and not os.environ.get(KEY_VARIABLE):
            print(
                f"Anyone who can reach this port can use the model. To ask for a key, set {KEY_VARIABLE}.",
                file=sys.stderr,
            )
        app, host = make_app(load(), name, settings), f"[{settings.host}]" if ":" in settings.host else settings.host
        print(f"Serving '{name}' at http://{host}:{listener.getsockname()[1]}/v1", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
