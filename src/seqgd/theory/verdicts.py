"""This module judges a finished run against each claim."""

import math

import numpy as np

from seqgd.theory.non_separable_rate import non_separable_rate
from seqgd.theory.results import (
    CONSISTENT,
    NON_SEPARABLE,
    NOT_APPLICABLE,
    SEPARABLE,
    TOO_EARLY,
    VIOLATED,
    Analysis,
    Verdict,
)
from seqgd.theory.separable_checks import SeparableChecks
from seqgd.theory.spec import TrainingSpec
from seqgd.theory.trajectory import MAX_REPLAYS, Judgement, Trajectory
from seqgd.utils.threads import serial_blas

CLAIMS = {
    "loss_to_zero": (
        "The loss tends to 0",
        "Consistent once the loss is a tenth of its start, and the last tenfold of cycles took a "
        "tenth or more off it. Violated if it stalls or rises where it provably falls.",
    ),
    "all_classified": (
        "Every row is classified",
        "Consistent if every margin ends positive. Violated if one is not, when the loss is, or "
        "must be, below that of a single row on the boundary.",
    ),
    "direction": (
        "The weights turn toward ŵ",
        "Consistent once the loss is a tenth of its start, and either ρ has levelled off, or the "
        "angle is at most 5.7° and the latest move is off by at most half of it. Violated if "
        "the weights move further than the fall in loss allows.",
    ),
    "bounded_rho": (
        "ρ = w − ln(KJ)·ŵ stays bounded",
        "Consistent once the loss is a tenth of its start, and the last tenfold of cycles moved ρ "
        "at most 0.1 as far as ln(KJ)·ŵ, and less than those before. Violated if the weights leave "
        "the direction or the pace that a settled run provably keeps.",
    ),
    "loss_rate": (
        "The loss is O(ln²J / J)",
        "Consistent once the loss is a tenth of its start, and J·L is within a factor 2 of its "
        "forecast, or lower with every row fitted. Violated if the loss passes its proven ceiling.",
    ),
    "forgetting_bounds": (
        "Forgetting is within its alignment bounds",
        "Consistent if −ηK·A⁺·L_peak² ≤ F ≤ ηK·A⁻·L_peak² at the records, with L_peak the largest "
        "loss within the cycle. Violated otherwise.",
    ),
    "forgetting_rate": (
        "Forgetting is O(ln⁴J / J²)",
        "Consistent once the loss is at its rate, and |J²·F| is at most twice the summed sizes of "
        "the two forecasts. Violated if |F| passes its proven ceiling.",
    ),
    "non_separable_rate": (
        "‖w − w⋆‖² is O(ln²J / J²)",
        "Consistent if the squared distance fell tenfold and is within ‖w₀ − w⋆‖²/J² + "
        "4η²K²B²V⋆/μ, at a step η of order ln J / J. Violated if it misses its bound near w⋆, "
        "where μ holds.",
    ),
}
"""This maps the key of each claim to its wording and its rule."""


def judge(analysis: Analysis, spec: TrainingSpec, trajectory: Trajectory) -> tuple[Verdict, ...]:
    """Return one verdict for each of `CLAIMS`, in that order."""
    # A bound that overflows, or that is infinite because nothing is known, constrains nothing.
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        judgements = _judgements(analysis, spec, trajectory)
    verdicts = []
    for claim, (statement, rule) in CLAIMS.items():
        verdict, reason, numbers = judgements[claim]
        if verdict != NOT_APPLICABLE and spec.extension:
            statement += " (ours, beyond the paper)"
        on_mean_path = trajectory.cycle[-1] >= trajectory.mean_from and claim != "forgetting_bounds"
        if verdict != NOT_APPLICABLE and on_mean_path:
            reason += " This is judged on the mean path over all orders, not on the seed's draws."
        finite = {key: float(value) for key, value in numbers.items() if math.isfinite(value)}
        verdicts.append(Verdict(claim, statement, verdict, reason, rule, finite))
    return tuple(verdicts)


def _judgements(analysis: Analysis, spec: TrainingSpec, run: Trajectory) -> dict[str, Judgement]:
    def everywhere(verdict: str, reason: str) -> dict[str, Judgement]:
        return {claim: (verdict, reason, {}) for claim in CLAIMS}

    if spec.departure:
        reason = f"The paper's results do not apply to a run with {spec.departure}."
        return everywhere(NOT_APPLICABLE, reason)
    if spec.damping >= 2:
        return everywhere(NOT_APPLICABLE, "The proximal term is unstable at this step size.")
    if not spec.visits(len(analysis.tasks)).all():
        return everywhere(NOT_APPLICABLE, "The order leaves out a task.")
    if not (np.isfinite(run.loss).all() and np.isfinite(run.weights).all()):
        return everywhere(NOT_APPLICABLE, "The run overflowed.")
    if len(run.cycle) < 2:
        return everywhere(TOO_EARLY, "No whole cycle was recorded.")
    judgements = everywhere(NOT_APPLICABLE, f"The regime is {analysis.regime}.")
    if analysis.max_margin_weights is not None:
        checks = SeparableChecks(analysis, spec, run, analysis.max_margin_weights)
        judgements.update(
            loss_to_zero=checks.loss_to_zero(),
            all_classified=checks.all_classified(),
            direction=checks.direction(),
            bounded_rho=checks.bounded_rho(),
            loss_rate=checks.loss_rate(),
            forgetting_rate=checks.forgetting_rate(),
        )
    elif analysis.regime == SEPARABLE:
        judgements = everywhere(
            NOT_APPLICABLE, "The tasks are separable, but ŵ could not be found."
        )
    elif analysis.regime == NON_SEPARABLE:
        judgements["non_separable_rate"] = non_separable_rate(analysis, spec, run)
    judgements["forgetting_bounds"] = _forgetting_bounds(analysis, spec, run)
    return judgements


def _forgetting_bounds(analysis: Analysis, spec: TrainingSpec, run: Trajectory) -> Judgement:
    """Judge whether each record's forgetting is within its alignment bounds.

    L_peak is at least the loss at the cycle's end, which settles most records with no replay.
    """
    if spec.extension or (alignment := analysis.alignment) is None:
        return NOT_APPLICABLE, f"The paper's bounds do not cover {spec.extension}.", {}
    if not spec.visits_each_once(len(analysis.tasks)):
        return NOT_APPLICABLE, "The bounds need each task exactly once a cycle.", {}
    size = np.where(stepped := run.cycle < run.mean_from, np.abs(run.forgetting), np.nan)
    side = np.where(run.forgetting > 0, alignment.negative, alignment.positive)
    # With A = 0 the bound is 0, so F's own rounding error needs room too.
    factor = spec.stage_step * (1.001 * side + 1e-12 * analysis.sigma_max**2)
    floor = run.resolution + 1e-290
    doubtful = np.flatnonzero(size > factor * run.loss**2 + floor)
    excess = size[doubtful] / (factor * run.loss**2 + floor)[doubtful]
    if len(doubtful) and run.peak_loss is None:
        return NOT_APPLICABLE, "The check needs cycles replayed, and this model is too wide.", {}
    for record in doubtful[np.argsort(-excess, kind="stable")[:MAX_REPLAYS]]:
        assert run.peak_loss is not None
        peak = run.peak_loss(int(record))
        if size[record] > factor[record] * peak * peak + floor[record]:
            cycle, value = run.cycle[record], run.forgetting[record]
            bound = math.copysign(spec.stage_step * side[record] * peak * peak, value)
            numbers = {"cycle": cycle, "forgetting": value, "bound": bound}
            reason = f"At cycle {cycle:.6g} F is {value:.4g}, beyond its bound of {bound:.4g}."
            if alignment.estimated:
                return NOT_APPLICABLE, f"{reason} But that bound rests on an estimate.", numbers
            return VIOLATED, reason, numbers
    records = len(size) - 1
    last = int(stepped.sum()) - 1
    checked = last - max(0, len(doubtful) - MAX_REPLAYS)
    reason = f"F is within its bounds at each record checked ({checked:,} of {records:,})."
    value = run.forgetting[last] if size[last] > run.resolution[last] else 0.0
    return CONSISTENT, reason, {"records": checked, "forgetting": value}
