"""The tokens that open Whisper's text, as its settings and the caller choose them."""

from __future__ import annotations

from collections.abc import Callable

from tinygrad.models.config import Config
from tinygrad.models.tokenizing.whisper_languages import language_code


class SpecialTokens:
    """A text opens with `start`, a language, a task and `no_timestamps`, and closes with `end`.

    An English-only model has no `languages` and no `tasks`. `legacy` is from config.json.
    """

    def __init__(self, options: Config, legacy: Config, vocabulary: int) -> None:
        def token(name: str) -> int:
            return options.token_ids(name, [options.get(name)], vocabulary)[0]

        def named(name: str) -> dict[str, int]:
            table = options.section(name).values
            ids = options.token_ids(name, list(table.values()), vocabulary)
            return dict(zip((key.strip("<|>") for key in table), ids, strict=True))

        options.require(do_sample=False, return_timestamps=False)
        options.harmless("alignment_heads", "max_initial_timestamp_index", "prev_sot_token_id")
        self.start, self.end = token("decoder_start_token_id"), token("eos_token_id")
        name = "no_timestamps_token_id"
        self.no_timestamps = None if options.get(name) is None else token(name)
        self.languages, self.tasks = named("lang_to_id"), named("task_to_id")
        may_know_others = bool(self.languages) or self.no_timestamps is None
        self.is_english = not options.flag("is_multilingual", may_know_others)
        if self.is_english:
            self.languages, self.tasks = {}, {}

        # A fine-tuned model may fix its language and task: by name, or by (position, id) pairs.
        self._language, self._task = options.get("language"), options.get("task")
        if self._language is not None and language_code(self._language) not in self.languages:
            options.refuse("language", f"supported: {', '.join(self.languages) or 'none'}")
        options.choice("task", [None, *self.tasks])
        forcing = legacy if options.get("forced_decoder_ids") is None else options
        self._forced = self._forced_ids(forcing, vocabulary)

    def _forced_ids(self, options: Config, vocabulary: int) -> list[int | None]:
        """None leaves a place open. Pairs that do not start at 1 force nothing in transformers."""
        name = "forced_decoder_ids"
        pairs = options.get(name, [])
        if not isinstance(pairs, list) or not all(type(p) is list and len(p) == 2 for p in pairs):
            options.refuse(name, "expected pairs of a position and a token")
        if not pairs or pairs[0][0] != 1:
            return []
        if any(position != expected for expected, (position, _) in enumerate(pairs, 1)):
            options.refuse(name, "expected the positions 1, 2 and so on")
        ids = options.token_ids(name, [i for _, i in pairs if i is not None], vocabulary)
        if any(i < self.end and i != self.no_timestamps for i in ids):
            options.refuse(name, "words cannot be forced")
        return [token for _, token in pairs]

    def check(self, language: str | None, task: str | None) -> None:
        languages, tasks = (["en"], ["transcribe"]) if self.is_english else ([], [])
        for what, value, key, known in (
            ("language", language, language_code(language), [*languages, *self.languages]),
            ("task", task, task, [*tasks, *self.tasks]),
        ):
            if value is not None and key not in known:
                choices = ", ".join(known) or "none, as no generation_config.json lists them"
                raise ValueError(f"Whisper: unknown {what} {value!r}. Choose from: {choices}")

    def prompt(
        self, language: str | None, task: str | None, detect: Callable[[], str]
    ) -> list[int]:
        """A language or a task by name, from the caller or the settings, voids all forced ids."""
        language, task = language or self._language, task or self._task
        if self.is_english or not (language or task):
            ids = list(self._forced)
            if self.languages and (not ids or ids[0] is None):
                ids[:1] = [self.languages[detect()]]
        else:
            code = language_code(language) if language else detect()
            ids = [self.languages[code]]
            ids.append(self.tasks.get(task or "transcribe"))
        if self.no_timestamps not in ids[-1:]:
            ids.append(self.no_timestamps)
        return [self.start, *(token for token in ids if token is not None)]
