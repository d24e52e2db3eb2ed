"""These sections show separable tasks in random order, by many seeds and by their mean path."""

from functools import partial

import numpy as np

from seqgd.api import train
from seqgd.report import curves, limits, scales, style
from seqgd.report.drawing import PREDICTED, Drawing, guide
from seqgd.reproduce import checks
from seqgd.reproduce.examples import STEPS, Example
from seqgd.reproduce.results import Section, panel, panels_of
from seqgd.run import outcome_of
from seqgd.theory.trajectory import angles, residuals
from seqgd.utils.arrays import Floats
from seqgd.utils.tables import number
from seqgd.utils.text import whole

_SEEDS = 100
_CYCLES = 50_000
_STEPPED_CYCLES = 10_000
"""One seed is stepped this far beside the mean path, to a cycle on the grid of records."""


def random_order(title: str, example: Example) -> Section:
    """Step many seeds, which share the first one's analysis and step size."""
    in_random_order = partial(
        train, example.tasks, steps=STEPS, cycles=_CYCLES, order="random", start=example.start
    )
    runs = [in_random_order(step_size="theory")]
    step_size, analysis = runs[0].step_size, runs[0].analysis
    assert step_size is not None
    runs += [
        in_random_order(step_size=step_size, seed=seed, analyze=False) for seed in range(1, _SEEDS)
    ]
    assert analysis is not None
    assert analysis.forecast is not None
    target = analysis.max_margin_weights
    assert target is not None
    text = (
        f"The tasks of the first section, with each stage's task drawn at random: {_SEEDS} seeds, "
        f"each stepped through {whole(_CYCLES)} cycles at the step size certified for this order, "
        f"η = {number(step_size)}. The claims hold with probability 1, so each check takes "
        "the worst seed."
    )
    found = [
        *checks.limits("random", runs, analysis),
        checks.loss_forecast("random", runs, analysis),
    ]
    records = [outcome_of(run).records[1:] for run in runs]
    cycles = records[0]["cycle"]
    losses = np.array([each["task_loss"].sum(axis=1) for each in records])
    degrees = np.degrees([angles(each["weights"], target) for each in records])
    rho = [residuals(STEPS, cycles, each["weights"], target) for each in records]
    limit = np.full(len(cycles), analysis.forecast.loss)
    drawings = [
        _band(cycles, losses, "loss $L$", "Loss", limit / cycles),
        _band(cycles, cycles * losses, r"$J \cdot L$", "Loss, times the cycles", limit),
        _band(cycles, degrees, r"angle to $\hat w$ (degrees)", "Angle to ŵ"),
        _band(cycles, np.linalg.norm(rho, axis=2), "norm of ρ", "The residual ρ"),
    ]
    return Section(title, text, found, [panel(drawing, "random order") for drawing in drawings])


def mean_path(title: str, example: Example) -> Section:
    """Fast-forward the mean path, since the certified step is too small to step through."""
    in_random_order = partial(
        train, example.tasks, steps=STEPS, intercept=example.intercept, order="random"
    )
    run = in_random_order(cycles=example.cycles, step_size="theory", fast_forward=True)
    analysis, name = run.analysis, f"{example.name}_random"
    assert analysis is not None
    assert run.step_size is not None
    stepped = in_random_order(
        cycles=_STEPPED_CYCLES, step_size=run.step_size, record="last", analyze=False
    )
    text = (
        f"The same tasks, with each stage's task drawn at random, for {whole(example.cycles)} "
        f"cycles at the step size certified for this order, η = {number(run.step_size)}. Nobody "
        "can step through so many draws. Past the first cycles the curves follow the mean path "
        "over all orders, and are not one seed's own. The spread is the expected distance from "
        "that path to a seed's weights."
    )
    found = [
        *checks.limits(name, [run], analysis),
        checks.loss_forecast(name, [run], analysis),
        checks.verdicts(name, run),
        *checks.spread(name, run, stepped),
    ]
    painters = curves.loss, partial(curves.loss, scaled=True), limits.direction, limits.residual
    return Section(title, text, found, panels_of(run, *painters))


def _band(
    cycles: Floats, values: Floats, label: str, title: str, forecast: Floats | None = None
) -> Drawing:
    """Draw the median and the range over seeds of `values`, which is seeds × cycles."""
    ax = style.new_axes()
    scales.cycle_axis(ax)
    scales.log_axis(ax, label)
    ax.plot(cycles, np.median(values, axis=0), color=style.INK, linewidth=1.3, label="median")
    for tail, name in ((0.25, "middle half"), (0, f"all {len(values)} seeds")):
        low, high = np.quantile(values, [tail, 1 - tail], axis=0)
        shade = 0.5 if tail else 0.2
        ax.fill_between(cycles, low, high, color=style.BLUE, alpha=shade, lw=0, label=name)
    if forecast is not None:
        guide(ax, cycles, forecast, label="forecast", **PREDICTED)
    style.legend(ax)
    return Drawing(ax, title, "The bands show the spread over seeds at each record.")
