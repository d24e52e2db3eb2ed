"""These sections show the limits, the loss rate and forgetting in cyclic order."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.artist import Artist

from seqgd.api import sequential_max_margin
from seqgd.report import curves, geometry, heatmaps, limits, scales, style
from seqgd.report.drawing import PREDICTED, Drawing, Series, guide
from seqgd.report.figures import draw
from seqgd.reproduce import checks
from seqgd.reproduce.examples import STEPS, Example
from seqgd.reproduce.results import AngleCheck, Check, Section, panel, panels_of
from seqgd.run import outcome_of, results_of
from seqgd.theory.trajectory import angles
from seqgd.utils.arrays import Floats
from seqgd.utils.tables import number
from seqgd.utils.text import whole

_PROJECTION_CYCLES = 1_000


def convergence(title: str, example: Example) -> Section:
    """Show Sequential GD beside each task alone, pooled GD and Sequential Max-Margin."""
    run, alone, pooled = example.run, example.alone(), example.pooled()
    projected = sequential_max_margin(
        example.tasks, cycles=_PROJECTION_CYCLES, intercept=example.intercept, start=example.start
    )
    tasks = len(example.tasks.names)
    text = (
        f"{_setting(example)} Each task alone turns toward its own max-margin direction, yet "
        "taken in turn they reach the joint one, ŵ, as gradient descent on the pooled rows does. "
        "Sequential Max-Margin, which projects onto one task's constraints after another, fits "
        "every row too, but ends elsewhere."
    )
    found = [
        *checks.limits(example.name, [run], example.analysis),
        checks.starts_elsewhere(example.name, run, _target(example)),
        checks.verdicts(example.name, run),
        *baseline_checks(example, alone, pooled, projected),
    ]
    panels = [
        panel(_comparison(example, [*alone, pooled], projected[tasks - 1 :: tasks])),
        *panels_of(example.run, geometry.path, limits.residual),
        panel(_margin(example)),
    ]
    return Section(title, text, found, panels)


def loss_rate(title: str, example: Example) -> Section:
    name, run = example.name, example.run
    text = (
        "The same run. The paper bounds the loss by a constant times ln²J / J. seqgd's own "
        "forecast is sharper: J·L tends to ‖ŵ‖² / (ηK)."
    )
    found = [checks.loss_rate(name, run), checks.loss_forecast(name, [run], example.analysis)]
    panels = panels_of(example.run, curves.loss, partial(curves.loss, scaled=True))
    return Section(title, text, found, panels)


def forgetting(title: str, example: Example) -> Section:
    alignment = example.analysis.alignment
    assert alignment is not None
    text = (
        f"The same run, whose tasks have A⁺ = {number(alignment.positive)} and "
        f"A⁻ = {number(alignment.negative)}."
    )
    found = checks.forgetting(example.name, example.run, example.analysis)
    panels = panels_of(example.run, partial(curves.forgetting, scaled=True), heatmaps.alignment)
    return Section(title, text, found, panels)


def forgetting_by_split(title: str, opposed: Example, aligned: Example) -> Section:
    text = (
        f"{_setting(opposed)} {aligned.about}. The paper bounds "
        "forgetting by the negative alignment A⁻ and transfer by the positive one, A⁺; the bounds "
        "here are seqgd's form of that for a finite run. Late in training only the support "
        "vectors count, and these are opposed in both splits, so the aligned tasks also end by "
        f"forgetting: here from about cycle {number(checks.turning_cycle(aligned.run), 2)}."
    )
    found = [
        *checks.forgetting(opposed.name, opposed.run, opposed.analysis),
        checks.always_forgets(opposed.name, opposed.run),
        *checks.forgetting(aligned.name, aligned.run, aligned.analysis),
        checks.changes_sign(aligned.name, aligned.run),
    ]
    panels = [
        panel(draw(painter, results_of(example.run)), f"{example.name} tasks")
        for painter in (geometry.boundaries, partial(curves.forgetting, scaled=True))
        for example in (opposed, aligned)
    ]
    return Section(title, text, found, panels)


def baseline_checks(
    example: Example, alone: Sequence[Example], pooled: Example, projected: Floats
) -> list[Check]:
    """Check where the other methods end. `projected` is Sequential Max-Margin after each stage."""
    name, target = example.name, _target(example)
    ends, last = np.array([each.run.weights for each in alone]), projected[-1]
    own = max(angles(each.run.weights[None], _target(each))[0] for each in alone)
    last_cycle = projected[-len(alone) - 1 :]
    moving = np.linalg.norm(last_cycle - last, axis=1).max() / np.linalg.norm(last)
    return [
        AngleCheck(
            f"{name}.alone_own",
            "Each task alone turns toward its own direction",
            "largest last angle to it, in radians",
            own,
            at_most=3 * checks.NEAR,
        ),
        AngleCheck(
            f"{name}.alone_joint",
            "No task alone reaches ŵ",
            "smallest last angle, in radians",
            angles(ends, target).min(),
            at_least=10 * checks.NEAR,
        ),
        AngleCheck(
            f"{name}.pooled",
            "Pooled GD turns toward ŵ",
            "last angle, in radians",
            angles(pooled.run.weights[None], target)[0],
            at_most=checks.NEAR,
        ),
        Check(
            f"{name}.max_margin_settles",
            "Sequential Max-Margin comes to rest, so it fits every task",
            f"relative movement within cycle {len(projected) // len(alone):,}",
            moving,
            at_most=1e-5,
            source="seqgd",
        ),
        AngleCheck(
            f"{name}.max_margin_elsewhere",
            "Sequential Max-Margin does not reach ŵ",
            "last angle, in radians",
            angles(last[None], target)[0],
            at_least=3 * checks.NEAR,
        ),
    ]


def _target(example: Example) -> Floats:
    assert example.analysis.max_margin_weights is not None
    return example.analysis.max_margin_weights


def _setting(example: Example) -> str:
    plan = outcome_of(example.run).plan
    return (
        f"{example.about} ({sum(plan.rows):,} rows, {plan.shape[1]} weights). Training takes "
        f"{whole(example.cycles)} cycles with K = {STEPS}, at the certified step size "
        f"η = {number(plan.step_size)}."
    )


def _comparison(example: Example, others: Sequence[Example], projected: Floats) -> Drawing:
    """Draw each method's angle to ŵ. `projected` is Sequential Max-Margin after each cycle."""
    ax, target = style.new_axes(), _target(example)
    scales.cycle_axis(ax, compress_to=example.cycles)
    ax.set_ylabel(r"angle to $\hat w$ (degrees)")
    handles: list[Artist] = []
    for place, each in enumerate([example, *others]):
        series = Series.of(results_of(each.run))
        degrees = np.degrees(angles(series.records["weights"], target))
        own = {"label": "Sequential GD", "zorder": 3}
        look = {"label": each.name, **series.look(place - 1), "markersize": 5} if place else own
        handles.append(series.trace(ax, degrees, **look))
    degrees = np.degrees(angles(projected, target))
    cycles, label = np.arange(1, len(degrees) + 1), "Sequential Max-Margin"
    handles += ax.plot(cycles, degrees, "X-", color=style.RED, markevery=[-1], ms=7, label=label)
    ax.plot([cycles[-1], float(example.cycles)], degrees[[-1, -1]], ":", color=style.RED, lw=1)
    style.legend(ax, [*handles, *series.key()])
    caption = (
        "Each gradient method runs at its own certified step size. Sequential Max-Margin rests at "
        f"{number(degrees[-1], 3)}°; the cross marks its last cycle."
    )
    return Drawing(ax, "Angle to the joint max-margin direction", caption)


def _margin(example: Example) -> Drawing:
    ax, series = style.new_axes(), Series.of(results_of(example.run))
    scales.cycle_axis(ax)
    ax.set_ylabel("smallest margin")
    margins, cycles = series.records["min_margin"], series.cycles
    handles = [series.trace(ax, margins, label="smallest margin")]
    slope = margins[-1] + np.log(cycles / cycles[-1])
    handles.append(guide(ax, cycles, slope, label="ln J + constant", **PREDICTED))
    style.legend(ax, [*handles, *series.key()])
    return Drawing(ax, "Margins", "The least of y·x·w over all rows comes to grow like ln J.")
