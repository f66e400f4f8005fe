"""The fields of a request's JSON. Each is applied, or refused by name in OpenAI's form of error."""

from __future__ import annotations

import json
from typing import Any

# What is not implemented, with the values that ask for nothing.
_OFF: dict[str, tuple[Any, ...]] = {
    "best_of": (1,), "echo": (False,), "frequency_penalty": (0,), "logit_bias": ({},),
    "modalities": (["text"],), "parallel_tool_calls": (True, False), "presence_penalty": (0,),
    "response_format": ({"type": "text"},), "store": (False,), "suffix": ("",),
    "tool_choice": ("none", "auto"), "tools": ([],),
}  # fmt: skip
_HARMLESS = ("metadata", "prompt_cache_key", "safety_identifier", "user")


class ApiError(Exception):
    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Options:
    """A null counts as left out. `finish` refuses what nothing has taken."""

    def __init__(self, body: bytes) -> None:
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ApiError(f"the body is not valid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise ApiError("the body must be a JSON object")
        self._left = {name: value for name, value in fields.items() if value is not None}

    def take(self, name: str, *types: type, default: Any = ...) -> Any:
        """With no default, the field is required."""
        if name not in self._left:
            if default is ...:
                raise ApiError(f"{name} is required", name, "missing_required_parameter")
            return default
        if type(value := self._left.pop(name)) not in types:
            raise ApiError(f"{name} cannot be {json.dumps(value):.80}", name, "invalid_type")
        return value

    def number(self, name: str, low: float, high: float, default: Any = None) -> Any:
        """A whole one, if `high` is an int."""
        value = self.take(name, int, type(high), default=None)
        if value is not None and not low <= value <= high:
            raise ApiError(f"{name} must be from {low} to {high}", name, "invalid_value")
        return default if value is None else value

    def texts(self, name: str, most: int) -> list[str | list[int]]:
        """A text or its token ids, or a list of such."""
        value = self.take(name, str, list)
        items = [value] if isinstance(value, str) or _are_ids(value) else value
        if not (0 < len(items) <= most and all(isinstance(x, str) or _are_ids(x) for x in items)):
            raise ApiError(f"{name} must be 1 to {most} texts, or lists of token ids", name)
        return items

    def finish(self) -> None:
        for name, value in self._left.items():
            if name not in _HARMLESS and value not in _OFF.get(name, ()):
                raise ApiError(f"{name:.80} is not supported", name[:80], "unsupported_parameter")


def _are_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(x) is int for x in value)


def too_long(name: str, length: int, limit: int) -> ApiError:
    message = f"the text has {length} tokens, but the model's context holds {limit}"
    return ApiError(message, name, "context_length_exceeded")
