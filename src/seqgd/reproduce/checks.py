"""Each claim about separable tasks becomes a number that a long run must bring within a range.

A limit is judged on the late stretch of a run: from cycle J^¾ to its last cycle, J.
"""

from collections.abc import Sequence

import numpy as np

from seqgd.engine.recorder import Records
from seqgd.reproduce.results import AngleCheck, Check
from seqgd.run import Run, outcome_of, results_of
from seqgd.theory.results import CONSISTENT, NOT_APPLICABLE, Analysis
from seqgd.theory.trajectory import angles
from seqgd.utils.arrays import Floats

NEAR = 0.01
"""A direction counts as reached within this many radians."""


def limits(name: str, runs: Sequence[Run], analysis: Analysis) -> list[Check]:
    """Check on the worst run that the step is certified, L → 0, margins → ∞, and ρ is bounded."""
    target, bounds = analysis.max_margin_weights, analysis.step_size_bounds
    assert target is not None
    assert bounds is not None
    bound = bounds.random if outcome_of(runs[0]).plan.order.kind == "random" else bounds.cyclic
    falls, paces, drifts = np.transpose([_trends(run, target) for run in runs])
    return [
        Check(
            f"{name}.step_size",
            "The step size meets the condition",
            "step ÷ bound",
            max(run.step_size or np.inf for run in runs) / bound,
            at_most=0.999,
        ),
        Check(
            f"{name}.loss", "The loss tends to 0", "last ÷ first loss", falls.max(), at_most=1e-4
        ),
        Check(
            f"{name}.margins",
            "Every margin tends to ∞",
            "late growth of the smallest ÷ that of ln J",
            paces.min(),
            at_least=0.95,
        ),
        AngleCheck(
            f"{name}.direction",
            "The weights turn toward ŵ",
            "last angle, in radians",
            angles(np.array([run.weights for run in runs]), target).max(),
            at_most=NEAR,
        ),
        Check(
            f"{name}.rho",
            "ρ stays bounded",
            "late movement of ρ ÷ that of ln(KJ)·ŵ",
            drifts.max(),
            at_most=0.02,
        ),
    ]


def starts_elsewhere(name: str, run: Run, target: Floats) -> Check:
    """Check that the weights do not point along ŵ from the outset, which would show no turning."""
    records = outcome_of(run).records
    after_one_cycle = records["weights"][records["cycle"] == 1][:1]
    return AngleCheck(
        f"{name}.first_direction",
        "The weights begin far from ŵ, so they have to turn",
        "angle after one cycle, in radians",
        angles(after_one_cycle, target)[0],
        at_least=10 * NEAR,
        source="seqgd",
    )


def verdicts(name: str, run: Run) -> Check:
    others = sum(each.verdict not in (CONSISTENT, NOT_APPLICABLE) for each in run.verdicts)
    claim, measure = "The run's own verdicts agree", "verdicts that are violated or too early"
    return Check(f"{name}.verdicts", claim, measure, others, at_most=0, source="seqgd")


def spread(name: str, run: Run, stepped: Run) -> list[Check]:
    """Check the spread of `run`, a mean path, against a seed that was `stepped` to one record."""
    records, report = outcome_of(run).records, outcome_of(run).forward
    assert report is not None
    assert report.spreads
    spreads = {cycle: of_weights for cycle, of_weights, _ in report.spreads}
    mean = records["weights"][records["cycle"] == stepped.cycles]
    return [
        Check(
            f"{name}.stepped",
            "A seed that is stepped stays about one spread from the mean path",
            f"distance ÷ spread, at cycle {stepped.cycles:,}",
            float(np.linalg.norm(stepped.weights - mean) / spreads[stepped.cycles]),
            at_least=0.1,
            at_most=3,
            source="seqgd",
        ),
        Check(
            f"{name}.spread",
            "The draws end by making no difference to the direction",
            "last spread ÷ ‖w‖",
            float(report.spreads[-1][1] / np.linalg.norm(run.weights)),
            at_most=NEAR / 100,
            source="seqgd",
        ),
    ]


def loss_rate(name: str, run: Run) -> Check:
    late = _late(run)
    excess = _growth(_loss(late), late["cycle"], 1)
    measure = "late peak of L·J / ln²J ÷ its first late value"
    return Check(f"{name}.loss_rate", "The loss is O(ln²J / J)", measure, excess, at_most=1)


def loss_forecast(name: str, runs: Sequence[Run], analysis: Analysis) -> Check:
    assert analysis.forecast is not None
    scaled = np.array([run.cycles * _loss(_late(run))[-1] for run in runs])
    return _forecast(f"{name}.loss_forecast", "J·L", scaled, analysis.forecast.loss)


def forgetting(name: str, run: Run, analysis: Analysis) -> list[Check]:
    records, late, table = outcome_of(run).records, _late(run), results_of(run).findings.bounds
    assert table is not None
    assert analysis.forecast is not None
    assert analysis.forecast.forgetting is not None
    values = records["forgetting"][np.searchsorted(records["cycle"], table[:, 0])]
    with np.errstate(divide="ignore", invalid="ignore"):
        used = np.abs(values / np.where(values > 0, table[:, 2], table[:, 1]))
    scaled = late["cycle"][-1:] ** 2 * late["forgetting"][-1:]
    return [
        Check(
            f"{name}.forgetting_bounds",
            "Forgetting is within its alignment bounds",
            f"largest F ÷ its bound, at {len(table)} cycles",
            np.where(values == 0, 0, used).max(),
            at_most=1,
            source="seqgd",
        ),
        Check(
            f"{name}.forgetting_rate",
            "Forgetting is O(ln⁴J / J²)",
            "late peak of |F|·J² / ln⁴J ÷ its first late value",
            _growth(np.abs(late["forgetting"]), late["cycle"], 2),
            at_most=1,
        ),
        _forecast(f"{name}.forgetting_forecast", "J²·F", scaled, analysis.forecast.forgetting),
    ]


def always_forgets(name: str, run: Run) -> Check:
    count = int(np.count_nonzero(~(outcome_of(run).records["forgetting"][1:] > 0)))
    claim = "Opposed tasks forget in every cycle"
    return Check(f"{name}.sign", claim, "records with F ≤ 0", count, at_most=0, source="seqgd")


def changes_sign(name: str, run: Run) -> Check:
    return Check(
        f"{name}.sign",
        "Aligned tasks transfer, and only late begin to forget",
        "first cycle with F > 0, if F < 0 at all records before and F > 0 at all after",
        turning_cycle(run),
        at_least=1000,
        source="seqgd",
    )


def turning_cycle(run: Run) -> float:
    """Return the cycle at which F turns from negative to positive for good, or NaN."""
    records = outcome_of(run).records[1:]
    signs = np.sign(records["forgetting"])
    turn = int(np.argmax(signs > 0))
    once = turn > 0 and (signs[:turn] < 0).all() and (signs[turn:] > 0).all()
    return float(records["cycle"][turn]) if once else np.nan


def _forecast(name: str, symbol: str, seen: Floats, forecast: float) -> Check:
    error = np.abs(seen / forecast - 1).max()
    claim, measure = f"{symbol} tends to its forecast", "relative difference at the end"
    return Check(name, claim, measure, error, at_most=0.02, source="seqgd")


def _late(run: Run) -> Records:
    records = outcome_of(run).records
    return np.asarray(records[records["cycle"] >= float(run.cycles) ** 0.75])


def _loss(records: Records) -> Floats:
    return np.asarray(records["task_loss"].sum(axis=1))


def _growth(values: Floats, cycles: Floats, power: int) -> float:
    """Return how far `values` rise above their first, in units of (ln²J / J)^power."""
    ratios = values * (cycles / np.log(cycles) ** 2) ** power
    return float(ratios[1:].max() / ratios[0])


def _trends(run: Run, target: Floats) -> tuple[float, float, float]:
    """Return the fall in loss, and the late growth of the margin and of ρ against that of ln J."""
    losses, (first, last) = _loss(outcome_of(run).records), _late(run)[[0, -1]]
    growth = np.log(last["cycle"] / first["cycle"])
    drift = np.linalg.norm(last["weights"] - first["weights"] - growth * target)
    pace = (last["min_margin"] - first["min_margin"]) / growth
    return losses[-1] / losses[0], pace, drift / (growth * np.linalg.norm(target))
