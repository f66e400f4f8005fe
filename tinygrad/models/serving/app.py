"""The routes, as a Starlette application. The event loop moves bytes, and threads do the rest."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from tinygrad.models.chat.format import ChatFormat
from tinygrad.models.embedding import Embedder
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.serving.access import Access
from tinygrad.models.serving.completions import ChatCompletion, Completion, Json
from tinygrad.models.serving.embeddings import embeddings
from tinygrad.models.serving.engine import Engine, Update
from tinygrad.models.serving.options import ApiError, Options

MAX_BODY = 4 << 20

Served = Embedder | tuple[LanguageModel, ChatFormat]
Reply = Callable[[Response], Awaitable[None]]
Handler = Callable[[Options, Reply], Coroutine[Any, Any, None]]


def create(name: str, served: Served, access: Access, slots: int, queue: int) -> Starlette:
    """`slots` requests run at once, and `queue` more may wait."""
    server = _Server(name, served, slots, queue)
    posts: dict[str, Handler] = {
        "chat/completions": partial(server.complete, ChatCompletion),
        "completions": partial(server.complete, Completion),
        "embeddings": server.embed,
    }
    routes = [
        Route(f"/v1/{path}", partial(server.post, x), methods=["POST"]) for path, x in posts.items()
    ]
    routes += [Route("/v1/models", server.models), Route("/v1/models/{name:path}", server.model)]
    sharing = {"allow_origins": access.origins, "allow_methods": ["*"], "allow_headers": ["*"]}
    middleware = [Middleware(CORSMiddleware, **sharing)] * bool(access.origins)
    middleware.append(Middleware(_guarded, access))
    handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
    return Starlette(
        routes=routes, middleware=middleware, exception_handlers=handlers, lifespan=server.lifespan
    )


def _json(body: Json, status: int = 200) -> Response:
    """In ASCII, since an error may quote half of a surrogate pair."""
    return Response(json.dumps(body, allow_nan=False), status, media_type="application/json")


def _failure() -> ApiError:
    return ApiError("the server failed on this request. Its log has the cause", status=500)


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.detail, status=error.status_code)
    own = error if isinstance(error, ApiError) else _failure()
    return _json(own.body, own.status)


def _guarded(app: Any, access: Access) -> Any:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        try:
            if scope["type"] == "http":
                access.check(Request(scope).headers)
        except ApiError as error:
            await _json(error.body, error.status)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


async def _body(request: Request) -> bytes:
    body, promised = bytearray(), int(request.headers.get("content-length", 0))
    if promised <= MAX_BODY:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY:
                break
    if max(promised, len(body)) > MAX_BODY:
        raise ApiError(f"the body is over the limit of {MAX_BODY >> 20} MiB", status=413)
    return bytes(body)


class _Server:
    def __init__(self, name: str, served: Served, slots: int, queue: int) -> None:
        self._name, self._served, self._slots = name, served, slots
        self._places = slots + queue  # that are free
        self._card = {"id": name, "object": "model", "created": int(time.time())}
        self._card["owned_by"] = "local"
        self._embedding = ThreadPoolExecutor(1, "embedding")

    @contextlib.asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._embedding.shutdown, cancel_futures=True)
            if isinstance(self._served, tuple):
                self._engine = Engine(self._served[0]._take_decoder(self._slots))
                stack.callback(self._engine.close)
            yield

    async def models(self, _: Request) -> Response:
        return _json({"object": "list", "data": [self._card]})

    async def model(self, request: Request) -> Response:
        self._check_name(request.path_params["name"])
        return _json(self._card)

    def _check_name(self, name: str) -> None:
        if name != self._name:
            message = f"there is no model {name!r:.80}. This server has {self._name!r}"
            raise ApiError(message, "model", "model_not_found", 404)

    async def post(self, handler: Handler, request: Request) -> Any:
        """Gives an ASGI callable, so that a place is held until the reply's last byte."""

        async def respond(scope: Any, receive: Any, send: Any) -> None:
            try:
                options = Options(await _body(request))
            except ClientDisconnect:
                return
            self._check_name(options.take("model", str))
            if not self._places:
                raise ApiError(
                    "the queue is full. Try again soon", None, "rate_limit_exceeded", 429
                )
            self._places -= 1
            work = asyncio.create_task(handler(options, lambda x: x(scope, receive, send)))
            leaving = asyncio.ensure_future(receive())  # after the body, only a disconnect comes
            try:
                await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
                if work.done():
                    work.result()
            finally:
                self._places += 1
                work.cancel()
                leaving.cancel()

        return respond

    async def embed(self, options: Options, reply: Reply) -> None:
        if not isinstance(self._served, Embedder):
            raise ApiError("this model generates text, and gives no embeddings", "model")
        await reply(
            _json(await _checked(self._embedding, embeddings, self._name, self._served, options))
        )

    async def complete(self, kind: type[Completion], options: Options, reply: Reply) -> None:
        if isinstance(self._served, Embedder):
            raise ApiError("this model gives embeddings, and generates no text", "model")
        completion = await _checked(None, kind, self._name, *self._served, options)
        queue, loop = asyncio.Queue[Update](), asyncio.get_running_loop()
        updates = _updates(queue, len(completion.requests))
        self._engine.submit(
            completion.requests, lambda update: loop.call_soon_threadsafe(queue.put_nowait, update)
        )
        try:
            if completion.streams:
                events, headers = _events(completion, updates), {"cache-control": "no-cache"}
                await reply(StreamingResponse(events, 200, headers, "text/event-stream"))
            else:
                await reply(_json(completion.whole([update async for update in updates])))
        finally:
            self._engine.cancel(completion.requests)


async def _checked(threads: ThreadPoolExecutor | None, work: Any, *arguments: Any) -> Any:
    """Off the event loop. A `ValueError` is a fault of the request's."""
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
    except ValueError as error:
        raise ApiError(f"{error!s:.400}") from None


async def _updates(queue: asyncio.Queue[Update], running: int) -> AsyncIterator[Update]:
    while running:
        if (update := await queue.get()).finish == "error":
            raise _failure()
        running -= update.finish is not None
        yield update


async def _events(completion: Completion, updates: AsyncIterator[Update]) -> AsyncIterator[str]:
    def event(body: Json) -> str:
        return f"data: {json.dumps(body)}\n\n"

    try:
        async for update in updates:
            yield event(completion.chunk(update))
        if completion.streams_usage:
            yield event(completion.usage_chunk())
        yield "data: [DONE]\n\n"
    except ApiError as error:  # the status has gone out already
        yield event(error.body)
