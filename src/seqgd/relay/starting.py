"""A relay before its first visit: the plan that `seqgd run` makes of the sites' files."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqgd.engine.plan import Plan
from seqgd.engine.solvers import solver_of
from seqgd.engine.solvers.newton import Newton
from seqgd.engine.solvers.newton.expansion import is_exact
from seqgd.errors import InputError, SeqgdWarning
from seqgd.measures.advice import advise_before
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.relay.pooling import EncodedSurvey, PooledSurveys
from seqgd.relay.site import Site
from seqgd.relay.surveys import Survey
from seqgd.settings import Settings
from seqgd.store.folder import read_model
from seqgd.training.planning import draft_plan
from seqgd.training.start import start_weights
from seqgd.utils.threads import serial_blas


def start_relay(
    surveys: Sequence[Survey], settings: Settings, reference: Sequence[str]
) -> tuple[RelayFile, list[str]]:
    """The relay file, and advice on its settings."""
    settings.require("relay")
    if callable(settings.step_size) or not isinstance(settings.loss, str):
        option = "a function as `step_size`" if callable(settings.step_size) else "your own `loss`"
        raise InputError(f"A relay file holds no code, so a relay cannot take {option}.")
    with serial_blas():
        pooled = PooledSurveys(surveys, reference)
        plan = draft_plan(settings, pooled)
        if plan.step_rule == "auto":
            plan = replace(plan, step_size=pooled.auto_step_size(plan))
        solver, weights = solver_of(plan), start_weights(settings.start, plan)
        if isinstance(solver, Newton):
            state = solver.init_from_sums(weights, [site.sums(plan) for site in pooled.sites])
        else:
            state = solver.init(weights, {})
        advice = [*advise_before(plan, pooled.moments(full=False)), *_on_the_solver(plan, pooled)]
    _warn_if_drift_is_lost(settings)
    sites = tuple(_before_any_visit(site, plan) for site in pooled.sites)
    return RelayFile((RelayModel(plan, state, np.zeros((len(sites), *plan.shape))),), sites), advice


def _before_any_visit(site: EncodedSurvey, plan: Plan) -> Site:
    survey = site.survey
    class_rows = site.by_class(plan.classes, list(survey.labels.values()))
    missing = sum(survey.missing.values())
    return replace(survey.site, class_rows=tuple(map(int, class_rows)), missing_cells=missing)


def _on_the_solver(plan: Plan, pooled: PooledSurveys) -> list[str]:
    if plan.solver == "newton":
        return []
    if plan.loss == "logistic" and is_exact(plan) and all(it.survey.full for it in pooled.sites):
        old = any(not site.survey.by_label for site in pooled.sites)
        return [
            "Gradient descent can take a hundred visits or more, and cannot tell when to stop. "
            "`solver='newton'` reaches the pooled model in a few visits of each site, says when it "
            f"has, and gives standard errors.{' It needs new surveys.' * old}"
        ]
    if plan.correct_drift or len(plan.tasks) == 1:
        return []
    return [
        "If no boundary separates the rows, a constant step circles near the pooled model without "
        "reaching it. `correct_drift=True` removes that gap."
    ]


def _warn_if_drift_is_lost(settings: Settings) -> None:
    corrected = settings.correct_drift and settings.start is not None
    if isinstance(settings.start, str | os.PathLike):
        with suppress(InputError):  # A file of plain numbers.
            corrected |= read_model(Path(settings.start))[0].correct_drift
    if corrected and settings.solver == "gd":
        warnings.warn(
            "`start` takes only the weights: drift correction's state is thrown away. So the model "
            "will first move away from them, and may need as many visits as a new relay. To go on "
            "with the same sites, keep visiting the old file. `solver='newton'` is quicker.",
            SeqgdWarning,
            stacklevel=4,
        )
