"""The plot: the box sizes, the selected anchor set beside the others, and the sweep."""

import io
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager, get_font
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from boxwright.anchors.report import AnchorReport, AnchorSet
from boxwright.text import escape_controls, format_names, truncate_text

_LEVEL_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")  # Okabe-Ito
_MARKERS = {"fitted": ("D", "k"), "current": ("x", "#c1272d"), "spread": ("s", "k")}
_DENSITY = LinearSegmentedColormap.from_list("density", ["#e8ebef", "#3d4752"])
_MAX_DOT_COUNT = 1500
_BINS = 72
# In inches. The page crops each panel, and one of this size has legible labels on a phone.
_PANEL_SIDE = 4.0
_TITLE_HEIGHT = 0.55
_AXES_IN_PANEL = (0.17, 0.13, 0.79, 0.79)  # left, bottom, width and height
_WIDE_RANGE = 300  # above this ratio of sizes, three labels per decade overlap


def draw_plot(report: AnchorReport, sizes: NDArray[Any], format_name: str) -> bytes:
    """Draw a row of square panels under a title. `sizes` is (N, 2), in input pixels."""
    panel_count, figure_height = 3 if report.sweep else 2, _PANEL_SIDE + _TITLE_HEIGHT
    figure = Figure(figsize=(_PANEL_SIDE * panel_count, figure_height), dpi=140)
    left, bottom, width, height = _AXES_IN_PANEL
    scale = np.tile([1 / panel_count, _PANEL_SIDE / figure_height], 2)
    axes = [
        figure.add_axes(tuple(scale * (index + left, bottom, width, height)))
        for index in range(panel_count)
    ]
    title, families = _select_fonts(_format_title(report))
    figure.suptitle(title, size="medium", weight="bold", family=families, parse_math=False)
    _draw_density(axes[0], report, sizes)
    _draw_rectangles(axes[1], report)
    if report.sweep:
        _draw_sweep(axes[2], report)
    output = io.BytesIO()
    figure.savefig(output, format=format_name, metadata={"Date": None, "Creator": "Boxwright"})
    return output.getvalue()


def _select_fonts(text: str) -> tuple[str, list[str]]:
    """Select installed font families that cover `text`, and escape any character that none has."""
    families, missing = ["DejaVu Sans"], {char for char in text if not char.isascii()}
    fonts = [font for font in fontManager.ttflist if not font.name.startswith("Last Resort")]
    for name in dict.fromkeys([*families, *(font.name for font in fonts)]) if missing else ():
        font = get_font(fontManager.findfont(FontProperties(family=[name], weight="bold")))
        if covered := {char for char in missing if font.get_char_index(ord(char))}:
            families.append(name)
            missing -= covered
    return "".join(ascii(char)[1:-1] if char in missing else char for char in text), families


def _get_anchor_sets(report: AnchorReport) -> dict[str, AnchorSet]:
    sets = {"fitted": report, "current": report.baseline, "spread": report.spread}
    return {name: anchor_set for name, anchor_set in sets.items() if anchor_set}


def _format_title(report: AnchorReport) -> str:
    names = report.options.split
    split = f" ({truncate_text(escape_controls(format_names(names)), 30)})" if names else ""
    scores = ", ".join(
        f"{(item.assignment and item.assignment.placed_iou) or item.fit.mean_iou:.3f} {name}"
        for name, item in _get_anchor_sets(report).items()
    )
    if report.holdout and not report.grid:  # a grid is scored by placed IoU, which a Fit lacks
        spread_fit = report.spread.holdout_fit if report.spread else None
        fits = (report.holdout.fit, report.holdout.baseline_fit, spread_fit)
        scores += ". Held out: " + ", ".join(f"{fit.mean_iou:.3f}" for fit in fits if fit)
    measure = "Placed IoU" if report.grid and report.assignment else "Mean IoU"
    return (
        f"Verdict: {report.verdict.recommendation}, on {report.dataset.boxes:,} boxes{split}\n"
        f"{measure}: {scores}"
    )


def _draw_density(axes: Axes, report: AnchorReport, sizes: NDArray[Any]) -> None:
    anchor_sets, selected = _get_anchor_sets(report), report.selected
    anchors = np.concatenate([anchor_set.anchors for anchor_set in anchor_sets.values()])
    low = max(min(sizes.min(), anchors.min()), 0.5) / 1.3
    high = max(sizes.max(), anchors.max()) * 1.3
    if len(sizes) <= _MAX_DOT_COUNT:
        axes.plot(*sizes.T, "o", markersize=3, color="#66717d", alpha=0.5, mew=0, label="boxes")
    else:
        position = np.log(np.maximum(sizes.T, low) / low, dtype=np.float32)
        column, row = (position * np.float32(_BINS / np.log(high / low))).astype(np.int32)
        counts = np.bincount(row * _BINS + column, minlength=_BINS**2).reshape(_BINS, _BINS)
        edges = np.geomspace(low, high, _BINS + 1)
        axes.pcolormesh(edges, edges, counts, cmap=_DENSITY, norm=LogNorm(1), rasterized=True)
    for name, anchor_set in anchor_sets.items():
        if anchor_set is not selected:
            marker, color = _MARKERS[name]
            axes.plot(*anchor_set.anchors.T, marker, ms=7, mew=1.5, mfc="none", c=color, label=name)
    for level, color in zip(selected.levels, cycle(_LEVEL_COLORS)):
        label = f"{report.selected_name}, stride {level.stride}"
        axes.plot(*selected.anchors[level.mask].T, "o", ms=8, color=color, mec="w", label=label)
    axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
    axes.set(title="Box sizes and anchors", xlabel="width (input px)", ylabel="height (input px)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3) if high / low > _WIDE_RANGE else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    _add_legend(axes)


def _draw_rectangles(axes: Axes, report: AnchorReport) -> None:
    anchors = report.selected.anchors
    for level, color in zip(report.selected.levels, cycle(_LEVEL_COLORS)):
        for width, height in anchors[level.mask].tolist():
            corner = (-width / 2, -height / 2)
            axes.add_patch(Rectangle(corner, width, height, fill=False, color=color, linewidth=1.8))
    limit = anchors.max() * 0.54
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    axes.set(title=f"{report.selected_name.capitalize()} anchors, to scale", xlabel="input px")


def _draw_sweep(axes: Axes, report: AnchorReport) -> None:
    by_iou = report.options.metric == "iou"
    metric, label = ("mean_iou", "mean IoU") if by_iou else ("ratio_fitness", "ratio fitness")
    scores = [getattr(point.fit, metric) for point in report.sweep]
    axes.plot([point.k for point in report.sweep], scores, "o-", label="fitted")
    if report.baseline:
        score = getattr(report.baseline.fit, metric)
        axes.axhline(score, color=_MARKERS["current"][1], linestyle="--", label="current")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title="Fit against k", xlabel="k", ylabel=label)
    axes.grid(alpha=0.3)
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="lower right", fontsize=9, handlelength=1, labelspacing=0.2, framealpha=0.6)
