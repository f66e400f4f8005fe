"""Search a text file by meaning, with a BERT that was trained to embed sentences.

python examples/search.py notes.txt "how do I get my money back?"     # needs the extra `models`
python examples/search.py notes.txt                                   # reads a query per line

Each line is a passage, or with --paragraphs, each run of lines up to an empty one.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from tinygrad import Tensor, TinyJit, no_grad
from tinygrad.helpers import tqdm
from tinygrad.models import from_pretrained, load_tokenizer, read_text
from tinygrad.models.source import Source
from tinygrad.models.text import check_decoded, prepare_stdout, stdin_lines

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LENGTHS = (32, 128)  # texts are padded to one of these or the model's limit, so few shapes compile
BATCH_TOKENS = 512


class Embedder:
    """Turns texts into unit vectors, which are close if their meanings are."""

    def __init__(self, name: str) -> None:
        source = Source(name)
        if (kind := source.json("config.json").get("model_type")) != "bert":
            raise ValueError(f"{name} is not a BERT model: its type is {kind}")
        check_steps(source)
        self.pooling = pooling_of(source)
        self.model = from_pretrained(name)
        options = source.json("sentence_bert_config.json", optional=True)
        limit = min(self.model.max_length, options.get("max_seq_length") or self.model.max_length)
        self.lengths = [length for length in LENGTHS if length < limit] + [limit]
        self.lowers, self.prompts = options.get("do_lower_case"), prompts_of(source)
        self.tokenizer = load_tokenizer(name)
        self.tokenizer.enable_truncation(limit)

    def pieces(self, text: str, is_query: bool = False) -> list[list[int]]:
        """The token ids of a text, in as many pieces as the model's limit calls for."""
        text = self.prompts[is_query] + text
        encoding = self.tokenizer.encode(text.lower() if self.lowers else text)
        return [piece.ids for piece in (encoding, *encoding.overflowing)]

    def padded_length(self, ids: list[int]) -> int:
        return next(length for length in self.lengths if length >= len(ids))

    def __call__(self, pieces: list[list[int]]) -> Tensor:
        """A vector for each piece. Pieces sorted by length make the fewest batches."""
        vectors: list[list[float]] = []
        batches = list(self.batches(pieces))
        for length, rows, batch in tqdm(batches, "embedding", disable=None, delay=1):
            filled = batch + batch[:1] * (rows - len(batch))
            ids = Tensor([piece + [0] * (length - len(piece)) for piece in filled])
            counts = Tensor([[len(piece)] for piece in filled])
            vectors += self.embed(ids, counts).tolist()[: len(batch)]
        return Tensor(vectors)

    def batches(self, pieces: list[list[int]]) -> Iterator[tuple[int, int, list[list[int]]]]:
        for length, run in groupby(pieces, self.padded_length):
            alike, rows = list(run), max(1, BATCH_TOKENS // length)
            for start in range(0, len(alike), rows):
                yield length, rows, alike[start : start + rows]

    @TinyJit
    @no_grad()
    def embed(self, ids: Tensor, counts: Tensor) -> Tensor:
        mask = Tensor.arange(ids.shape[1]) < counts
        states: Tensor = self.model(ids, mask)
        pooled = states[:, 0] if self.pooling == "cls" else (states * mask[..., None]).sum(axis=1)
        return pooled.normalize()


def pooling_of(source: Source) -> str:
    """How the model was trained to make one vector of a text's states: "mean" or "cls"."""
    options = source.json("1_Pooling/config.json", optional=True)
    flags = [name for name, is_on in options.items() if name.startswith("pooling_mode_") and is_on]
    named = "+".join(flag.removeprefix("pooling_mode_").split("_token")[0] for flag in flags)
    if (mode := options.get("pooling_mode") or named or "mean") not in ("mean", "cls"):
        raise ValueError(f"{source.name} pools by {mode}, and only mean and cls are supported")
    if options.get("include_prompt") is False and any(prompts_of(source)):
        raise ValueError(f"{source.name} pools without its prompts, which is not supported")
    return str(mode)


def prompts_of(source: Source) -> tuple[str, str]:
    """What the model was trained to see before a passage, and before a query."""
    options = source.json("config_sentence_transformers.json", optional=True)
    prompts = options.get("prompts") or {}
    usual = prompts.get(options.get("default_prompt_name"), "")
    passage = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    return passage or usual, prompts.get("query") or usual


def check_steps(source: Source) -> None:
    """Nothing but scaling may follow the pooling, and the scores must be cosines."""
    path = source.find("modules.json")
    steps = {step["type"].split(".")[-1] for step in json.loads(read_text(path))} if path else set()
    if source.find("2_Dense/config.json"):
        steps.add("Dense")
    if others := steps - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"{source.name} has a step that is not supported: {min(others)}")
    options = source.json("config_sentence_transformers.json", optional=True)
    score = options.get("similarity_fn_name") or "cosine"
    if score != "cosine" and "Normalize" not in steps:
        raise ValueError(f"{source.name} scores by {score}, and only cosine is supported")


def passages_of(path: Path, paragraphs: bool) -> list[tuple[int, str]]:
    """Each passage, with the number of its first line."""
    text, passages, line, at = read_text(path), [], 1, 0
    for match in re.finditer(r"\S.*(\n.*\S.*)*" if paragraphs else r"\S.*", text):
        line, at = line + text.count("\n", at, match.start()), match.start()
        passages.append((line, " ".join(match[0].split())))
    if not passages:
        raise ValueError(f"{path} holds no text")
    return passages


def search(
    embedder: Embedder, passages: list[tuple[int, str]], queries: Iterable[str], top: int
) -> None:
    pieces = [(ids, passage) for passage in passages for ids in embedder.pieces(passage[1])]
    pieces.sort(key=lambda piece: len(piece[0]))
    vectors = embedder([ids for ids, _ in pieces])
    for query in filter(str.strip, queries):
        check_decoded("a query", query)
        wanted = embedder(embedder.pieces(query, is_query=True)).mean(axis=0).normalize(dim=0)
        scores = (vectors @ wanted).tolist()
        best: dict[tuple[int, str], float] = {}  # a long passage scores as its best piece
        for score, (_, passage) in zip(scores, pieces, strict=True):
            best[passage] = max(score, best.get(passage, score))
        print(query.strip())
        for (line, text), score in sorted(best.items(), key=lambda item: -item[1])[:top]:
            print(f"  {score:5.2f}  line {line}: {text}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Search a text file by meaning.")
    parser.add_argument("file", type=Path)
    parser.add_argument("queries", nargs="*", help="if none, they are read from standard input")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--top", type=int, default=3, help="how many passages to show")
    parser.add_argument("--paragraphs", action="store_true", help="search paragraphs, not lines")
    args = parser.parse_intermixed_args(arguments)
    if args.top < 1:
        parser.error("--top must be at least 1")
    prepare_stdout()
    try:
        passages, embedder = passages_of(args.file, args.paragraphs), Embedder(args.model)
        queries = args.queries or stdin_lines()
        if not args.queries and sys.stdin.isatty():
            print("Type a query per line. Ctrl-D ends.", file=sys.stderr)
        search(embedder, passages, queries, args.top)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"search: {error}")


if __name__ == "__main__":
    main()
