"""MkDocs hooks: fill in the reference, and fail the build if a page is incomplete or not local.

In a page of docs/reference/, the line `<!-- names -->` becomes one mkdocstrings block per name.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.exceptions import PluginError

sys.path.insert(0, str(Path(__file__).parents[2]))  # MkDocs loads this file by its path

from extra.docs import public

MARKER = "<!-- names -->"
# The theme's script can ask other hosts for polyfills. This tells the browser to refuse.
POLICY = "default-src 'self' 'unsafe-inline' data:"
FOREIGN = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["'](?:https?:)?//""")


def _block(name: public.Name, level: int) -> str:
    spelling = name.path.removeprefix("tinygrad.")
    return (
        f"::: {name.path}\n"
        f"    options:\n"
        f"      heading: {spelling!r}\n"
        f"      toc_label: {spelling.rpartition('.')[2]!r}\n"
        f"      heading_level: {level}\n"
        f"      merge_init_into_class: {name.has_signature}\n"
    )


def _blocks(names: list[public.Name]) -> Iterator[str]:
    explained: set[str] = set()
    for name in names:
        if name.source in explained:  # another name for a class above
            yield f"`{name.path.removeprefix('tinygrad.')}` is the same class.\n{{#{name.path}}}\n"
            continue
        explained.add(name.source)
        yield _block(name, 2)
        if name.path == "tinygrad.Tensor":
            for title, summary, members in public.families(name):
                yield f"## {title}\n\n{summary}\n"
                yield from (_block(member, 3) for member in members)
        else:
            yield from (_block(member, 3) for member in name.members)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n".join(_blocks(public.pages()[page.file.name])))


def on_post_page(html: str, **_: Any) -> str:
    policy = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
    return html.replace("<head>", f"<head>{policy}", 1)


def on_post_build(config: Any) -> None:
    pages = {path: path.read_text("utf-8") for path in Path(config.site_dir).rglob("*.html")}
    anchors = {anchor for html in pages.values() for anchor in re.findall(r'id="([^"]+)"', html)}
    if missing := [name.path for name in public.every_name() if name.path not in anchors]:
        raise PluginError(f"the reference lacks {', '.join(missing)}")
    if leaky := [str(path) for path, html in pages.items() if FOREIGN.search(html)]:
        raise PluginError(f"these pages load from another host: {', '.join(leaky)}")
