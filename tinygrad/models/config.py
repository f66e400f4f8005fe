"""Read a model's config.json so that no option goes unnoticed.

A family asks for each option that it implements, and names those that cannot change its output.
`finish` refuses whatever is left, since running without it could give wrong answers in silence.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

# Bookkeeping, and what bears only on initialisation or on the form of transformers' results.
_HARMLESS = frozenset({
    "architectures", "bos_token_id", "chunk_size_feed_forward", "dtype", "eos_token_id",
    "finetuning_task", "gradient_checkpointing", "id2label", "initializer_range", "label2id",
    "model_type", "output_attentions", "output_hidden_states", "output_past", "pad_token_id",
    "problem_type", "return_dict", "task_specific_params", "torch_dtype",
    "tokenizer_class", "transformers.js_config", "transformers_version", "unsloth_fixed",
    "unsloth_version", "use_cache",
})  # fmt: skip


class Config:
    """Options by name. One that is absent or null takes the default; with none, it is an error."""

    def __init__(self, values: Mapping[str, Any], origin: str = "config") -> None:
        self.values, self.origin = dict(values), origin
        self._seen = set(_HARMLESS)

    def get(self, name: str, default: Any = None) -> Any:
        """The option as it stands, unchecked."""
        self._seen.add(name)
        return default if self.values.get(name) is None else self.values[name]

    def count(self, name: str, default: int | None = None) -> int:
        value = self.get(name, default)
        if type(value) is not int or value < 1:
            self.refuse(name, "expected a whole number above 0")
        if value > sys.maxsize:
            self.refuse(name, "it is too large")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 < value <= sys.float_info.max:
            self.refuse(name, "expected a number above 0 that a float can hold")
        return float(value)

    def probability(self, name: str, default: float) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value <= 1:
            self.refuse(name, "expected a number from 0 to 1")
        return float(value)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self.choice(name, (False, True), default))

    def choice(self, name: str, supported: Collection[Any], default: Any = None) -> Any:
        value = self.get(name, default)
        if value not in list(supported):
            self.refuse(name, f"supported: {', '.join(map(repr, supported))}")
        return value

    def token_ids(self, name: str, ids: Any, vocabulary: int) -> list[int]:
        """Check `ids`, which are the option `name` or a part of it."""
        if not isinstance(ids, list) or not all(
            type(i) is int and 0 <= i < vocabulary for i in ids
        ):
            self.refuse(name, f"expected token ids below {vocabulary}")
        return ids

    def padding_idx(self, vocabulary: int, default: int | None = None) -> int | None:
        """The row of `pad_token_id`, if the table has it. Here null means none, not the default."""
        row = self.values.get("pad_token_id", default)
        if row is not None and type(row) is not int:
            self.refuse("pad_token_id", "expected a token id")
        return row if row is not None and -vocabulary <= row < vocabulary else None

    def require(self, **only: Any) -> None:
        """Each of these options must be absent, or have the one value that is implemented."""
        for name, value in only.items():
            self.choice(name, [value], value)

    def architecture(self, *supported: str) -> str:
        """Which of these classes of transformers saved the model. If unsaid, the first."""
        names = self.get("architectures") or [supported[0]]
        if not isinstance(names, list) or names[0] not in supported:
            self.refuse("architectures", f"supported: {', '.join(supported)}")
        self.values["architectures"] = names[:1]  # for saving it
        return str(names[0])

    def section(self, name: str) -> Config:
        """A nested object, empty if absent. The caller calls its `finish`."""
        values = self.get(name, {})
        if not isinstance(values, Mapping):
            self.refuse(name, "expected an object")
        return Config(values, f"{self.origin}: {name}")

    def harmless(self, *names: str) -> None:
        """These options do not change what the model computes."""
        self._seen.update(names)

    def refuse(self, name: str, reason: str) -> NoReturn:
        value = self.values.get(name)
        problem = f"{name} is missing" if value is None else f"{name}={value!r} is not supported"
        raise ValueError(f"{self.origin}: {problem} ({reason})")

    def finish(self) -> None:
        """Refuse the options that nothing asked for."""
        unknown = [
            f"{name}={value!r}"
            for name, value in self.values.items()
            if name not in self._seen and not name.startswith("_") and value is not None
        ]
        if unknown:
            raise ValueError(
                f"{self.origin}: unsupported options: {', '.join(unknown)}. "
                "If they do not change the output, delete them from a copy of the model's folder"
            )
