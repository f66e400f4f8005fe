"""Where a model's files come from: a folder, or a repository on the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.text import read_text
from tinygrad.support.extras import need

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def gguf_path(name_or_path: str | os.PathLike[str]) -> Path | None:
    """The path, if it names a GGUF file, which holds all that a folder would."""
    path = Path(name_or_path).expanduser()
    return path if path.suffix.lower() == ".gguf" and not path.is_dir() else None


class Source:
    """Finds a model's files by name. From the hub, only those asked for are downloaded."""

    def __init__(self, name_or_path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name_or_path)
        path = Path(self.name).expanduser()
        self.folder = path if self.name and path.is_dir() else None
        if self.folder is None and path.is_file():
            raise ValueError(f"{self.name} is a file. Name the model's folder, or a .gguf file")
        may_be_on_hub = isinstance(name_or_path, str) and _HUB_NAME.fullmatch(self.name)
        if self.folder is None and not may_be_on_hub:
            raise FileNotFoundError(f"{self.name!r} is neither a folder nor a Hugging Face name")
        # That of the first file. The rest then match it, and need no request if they are cached.
        self._commit: str | None = None

    def find(self, file: str) -> Path | None:
        """The file on this machine, or None if the model has no such file."""
        if self.folder is not None:
            return self.folder / file if (self.folder / file).is_file() else None
        hub = need("huggingface_hub", f"downloading {self.name}")
        try:
            path = Path(hub.hf_hub_download(self.name, file, revision=self._commit))
        except (hub.errors.LocalEntryNotFoundError, hub.errors.HfHubHTTPError) as error:
            # A mirror's bare 404 arrives as the cause of another error.
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            status = getattr(response, "status_code", None)
            # With no connection, the cache still knows which files the repository lacked.
            is_known_absent = hub.try_to_load_from_cache(self.name, file) is not None
            # Offline by choice, the cached files are the model.
            is_offline = hub.constants.HF_HUB_OFFLINE and file != "config.json"
            if status == HTTPStatus.NOT_FOUND or is_known_absent or is_offline:
                return None
            reason = str(error).strip().partition("\n")[0]
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                reason = f"HTTP {status}. Check the name; a private or gated model needs HF_TOKEN"
            raise OSError(
                f"{self.name} is not a folder, and its {file} could not be downloaded: {reason}"
            ) from error
        snapshot = path.parents[file.count("/")]
        self._commit = snapshot.name if snapshot.parent.name == "snapshots" else None
        return path

    def file(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise self.lacks(f"no {file}")
        return path

    def lacks(self, what: str) -> FileNotFoundError:
        if self.folder is not None:
            return FileNotFoundError(f"{self.name} has {what}")
        is_offline = need("huggingface_hub", "the hub").constants.HF_HUB_OFFLINE
        where = "in the cache (HF_HUB_OFFLINE is set)" if is_offline else "on the Hugging Face hub"
        return FileNotFoundError(f"{self.name} is not a folder, and {where} it has {what}")

    def json(self, file: str, optional: bool = False) -> dict[str, Any]:
        """The object in a JSON file. An `optional` file that is absent gives an empty one."""
        path = self.find(file) if optional else self.file(file)
        if path is None:
            return {}
        try:
            value = json.loads(read_text(path))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(value, dict):
            raise ValueError(f"{path} should hold a JSON object, not a {type(value).__name__}")
        return value

    def config(self, file: str, optional: bool = False) -> Config:
        """The options in a JSON file, whose errors then name it."""
        return Config(self.json(file, optional), f"{self.name}: {file}")

    def processor(self, *sections: str) -> Config:
        """The settings for pictures or sound: one of `sections`, or else the older file."""
        nested = self.config("processor_config.json", optional=True)
        for name in sections:
            if nested.get(name) is not None:
                return nested.section(name)
        return self.config("preprocessor_config.json", optional=True)

    def tokenizer_options(self) -> Config:
        """Unless tokenizer_config.json is new enough to list tokens, their map overrides it."""
        own = self.json("tokenizer_config.json", optional=True)
        mapped = self.json("special_tokens_map.json", optional=True)
        values = mapped | own if "added_tokens_decoder" in own else own | mapped
        return Config(values, f"{self.name}: tokenizer_config.json")
