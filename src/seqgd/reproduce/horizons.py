"""This section trains non-separable tasks to each horizon, with both forms of its step size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqgd.api import train
from seqgd.measures.results import Results
from seqgd.report import style
from seqgd.report.drawing import Drawing, Look
from seqgd.report.horizon import horizon, squared_error
from seqgd.reproduce.examples import STEPS, overlap
from seqgd.reproduce.results import Check, Section, panel
from seqgd.run import results_of
from seqgd.utils.arrays import Floats
from seqgd.utils.tables import TextTable
from seqgd.utils.text import whole

_HORIZONS = np.array([100, 300, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7])
_RATE = np.log(_HORIZONS) ** 2 / _HORIZONS**2
_STEPPED = _HORIZONS <= 1e5
_RULES = ("theory-as-printed", "theory")
_OTHER_UNITS = 0.1


@dataclass(frozen=True, eq=False)
class Ladder:
    """A ladder has a run for each horizon, with its step size and its last ‖w − w⋆‖².

    The errors are in the units of the features before they were rescaled.
    """

    step_sizes: Floats
    errors: Floats
    runs: Sequence[Results] = ()

    @classmethod
    def of(cls, rule: str, scale: float) -> "Ladder":
        options: dict[str, Any] = {"steps": STEPS, "step_size": rule, "record": "last"}
        runs = [
            results_of(train(overlap(scale), cycles=cycles, fast_forward=not stepped, **options))
            for cycles, stepped in zip(_HORIZONS, _STEPPED, strict=True)
        ]
        step_sizes = np.array([run.outcome.plan.step_size for run in runs])
        return cls(step_sizes, scale**2 * np.array([squared_error(run) for run in runs]), runs)

    @property
    def slope(self) -> float:
        """This is the slope of the error against ln²J / J², with both on log axes."""
        return float(np.polyfit(np.log(_RATE), np.log(self.errors), 1)[0])


def non_separable(title: str) -> Section:
    printed, ours = (Ladder.of(rule, 1.0) for rule in _RULES)
    rescaled = [Ladder.of(rule, _OTHER_UNITS) for rule in _RULES]
    text = (
        "No line separates these tasks, so the loss has a minimizer w⋆. Each point is a run of its "
        "own, with the step size for its horizon J. The authors' slides print that step without μ "
        "in its denominator (theory-as-printed), which makes it depend on the units of the "
        "features. seqgd's form (theory) divides by μ."
    )
    panels = [
        panel(_errors([printed, ours]), "features as given"),
        panel(_errors(rescaled), f"features × {_OTHER_UNITS}"),
    ]
    columns = (printed.step_sizes, printed.errors, ours.step_sizes, ours.errors)
    rows = [
        [whole(int(cycles)), *(f"{value:.2e}" for value in values)]
        for cycles, *values in zip(_HORIZONS, *columns, strict=True)
    ]
    header = ("J", "η, as printed", "Error", "η, seqgd's", "Error")
    found = ladder_checks(printed, ours, rescaled[1])
    return Section(title, text, found, panels, TextTable(rows, header, 0))


def ladder_checks(printed: Ladder, ours: Ladder, rescaled: Ladder) -> list[Check]:
    """Check the rate of each ladder. `rescaled` is `ours` with the features in other units."""
    slopes = [
        Check(
            f"overlap.{name}",
            f"‖w − w⋆‖² falls like ln²J / J², with {wording}",
            "fitted slope against that rate",
            ladder.slope,
            at_least=0.95,
            at_most=1.05,
            source=source,
        )
        for name, wording, ladder, source in (
            ("rate_as_printed", "the step as printed", printed, "paper"),
            ("rate", "seqgd's step", ours, "seqgd"),
        )
    ]
    units = Check(
        "overlap.units",
        "With seqgd's step, the units of the features do not matter",
        f"largest relative change in the error, for features × {_OTHER_UNITS}",
        np.abs(rescaled.errors / ours.errors - 1).max(),
        at_most=0.01,
        source="seqgd",
    )
    return [*slopes, units]


def _errors(ladders: list[Ladder]) -> Drawing:
    ax = style.new_axes()
    # The rate is drawn through the first curve, which should be one that keeps to it.
    for rule, ladder, colour in [*zip(_RULES, ladders, (style.BLUE, style.INK), strict=True)][::-1]:
        look = Look(label=f"{rule}: slope {ladder.slope:.3f}", color=colour)
        drawing = horizon(ladder.runs, lambda: ax, look)
    caption = "A slope of 1 is the paper's rate. Hollow markers are fast-forwarded runs."
    return Drawing(ax, drawing.title, caption)
