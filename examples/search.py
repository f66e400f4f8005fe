"""Search a text file by meaning, with a BERT that was trained to embed sentences.

python examples/search.py notes.txt "how do I get my money back?"     # needs the extra `models`
python examples/search.py notes.txt                                   # reads a query per line

Each line is a passage, or with --paragraphs, each run of lines up to an empty one.
"""

import argparse
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from tinygrad.models import read_text
from tinygrad.models.embedding import Embedder
from tinygrad.models.text import check_decoded, prepare_stdout, stdin_lines

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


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
