"""The one thread that generates, for requests that other threads hand in and take back."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tinygrad.models.generating.decoder import Decoder
from tinygrad.models.generating.requests import Request


@dataclass(frozen=True)
class Update:
    """A token of one request, with the text that has become sure. An error has no token."""

    choice: int  # the request's place among those that were handed in together
    token: int | None
    text: str
    finish: str | None


Listener = Callable[[Update], object]


class Engine:
    """Requests wait in the order of their coming. Listeners are called on the engine's thread."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._waiting: list[Request] = []
        self._listeners: dict[Request, tuple[int, Listener]] = {}
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, requests: Sequence[Request], listener: Listener) -> None:
        self._inbox.put(partial(self._accept, requests, listener))

    def cancel(self, requests: Sequence[Request]) -> None:
        """They may have ended already."""
        self._inbox.put(partial(self._drop, requests))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _accept(self, requests: Sequence[Request], listener: Listener) -> None:
        self._listeners |= {request: (n, listener) for n, request in enumerate(requests)}
        self._waiting += requests

    def _drop(self, requests: Sequence[Request]) -> None:
        for request in requests:
            if self._listeners.pop(request, None):
                self._decoder.remove(request)
        self._waiting = [request for request in self._waiting if request in self._listeners]

    def _run(self) -> None:
        while True:
            while not (self._listeners and self._inbox.empty()):
                if (order := self._inbox.get()) is None:
                    return
                order()
            try:
                self._advance()
            except Exception as error:  # as from a lack of memory. Those who wait get their turn
                self._fail([x for x in self._listeners if x not in self._waiting], error)
                self._decoder.abandon(is_whole=False)

    def _advance(self) -> None:
        while self._waiting and self._decoder.has_room:
            self._decoder.add(self._waiting.pop(0))
        for request in self._decoder.advance():
            if request.error:
                self._fail([request], request.error)
                continue
            text = request.text.take(is_last=bool(request.finish)) if request.text else ""
            choice, listener = self._listeners[request]
            listener(Update(choice, request.new[-1], text, request.finish))
            if request.finish:
                del self._listeners[request]

    def _fail(self, requests: Sequence[Request], error: Exception) -> None:
        logging.getLogger(__name__).error("generating failed", exc_info=error)
        for request in requests:
            choice, listener = self._listeners.pop(request)
            listener(Update(choice, None, "", "error"))
