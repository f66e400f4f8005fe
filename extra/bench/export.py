"""From saved results to a Markdown table and an SVG chart, for docs/performance.md."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from extra.bench.engines import CPU
from extra.bench.report import MIB, duration, share_of_limit
from extra.bench.results import MEAN_GOALS, THE_LIMIT, Figure, Results, mean_ratio

TITLES = {
    "whole runs": "Whole runs on changing sizes, from empty caches",
    "train": "Training steps",
    "steps": "Training steps of larger models",
    "models": "Inference",
    "onnx": "ONNX models",
    "decode": "Decoding SmolLM2-135M",
    "prefill": "Prefill of SmolLM2-135M",
    "gguf": "GGUF models and batches",
    "first": "First step, with empty caches",
    "peak": "Peak memory",
    "kernels": "Kernels",
    "sizes": "Changing sizes, and steps without TinyJit",
    "loops": "Loops and transforms",
    "tiles": "Attention and tile kernels",
    "ops": "Linear algebra, signals and images",
    "export": "Exports to C",
    "overhead": "Overheads",
    "beam": "BEAM=2 over the default plan",
}
PANELS = (
    ("whole runs", "train", "steps", "models"),
    ("onnx", "decode", "prefill", "gguf"),
)
AVERAGED = (*MEAN_GOALS, "steps")  # the groups whose rows are alike enough for a mean
TABLE, CHART = "performance-table.md", "performance.svg"

# The chart brings its own background, so that it reads the same on light and dark pages.
PAPER, INK, FAINT, AHEAD, BEHIND = "#ffffff", "#1f2328", "#d8dee4", "#2f6fb7", "#d9730d"
LINE_INCHES, PANEL_INCHES = 0.17, 7.2

Groups = dict[str, list[Figure]]


def write(results: Results, names: Sequence[str], folder: Path) -> list[Path]:
    """Only the rows in `names` are shown, in that order."""
    figures = results.figures(names)
    groups = {group: [each for each in figures if each.group == group] for group in TITLES}
    groups = {group: members for group, members in groups.items() if members}
    if not groups or results.limits is None:
        raise ValueError(f"{results.path} has none of these rows. Run them first")
    machine = (
        f"{results.limits.cpu}, {results.threads} threads: "
        f"{results.limits.flops_per_second / 1e9:.0f} GFLOP/s in FMA, "
        f"{results.limits.bytes_per_second / 1e9:.0f} GB/s read from memory"
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TABLE).write_text(table(groups, machine), encoding="utf-8")
    _chart(groups, machine, folder / CHART)
    return [folder / TABLE, folder / CHART]


def _mean(figures: list[Figure]) -> str:
    return f"geometric mean {mean_ratio(figures):.2f}"


def _label(figure: Figure) -> str:
    return figure.row + (f" on {figure.engine}" if figure.engine != CPU.name else "")


def table(groups: Groups, machine: str) -> str:
    lines = ["# Benchmark table", "", f"{machine}."]
    lines += [
        "Over 1 we are ahead, and a ratio under 1 is bold. See [the method](performance.md#method)."
    ]
    for group, figures in groups.items():
        has_limits = any(figure.limit for figure in figures)
        heads = ["Work", "Ours", "Against", "Theirs", "Ratio"] + ["Share of the limit"] * has_limits
        lines += ["", f"## {TITLES[group]}", ""]
        if group in AVERAGED:
            lines += [f"Over {len(figures)} rows: {_mean(figures)}.", ""]
        lines += [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
        for figure in figures:
            ours, theirs = (
                f"{amount / MIB:.0f} MiB" if group == "peak" else duration(amount)
                for amount in (figure.ours, figure.theirs)
            )
            ratio = f"{figure.ratio:.2f}" if _is_ahead(figure) else f"**{figure.ratio:.2f}**"
            cells = [_label(figure), ours, figure.rival, theirs, ratio]
            lines.append(f"| {' | '.join(cells + [share_of_limit(figure)] * has_limits)} |")
    return "\n".join([*lines, ""])


def _is_ahead(figure: Figure) -> bool:
    return round(figure.ratio, 2) >= 1


def _chart(groups: Groups, machine: str, path: Path) -> None:
    """Of whole jobs only, if there are any."""
    import matplotlib
    from matplotlib.figure import Figure as Sheet

    raced = {name: [x for x in own if x.rival != THE_LIMIT] for name, own in groups.items()}
    panels = [{name: raced[name] for name in panel if raced.get(name)} for panel in PANELS]
    panels = [panel for panel in panels if panel] or [groups]
    lines = max(sum(len(figures) + 1 for figures in panel.values()) for panel in panels)
    # A fixed salt and no date, so that the same results give the same file.
    style = {"font.size": 8, "svg.hashsalt": "bench", "text.color": INK, "text.parse_math": False}
    style["svg.fonttype"] = "none"  # text stays text, and the file small
    with matplotlib.rc_context(style):
        size = (PANEL_INCHES * len(panels), 1.3 + LINE_INCHES * lines)
        sheet = Sheet(size, facecolor=PAPER, layout="constrained")
        for axes, panel in zip(
            sheet.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            _draw(axes, panel, lines)
        sheet.suptitle(f"Our speed over the fastest peer's, which is named on the right\n{machine}")
        sheet.savefig(path, metadata={"Date": None})


def _draw(axes: Any, groups: Groups, lines: int) -> None:
    """A bar from 1 to each ratio, below a line for its group's title."""
    shown: dict[int, Figure] = {}
    line = 0
    for group, figures in groups.items():
        title = TITLES[group] + (f": {_mean(figures)}" if group in AVERAGED else "")
        place, backing = axes.get_yaxis_transform(), {"color": PAPER, "pad": 1}
        style = {"va": "center", "ha": "center", "weight": "bold", "in_layout": False}
        axes.text(0.5, line, title, transform=place, bbox=backing, **style)
        shown |= dict(enumerate(figures, line + 1))
        line += len(figures) + 1

    for at, figure in shown.items():
        axes.barh(at, figure.ratio - 1, 0.7, left=1, color=AHEAD if _is_ahead(figure) else BEHIND)
    values = [1, *(figure.ratio for figure in shown.values())]
    low, high = min(values) / 1.2, max(values) * 1.2
    powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    axes.set(xscale="log", xlim=(low, high), ylim=(lines - 0.4, -0.7), axisbelow=True)
    axes.set_xticks(
        [2.0**power for power in powers], [str(Fraction(2) ** power) for power in powers]
    )
    axes.set_yticks(list(shown), [_label(figure) for figure in shown.values()])
    ratios = axes.secondary_yaxis("right")
    ratios.set_yticks(list(shown), [f"{each.ratio:.2f}x {each.rival}" for each in shown.values()])
    axes.minorticks_off()
    axes.grid(axis="x", color=FAINT)
    axes.axvline(1, color=INK, linewidth=0.8, zorder=2)
    axes.tick_params(labeltop=True)
    for side in (axes, ratios):
        side.tick_params(length=0, colors=INK)
        side.spines[:].set_visible(False)
