"""Read generation_config.json: the tokens that steer Whisper, and those that it may not say."""

from __future__ import annotations

from typing import Any

from tinygrad.models.config import Config


class SpecialTokens:
    """A text opens with `start`, a language, a task and `no_timestamps`, and closes with `end`.

    An English-only model has no `languages` and no `tasks`.
    """

    def __init__(self, options: Config, vocabulary: int) -> None:
        def checked(name: str, ids: Any) -> list[int]:
            if not isinstance(ids, list) or not all(
                type(i) is int and 0 <= i < vocabulary for i in ids
            ):
                options.refuse(name, f"expected token ids below {vocabulary}")
            return ids

        def named(name: str) -> dict[str, int]:
            table = options.section(name).values
            ids = checked(name, list(table.values()))
            return dict(zip((key.strip("<|>") for key in table), ids, strict=True))

        options.require(num_beams=1, do_sample=False, return_timestamps=False)
        options.harmless("alignment_heads", "max_initial_timestamp_index", "prev_sot_token_id")
        self.start, self.end, self.no_timestamps = (
            checked(name, [options.get(name)])[0]
            for name in ("decoder_start_token_id", "eos_token_id", "no_timestamps_token_id")
        )
        self.banned, self.banned_first = (
            checked(name, options.get(name, []))
            for name in ("suppress_tokens", "begin_suppress_tokens")
        )
        self.max_length = options.count("max_length", 448)
        self.languages, self.tasks = named("lang_to_id"), named("task_to_id")
        if not options.flag("is_multilingual", bool(self.languages)):
            self.languages, self.tasks = {}, {}

        # A fine-tuned model may fix its language and task: by name, or by (position, id) pairs.
        pairs = options.get("forced_decoder_ids", [])
        if not isinstance(pairs, list) or not all(type(p) is list and len(p) == 2 for p in pairs):
            options.refuse("forced_decoder_ids", "expected pairs of a position and a token")
        forced = [token for _, token in pairs if token not in (None, self.no_timestamps)]
        if any(token not in [*self.languages.values(), *self.tasks.values()] for token in forced):
            options.refuse("forced_decoder_ids", "only a language and a task can be forced")

        def fixed(name: str, table: dict[str, int]) -> str | None:
            if (value := options.get(name)) is None:
                return next((key for key, token in table.items() if token in forced), None)
            if (key := str(value).strip("<|>")) not in table:
                options.refuse(name, f"supported: {', '.join(table) or 'none'}")
            return key

        self.language, self.task = fixed("language", self.languages), fixed("task", self.tasks)
        options.finish()

    def check(self, language: str | None, task: str | None) -> None:
        for what, value, known in (
            ("language", language, list(self.languages) or ["en"]),
            ("task", task, list(self.tasks) or ["transcribe"]),
        ):
            if value is not None and value not in known:
                choices = ", ".join(known)
                raise ValueError(f"Whisper: unknown {what} {value!r}. Choose from: {choices}")

    def prompt(self, language: str, task: str | None) -> list[int]:
        if not self.languages:
            return [self.start, self.no_timestamps]
        task_token = self.tasks[task or self.task or "transcribe"]
        return [self.start, self.languages[language], task_token, self.no_timestamps]
