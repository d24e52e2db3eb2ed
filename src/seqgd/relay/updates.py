"""Taking a site's changed rows into a relay, or refusing them where that would give a wrong model.

A relay settles its levels, the means that fill gaps and its scaling when it starts. The sums of the
other sites depend on these, so a visit cannot change them.
"""

import warnings
from dataclasses import replace
from typing import TypeVar

import numpy as np

from seqgd.data.files.parsed import ParsedFile
from seqgd.data.rows import Rows
from seqgd.engine.objectives.base import Objective
from seqgd.engine.objectives.binding import bind_task
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.newton import Newton
from seqgd.errors import InputError, SeqgdWarning
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.relay.fills import columns_with_gaps
from seqgd.training.planning import auto_step_size
from seqgd.utils.text import quoted

SURVEY_AGAIN = (
    "To take the new rows, survey again at each site whose rows have changed, and start a new "
    "relay from all the sites' latest surveys."
)
_Entry = TypeVar("_Entry")


def check_new_rows(relay: RelayFile, index: int, file: ParsedFile, fingerprint: str) -> None:
    """Refuse rows that are another site's, or with which the gaps would get other means."""
    for name, site in zip(relay.plan.tasks, relay.sites, strict=True):
        if site.fingerprint == fingerprint:
            raise InputError(
                f"{file.table.place.source} holds the same rows as site {quoted(name)}, so they "
                "would count twice. Check the file and `site`."
            )
    if _fills_hold(relay, index, file):
        return
    problem = "The new rows may change the pooled means that fill the gaps of all sites"
    if relay.plan.solver == "newton":
        raise InputError(f"{problem}, so the relay would reach a wrong model. {SURVEY_AGAIN}")
    warnings.warn(
        f"{problem}, but the relay keeps the old means. {SURVEY_AGAIN}", SeqgdWarning, stacklevel=6
    )


def updated(model: RelayModel, index: int, rows: Rows) -> RelayModel:
    """Return the model without any trace of the earlier rows of site `index`."""
    plan = _with_rows(model.plan, index, rows)
    if model.waiting:
        return replace(model, plan=plan)
    task = bind_task(rows, plan, plan.tasks[index])
    if plan.solver != "newton":
        _warn_if_step_is_unsafe(plan, task)
        return replace(model, plan=plan)
    try:
        state = Newton(plan).renewed(model.state, task, index)
    except InputError as error:
        raise InputError(f"{error} {SURVEY_AGAIN}") from None
    after = replace(model, plan=plan, state=state)
    if plan.l2 > 0 and plan.scaling.kind != "none" and not _same_features(model, after, index):
        raise InputError(
            f"The new rows change the pooled scaling of `scale={plan.scaling.kind!r}`, on which "
            f"the `l2` penalty depends, so the relay would reach a wrong model. {SURVEY_AGAIN}"
        )
    return after


def with_entry(entries: tuple[_Entry, ...], index: int, entry: _Entry) -> tuple[_Entry, ...]:
    """Return `entries` with the one at `index` replaced."""
    return (*entries[:index], entry, *entries[index + 1 :])


def _fills_hold(relay: RelayFile, index: int, file: ParsedFile) -> bool:
    encodings = [model.plan.encoding for model in relay.models]
    if all(encoding.means is None for encoding in encodings):
        return True
    survey = replace(file, options=replace(file.options, missing="mean")).survey()
    if relay.fills is not None:
        return relay.fills.hold_for(survey, index, encodings)
    # An earlier release wrote the file, so the means are known to hold only if no site has a gap.
    complete = all(site.missing_cells == 0 for site in relay.sites)
    return complete and not columns_with_gaps(survey, encodings)


def _same_features(before: RelayModel, after: RelayModel, index: int) -> bool:
    """Return whether the site's scaled features have the same sums of products as before."""
    old, new = (Newton(it.plan).expansions(it.state)[index].gram for it in (before, after))
    sizes = np.sqrt(old.diagonal() + new.diagonal())
    same_mass = np.isclose(before.plan.masses[index], after.plan.masses[index], rtol=1e-9)
    return bool(same_mass and (np.abs(new - old) <= 1e-9 * np.outer(sizes, sizes)).all())


def _with_rows(plan: Plan, index: int, rows: Rows) -> Plan:
    """Return the plan with the site's new size, and with the one kernel that suits any size."""
    count, weights = len(rows.codes), plan.row_weights(rows, plan.tasks[index])
    masses = None
    if weights is not None or plan.weighted_rows is not None:
        mass = count if weights is None else weights.sum()
        if not 0 < mass < 1e150:
            raise InputError(f"The weights of the new rows add up to {mass:g}. Check `weight`.")
        masses = tuple(map(float, with_entry(plan.masses, index, mass)))
    counts = with_entry(plan.rows, index, count)
    return replace(plan, rows=counts, weighted_rows=masses, kernel="general")


def _warn_if_step_is_unsafe(plan: Plan, task: Objective) -> None:
    """Descent is certain up to twice the `auto` step, but drift correction has no such reserve."""
    if (sigma := task.sigma_max()) == 0:
        return
    step_size, auto = plan.step_size_at(0), auto_step_size(plan, [sigma])
    if step_size > auto * (1 + 1e-9 if plan.correct_drift else 2):
        warnings.warn(
            f"The relay's step size, {step_size:.4g}, is unsafe for the new rows, whose auto step "
            f"is {auto:.4g}: training may oscillate. {SURVEY_AGAIN}",
            SeqgdWarning,
            stacklevel=7,
        )
