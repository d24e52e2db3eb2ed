"""The figures of an evaluation, which are its ROC curves and its calibration."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from seqgd.errors import InputError
from seqgd.report import style
from seqgd.report.drawing import MAX_POINTS, Drawing
from seqgd.report.gallery import Figures
from seqgd.report.lettering import shortened, verbatim
from seqgd.utils.arrays import Floats

if TYPE_CHECKING:
    from seqgd.measures.evaluation import Evaluation


def figures_of(evaluation: Evaluation) -> Figures:
    return {"roc": partial(roc, evaluation), "calibration": partial(calibration, evaluation)}


def roc(evaluation: Evaluation) -> Drawing:
    """Draw the ROC curve of all rows and of each task, or else of each of three or more classes."""
    curves, overall = evaluation.overall.roc_curves(), evaluation.overall.measures
    if not curves:
        raise InputError("An ROC curve needs rows of two classes.")
    ax = _unit_square("false positive rate", "true positive rate")
    handles: list[Artist] = []
    caption = "Each point is a threshold, and the diagonal is chance."
    if len(evaluation.classes) == 2:
        handles += _draw_curve(ax, curves[1], "all rows", color=style.INK, zorder=3)
        rates = overall["confusion"][:, 1] / overall["confusion"].sum(axis=1)
        handles += ax.plot(*rates, "o", color=style.INK, zorder=4, label="threshold in use")
        tasks = evaluation.by_task if len(evaluation.by_task) > 1 else {}
        parts = {name: each[1] for name, part in tasks.items() if (each := part.roc_curves())}
    else:
        parts = {str(evaluation.classes[each]): curve for each, curve in curves.items()}
        caption += " Each class is set against the rest."
    names = shortened(list(parts), 16)
    for place, (name, curve) in enumerate(zip(names, parts.values(), strict=True)):
        if len(parts) <= len(style.PALETTE):
            handles += _draw_curve(ax, curve, name, color=style.PALETTE[place], linewidth=1.1)
        else:
            _draw_curve(ax, curve, None, color=style.BLUE, linewidth=0.7, alpha=0.5)
    if len(parts) > len(style.PALETTE):
        kind = "tasks" if len(evaluation.classes) == 2 else "classes"
        caption += f" The thin lines are the {len(parts):,} {kind}."
    style.legend(ax, handles, "lower right")
    return Drawing(ax, "ROC", caption)


def calibration(evaluation: Evaluation) -> Drawing:
    """Draw how often an outcome came, against the probability that the model gave it."""
    bins = evaluation.overall.measures["calibration"]
    if bins is None:
        raise InputError("Calibration needs probabilities, which a custom loss does not give.")
    keys = ("rows", "predicted", "observed")
    rows, predicted, observed = (np.array([each[key] for each in bins]) for key in keys)
    if len(evaluation.classes) == 2:
        name = shortened([str(evaluation.classes[1])])[0]
        ax = _unit_square(f"predicted probability of {name}", f"share that is {name}")
    else:
        ax = _unit_square("probability of the predicted class", "share that is right")
    ax.plot(predicted, observed, color=style.BLUE, linewidth=1)
    ax.scatter(
        predicted,
        observed,
        s=12 + 170 * rows / rows.max(),
        color=style.BLUE,
        zorder=3,
        clip_on=False,
    )
    caption = (
        "Rows are grouped by tenths of probability, and a larger point holds more: "
        f"from {rows.min():,} to {rows.max():,}. A calibrated model keeps to the diagonal."
    )
    return Drawing(ax, "Calibration", caption)


def _draw_curve(
    ax: Axes, curve: tuple[Floats, Floats], name: str | None, **look: Any
) -> list[Artist]:
    false, true = curve
    label = None if name is None else f"{name}: AUC {np.trapezoid(true, false):.3f}"
    # The sum of the two rates only rises along the curve, so equal steps in it keep the shape.
    kept = np.unique(np.rint((false + true) * MAX_POINTS / 2), return_index=True)[1]
    kept = np.append(kept, len(false) - 1)
    return list(ax.plot(false[kept], true[kept], label=label, **look))


def _unit_square(across: str, up: str) -> Axes:
    ax = style.new_axes((style.SIZE[0], 4.4))
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", linewidth=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    verbatim([ax.set_xlabel(across), ax.set_ylabel(up)])
    return ax
