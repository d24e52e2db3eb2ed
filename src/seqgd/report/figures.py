"""This module lists the figures of a run."""

from collections.abc import Callable
from functools import partial

import numpy as np

from seqgd.measures.results import Results
from seqgd.report import curves, geometry, heatmaps, limits, style
from seqgd.report.answer import coefficient_rows
from seqgd.report.drawing import Canvas, Drawing
from seqgd.report.forest import forest
from seqgd.report.gallery import Figures

Painter = Callable[[Results, Canvas], Drawing]

FIGURES: dict[str, Painter] = {
    "loss": curves.loss,
    "forgetting": curves.forgetting,
    "loss-scaled": partial(curves.loss, scaled=True),
    "forgetting-scaled": partial(curves.forgetting, scaled=True),
    "direction": limits.direction,
    "residual": limits.residual,
    "alignment": heatmaps.alignment,
    "accuracy": heatmaps.accuracy,
    "path": geometry.path,
    "boundaries": geometry.boundaries,
}
"""The keys are the names of the exported files, and their order is that of the page."""


def draw(painter: Painter, run: Results, canvas: Canvas = style.new_axes) -> Drawing:
    """Draw a figure without NumPy's warnings, since the values of a diverged run overflow."""
    with np.errstate(all="ignore"):
        return painter(run, canvas)


def figures_of(run: Results) -> Figures:
    painted = {name: partial(draw, painter, run) for name, painter in FIGURES.items()}
    return {
        **painted,
        "coefficients": lambda: forest(coefficient_rows(run), encoding=run.outcome.plan.encoding),
    }
