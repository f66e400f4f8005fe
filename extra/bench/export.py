"""From saved results to a Markdown table and an SVG chart, for docs/performance.md."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from extra.bench.engines import CPU
from extra.bench.report import MIB, duration, share_of_limit
from extra.bench.results import MEAN_GOALS, Figure, Results, mean_ratio

TITLES = {
    "kernels": "Kernels",
    "train": "Training steps",
    "peak": "Peak memory in training",
    "models": "Whole models",
    "decode": "Decoding SmolLM2-135M",
    "prefill": "Prefill of SmolLM2-135M",
    "overhead": "Overheads",
    "first": "First step, with empty caches",
    "beam": "BEAM=2 over the default plan",
}
TABLE, CHART = "performance-table.md", "performance.svg"

# The chart brings its own background, so that it reads the same on light and dark pages.
PAPER, INK, FAINT, MET, MISSED = "#ffffff", "#1f2328", "#d8dee4", "#2f6fb7", "#d9730d"
LINE_INCHES, PANEL_INCHES = 0.17, 6.2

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


def _mean(group: str, figures: list[Figure]) -> str:
    return f"geometric mean {mean_ratio(figures):.2f}, goal {MEAN_GOALS[group]}"


def _label(figure: Figure) -> str:
    return figure.row + (f" on {figure.engine}" if figure.engine != CPU.name else "")


def table(groups: Groups, machine: str) -> str:
    lines = [f"{machine}. Over 1 we are ahead, and a ratio in bold misses its goal."]
    for group, figures in groups.items():
        has_limits = any(figure.limit for figure in figures)
        heads = ["Work", "Ours", "Rival", "Its", "Ratio", "Goal"] + [
            "Share of the limit"
        ] * has_limits
        lines += ["", f"### {TITLES[group]}", ""]
        if group in MEAN_GOALS:
            lines += [f"Over {len(figures)} rows: {_mean(group, figures)}.", ""]
        lines += [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
        for figure in figures:
            ours, theirs = (
                f"{amount / MIB:.0f} MiB" if group == "peak" else duration(amount)
                for amount in (figure.ours, figure.theirs)
            )
            ratio = f"{figure.ratio:.2f}" if figure.is_met else f"**{figure.ratio:.2f}**"
            cells = [_label(figure), ours, figure.rival, theirs, ratio, f"{figure.goal:.2g}"]
            lines.append(f"| {' | '.join(cells + [share_of_limit(figure)] * has_limits)} |")
    return "\n".join([*lines, ""])


def _chart(groups: Groups, machine: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure as Sheet
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    kernels = {group: figures for group, figures in groups.items() if group == "kernels"}
    others = {group: figures for group, figures in groups.items() if group != "kernels"}
    panels = [panel for panel in (kernels, others) if panel]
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
        keys = [
            Patch(color=MET, label="meets its goal"),
            Patch(color=MISSED, label="misses its goal"),
            Line2D([], [], color=INK, linestyle=":", label="goal"),
        ]
        sheet.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        sheet.savefig(path, metadata={"Date": None})


def _draw(axes: Any, groups: Groups, lines: int) -> None:
    """A bar from 1 to each ratio, below a line for its group's title."""
    shown: dict[int, Figure] = {}
    line = 0
    for group, figures in groups.items():
        title = TITLES[group] + (f": {_mean(group, figures)}" if group in MEAN_GOALS else "")
        place, backing = axes.get_yaxis_transform(), {"color": PAPER, "pad": 1}
        axes.text(0, line, title, transform=place, va="center", weight="bold", bbox=backing)
        shown |= dict(enumerate(figures, line + 1))
        line += len(figures) + 1

    for at, figure in shown.items():
        axes.barh(at, figure.ratio - 1, 0.7, left=1, color=MET if figure.is_met else MISSED)
        axes.plot([figure.goal] * 2, [at - 0.5, at + 0.5], color=INK, linestyle=":")
    values = [value for figure in shown.values() for value in (figure.ratio, figure.goal, 1)]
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
