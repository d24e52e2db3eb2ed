"""Making a relay from the surveys, with the plan that `seqgd run` would make of the rows."""

import copy
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqgd.data.encoding import Encoding
from seqgd.data.formula_algebra import linear_map
from seqgd.data.formula_parser import formula_encoding
from seqgd.engine.plan import Plan
from seqgd.engine.solvers import solver_of
from seqgd.engine.solvers.newton import Newton
from seqgd.engine.solvers.newton.expansion import is_exact
from seqgd.engine.state import State
from seqgd.errors import InputError, SeqgdWarning
from seqgd.measures.advice import advise_before
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.relay.fills import Fills
from seqgd.relay.first_sums import FirstSums, SiteSums
from seqgd.relay.pooling import EncodedSurvey, PooledSurveys
from seqgd.relay.site import Site
from seqgd.relay.surveys import Survey
from seqgd.settings import Settings
from seqgd.store.folder import read_model
from seqgd.training.planning import draft_plan
from seqgd.training.start import start_weights
from seqgd.utils.arrays import Floats
from seqgd.utils.threads import serial_blas


def start_relay(
    surveys: Sequence[Survey], settings: Settings, reference: Sequence[str], formulas: Sequence[str]
) -> tuple[RelayFile, list[str]]:
    """Return the relay file before any visit, and advice on its settings."""
    settings.require("relay")
    if settings.schedules or not isinstance(settings.loss, str):
        schedules = settings.schedules
        option = f"a function as `{schedules[0]}`" if schedules else "your own `loss`"
        raise InputError(f"A relay file holds no code, so a relay cannot take {option}.")
    with serial_blas():
        # A formula chooses its reference levels itself, from all the levels.
        pooled = PooledSurveys(surveys, () if formulas else reference)
        if formulas:
            models, advice = _models_of_formulas(pooled, settings, reference, formulas), []
        else:
            models = [_model_of_all_columns(pooled, settings)]
            advice = advise_before(models[0].plan, pooled.moments(full=False))
            advice += _on_the_solver(models[0].plan, surveys)
    pooled.warn_of_disagreement(settings.positive)
    _warn_if_drift_is_lost(settings)
    sites = tuple(_before_any_visit(site, models[0].plan) for site in pooled.sites)
    fills = None
    if pooled.encoding.means is not None:
        fills = Fills.of([it.columns for it in surveys], [it.plan.encoding for it in models])
    return RelayFile(tuple(models), sites, fills), advice


def _model_of_all_columns(pooled: PooledSurveys, settings: Settings) -> RelayModel:
    if settings.solver == "newton" and any(it.survey.site.min_count > 1 for it in pooled.sites):
        waiting = _waiting_model(pooled, pooled.encoding, settings)
        if not pooled.has_cross_products(waiting.plan):
            return waiting
    plan = draft_plan(settings, pooled)
    if plan.step_rule == "auto":
        plan = replace(plan, step_size=pooled.auto_step_size(plan))
    solver, weights = solver_of(plan), start_weights(settings.start, plan)
    if isinstance(solver, Newton):
        state = solver.init_from_sums(weights, [site.sums(plan) for site in pooled.sites])
    else:
        state = solver.init(weights, {})
    return RelayModel(plan, state, _left_by_no_site(plan))


def _models_of_formulas(
    pooled: PooledSurveys, settings: Settings, reference: Sequence[str], formulas: Sequence[str]
) -> list[RelayModel]:
    if settings.solver != "newton" or not settings.intercept:
        raise InputError(
            "A `formula` is a logistic regression with an intercept, fitted by `solver='newton'`. "
            "Leave out `solver` and `intercept`."
        )
    surveys = [site.survey for site in pooled.sites]
    sizes = {survey.name: survey.columns.mass or survey.columns.rows for survey in surveys}
    labels = [survey.site.reading.label for survey in surveys]
    encodings = [formula_encoding(it, pooled.encoding, sizes, reference, labels) for it in formulas]
    with warnings.catch_warnings():  # Each model's plan would repeat the first one's warnings.
        warnings.simplefilter("ignore", SeqgdWarning)
        later = [_waiting_model(pooled, encoding, settings) for encoding in encodings[1:]]
    models = [_waiting_model(pooled, encodings[0], settings), *later]
    if not pooled.has_cross_products(models[0].plan) or not all(it.by_label for it in surveys):
        return models
    of_all_columns = replace(models[0].plan, encoding=pooled.encoding)
    sums = [SiteSums(*site.sums(of_all_columns)) for site in pooled.sites]
    return [_begun_if_linear(model, pooled.encoding, sums) for model in models]


def _waiting_model(pooled: PooledSurveys, encoding: Encoding, settings: Settings) -> RelayModel:
    """Return a model of the features of `encoding` that has no site's sums yet."""
    summary = copy.copy(pooled)
    summary.encoding = encoding
    plan = draft_plan(replace(settings, scale="none"), summary)  # This needs no moments.
    arrays = {name: np.zeros(shape) for name, shape in solver_of(plan).shapes().items()}
    state = State(start_weights(settings.start, plan), arrays=arrays)
    scale = settings.scale if encoding.width else "none"  # "y ~ 1" has nothing to scale.
    return RelayModel(plan, state, _left_by_no_site(plan), FirstSums(scale, {}))


def _begun_if_linear(model: RelayModel, pooled: Encoding, sums: Sequence[SiteSums]) -> RelayModel:
    """Begin a model from the surveys' `sums`, if its features are linear in their columns."""
    own = {}
    for index, name in enumerate(model.plan.tasks):
        if (found := linear_map(model.plan.encoding, pooled, name)) is None:
            return model
        matrix, offset = found
        own[index] = sums[index].mapped(matrix.toarray(), offset)
    return model.with_first_sums(own)


def _left_by_no_site(plan: Plan) -> Floats:
    return np.zeros((len(plan.tasks), *plan.shape))


def _before_any_visit(site: EncodedSurvey, plan: Plan) -> Site:
    survey = site.survey
    class_rows = site.by_class(plan.classes, list(survey.labels.values()))
    missing = sum(survey.missing.values())
    return replace(survey.site, class_rows=tuple(map(int, class_rows)), missing_cells=missing)


def _on_the_solver(plan: Plan, surveys: Sequence[Survey]) -> list[str]:
    if plan.solver == "newton":
        return []
    if plan.loss == "logistic" and is_exact(plan) and all(it.full or it.withheld for it in surveys):
        advice = (
            "Gradient descent can take a hundred visits or more, and cannot tell when to stop. "
            "`solver='newton'` reaches the pooled model in a few visits of each site, says when it "
            "has, and gives standard errors."
        )
        if not all(survey.by_label for survey in surveys):
            advice += " It needs new surveys."
        return [advice]
    if plan.correct_drift or len(plan.tasks) == 1:
        return []
    return [
        "If no boundary separates the rows, a constant step circles near the pooled model without "
        "reaching it. `correct_drift=True` removes that gap."
    ]


def _warn_if_drift_is_lost(settings: Settings) -> None:
    corrected = settings.correct_drift and settings.start is not None
    if isinstance(settings.start, str | os.PathLike):
        with suppress(InputError):  # The file may hold plain numbers, and no model.
            corrected |= read_model(Path(settings.start))[0].correct_drift
    if corrected and settings.solver == "gd":
        warnings.warn(
            "`start` takes only the weights: drift correction's state is thrown away. So the model "
            "will first move away from them, and may need as many visits as a new relay. To go on "
            "with the same sites, keep visiting the old file. `solver='newton'` is quicker.",
            SeqgdWarning,
            stacklevel=4,
        )
