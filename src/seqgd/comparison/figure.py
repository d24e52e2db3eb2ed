"""The figure of a comparison: loss and accuracy against row-gradients."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from seqgd.comparison.methods import TITLES
from seqgd.comparison.running import Comparison, Entry
from seqgd.comparison.summary import kept
from seqgd.report import style
from seqgd.utils.arrays import Floats

_RESOLUTION = 1e-12
"""A loss within this share of the optimum's differs from it only by rounding."""
_COLOURS = (*style.PALETTE, "#7B4F2C", style.INK, "#8A8A1E", "#5B3A9B")
_MARKERS = (*style.MARKERS, "X", "*", "<", "p")
_LEVELS = {"max_margin": ":", "streaming_lda": "-.", "nearest_mean": (0, (6, 4))}
"""The references that minimise no loss have these dashes. Only their accuracy is drawn."""


def draw(comparison: Comparison) -> Figure:
    """Draw the loss and the accuracy side by side, with the references as level lines."""
    figure, size = Figure(), (8.4, 4.4)
    left, right = (style.new_axes(size, figure=figure) for _ in range(2))
    grid = figure.add_gridspec(1, 2, wspace=0.06)
    low, high = _span(comparison)
    for ax, place in zip((left, right), (grid[0], grid[1]), strict=True):
        ax.set_subplotspec(place)
        ax.set(xscale="log", xlabel="Row-gradients", xlim=(low, high))
        if high < 100 * low:  # Powers of ten alone could leave the axis with one label, or none.
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:,.0f}" if high < 1e7 else "{x:.0e}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    _draw_loss(left, comparison)
    measure = "test_accuracy" if comparison.tested else "accuracy"
    _draw_entries(right, comparison, {it.key: it.curves[measure] for it in comparison.entries})
    right.set_ylabel("Test accuracy" if comparison.tested else "Training accuracy")
    right.yaxis.set_major_formatter(PercentFormatter(1.0))
    figure.legend(
        handles=right.get_lines(), loc="outside lower center", ncols=3, fontsize=8.5, frameon=False
    )
    return figure


def _span(comparison: Comparison) -> tuple[float, float]:
    """Return the limits of the cost's axis, from the first cycle to the budget."""
    spent = np.concatenate([entry.curves["row_gradients"] for entry in comparison.methods])
    return spent[spent > 0].min() / 1.5, max(comparison.budget, spent.max()) * 1.5


def _draw_loss(ax: Axes, comparison: Comparison) -> None:
    """Draw the loss above the optimum if there is one, since that tells the methods apart."""
    losses = {
        entry.key: entry.curves["loss"] for entry in comparison.entries if entry.key not in _LEVELS
    }
    above = "optimum" in losses
    least = float(losses.pop("optimum")[0]) if above else 0.0
    ax.set(yscale="log", ylabel="Joint loss above the pooled optimum" if above else "Joint loss")
    floor = max(_RESOLUTION * least, 1e-100)
    shown = {key: np.clip(loss - least, floor / 10, 1e100) for key, loss in losses.items()}
    _draw_entries(ax, comparison, shown)
    # A curve that reaches the optimum leaves by the bottom, where a floor would look like a stall.
    low, high = ax.get_ylim()
    if not above:  # Newton's loss then falls by decades a cycle, and would flatten all the others.
        floor = max(floor, min(np.nanmin(shown[key]) for key in shown if key != "newton") / 10)
    ax.set_ylim(max(low, floor), max(high, 10 * floor))


def _draw_entries(ax: Axes, comparison: Comparison, values: dict[str, Floats]) -> None:
    for entry in comparison.methods:
        index, spent = list(TITLES).index(entry.key), entry.curves["row_gradients"]
        # Staggered markers keep a line visible where another lies on top of it.
        every = (0.018 * index, 0.15) if (spent > 0).sum() > 5 else None
        ax.plot(
            spent[spent > 0],
            values[entry.key][spent > 0],
            color=_COLOURS[index],
            linewidth=1.4,
            marker=_MARKERS[index],
            markersize=4.5,
            markevery=every,
            label=_label(entry),
            zorder=12 - index,
        )
    for entry in comparison.references:
        if entry.key in values:
            dashes = _LEVELS.get(entry.key, "--")
            colour = style.GREY if entry.key in _LEVELS else style.INK
            ax.axhline(values[entry.key][0], c=colour, ls=dashes, lw=1.2, label=_label(entry))


def _label(entry: Entry) -> str:
    return f"{TITLES[entry.key]} ({'diverged' if entry.diverged else f'keeps {kept(entry)}'})"
