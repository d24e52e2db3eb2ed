"""One stage of a relay, at one site."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from seqgd.data.files.first_release import as_stored
from seqgd.data.files.reader import parse_file
from seqgd.data.rows import Rows
from seqgd.engine.objectives.base import Objective
from seqgd.engine.objectives.binding import bind_task
from seqgd.engine.plan import Plan
from seqgd.engine.solvers import solver_of
from seqgd.engine.solvers.newton import Newton
from seqgd.engine.state import Diverged
from seqgd.errors import InputError, RunError, SeqgdWarning
from seqgd.relay.file import RelayFile, RelayModel, writer
from seqgd.relay.options import COUNTED
from seqgd.relay.site import Site, fingerprint, missing_cells
from seqgd.store.files import reading, write_atomically
from seqgd.training.planning import auto_step_size
from seqgd.utils.text import Lookup, listed, quoted
from seqgd.utils.threads import serial_blas

_START_AGAIN = "start again from the sites' surveys, with `seqgd relay start`"
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Visit:
    """What a site learns from its visit. Losses are sums over its rows, without any penalty."""

    site: str
    rows: int
    updated: bool
    """Whether `update=True` took changed rows."""
    visits: int
    """By this site, with this one."""
    stage: int
    """The visits of all sites, with this one."""
    loss_rise: float | None
    """Since this site's last visit, on its present rows. None at its first."""
    loss_before: float
    loss: float
    accuracy_before: float
    accuracy: float


@contextmanager
def visiting(
    model: Path, path: Path, name: str, options: Mapping[str, Any], *, update: bool
) -> Iterator[tuple[Visit, RelayFile]]:
    """Train site `name` on the file `path`, and replace `model`, or else leave it as it was.

    `options` are reading options, which take the place of those that the site used before. Whatever
    is raised once `model` has been replaced, within the block too, gets the note `COUNTED`.
    """
    with reading(model):
        model.open("rb").close()  # Before a lock is left beside a file that is not there.
    content = None
    try:
        with writer(model) as target, serial_blas():
            report, after = _visited(RelayFile.load(model), path, name, options, update)
            write_atomically(target, content := after.to_bytes())
            yield report, after
    except BaseException as error:
        with suppress(OSError):  # Only the file can tell on which side of the replace Ctrl-C fell.
            if content is not None and model.read_bytes() == content:
                error.add_note(COUNTED)
        raise


def _visited(
    relay: RelayFile, path: Path, name: str, options: Mapping[str, Any], update: bool
) -> tuple[Visit, RelayFile]:
    plan, state, index = relay.plan, relay.state, _find_site(relay.plan, name)
    known = relay.sites[index]
    file = as_stored(
        partial(parse_file, path),
        replace(known.reading, **options),
        lambda file: fingerprint(file) == known.fingerprint,
    )
    changed = (digest := fingerprint(file)) != known.fingerprint
    if changed and not update:
        raise InputError(
            f"{path} does not hold the rows that site {quoted(name)} had before "
            f"({plan.rows[index]:,} then, {len(file.labels.codes):,} now). If they are meant to "
            "have changed, add `update=True`; the scaling and step size stay as they are."
        )
    rows = file.rows(plan.encoding)
    if changed:
        plan = _with_rows(plan, index, rows)
    task, solver = bind_task(rows, plan, plan.tasks[index]), solver_of(plan)
    if changed and isinstance(solver, Newton):
        state = solver.renewed(state, task, index)
    elif changed:
        _warn_if_step_is_unsafe(plan, task)
    try:
        state = solver.advance(state, {index: task}, np.array([index]))
    except Diverged as error:
        raise RunError(f"{error} The relay file is unchanged.") from None

    class_rows = np.bincount(plan.classes.encode(rows), minlength=len(plan.classes.values))
    site = Site(
        reading=file.options,
        fingerprint=digest,
        visits=known.visits + 1,
        last_visit=state.stage,
        class_rows=tuple(class_rows.tolist()),
        missing_cells=missing_cells(file),
        dropped_rows=file.content.dropped,
    )
    left = relay.models[-1].left.copy()
    left[index] = state.weights
    after = RelayFile((RelayModel(plan, state, left),), _with_entry(relay.sites, index, site))
    return _report(relay, after, index, task), after


def _find_site(plan: Plan, name: str) -> int:
    index = Lookup(plan.tasks).find(name)
    if index is None:
        raise InputError(
            f"The site {quoted(name)} is unknown: this relay's sites are {listed(plan.tasks)}. "
            f"Name one with `site`. To add a site, {_START_AGAIN}."
        )
    return index


def _with_rows(plan: Plan, index: int, rows: Rows) -> Plan:
    """The kernel was chosen for the old shapes, and only the general one suits any."""
    count, weights = len(rows.codes), plan.row_weights(rows, plan.tasks[index])
    masses = None
    if weights is not None or plan.weighted_rows is not None:
        mass = count if weights is None else weights.sum()
        if not 0 < mass < 1e150:
            raise InputError(f"The weights of the new rows add up to {mass:g}. Check `weight`.")
        masses = tuple(map(float, _with_entry(plan.masses, index, mass)))
    counts = _with_entry(plan.rows, index, count)
    return replace(plan, rows=counts, weighted_rows=masses, kernel="general")


def _with_entry(entries: tuple[_Entry, ...], index: int, entry: _Entry) -> tuple[_Entry, ...]:
    return (*entries[:index], entry, *entries[index + 1 :])


def _warn_if_step_is_unsafe(plan: Plan, task: Objective) -> None:
    """Descent is certain below twice the `auto` step. Drift correction has no such reserve."""
    if (sigma := task.sigma_max()) == 0:
        return
    step_size, auto = plan.step_size_at(0), auto_step_size(plan, [sigma])
    if step_size > auto * (1 + 1e-9 if plan.correct_drift else 2):
        warnings.warn(
            f"The relay's step size, {step_size:.4g}, is unsafe for the new rows, whose auto step "
            f"is {auto:.4g}: training may oscillate. For a safe one, survey them and "
            f"{_START_AGAIN}.",
            SeqgdWarning,
            stacklevel=6,
        )


def _report(before: RelayFile, after: RelayFile, index: int, task: Objective) -> Visit:
    arrived, site = before.state.weights, after.sites[index]
    first = task.measure(arrived, arrived - before.models[-1].left[index])
    last = task.measure(after.state.weights)
    if not np.isfinite(last.loss):
        raise RunError(
            "The loss overflowed in this visit, so the relay file is unchanged. Start a new relay "
            "with a lower `step_size`, or with `scale='standard'`."
        )
    return Visit(
        site=after.plan.tasks[index],
        rows=task.rows,
        updated=site.fingerprint != before.sites[index].fingerprint,
        visits=site.visits,
        stage=after.state.stage,
        loss_rise=first.rise if site.visits > 1 else None,
        loss_before=first.loss,
        loss=last.loss,
        accuracy_before=first.correct / task.mass,
        accuracy=last.correct / task.mass,
    )
