"""How far a relay has come: whether it has converged, and which site it is waiting for."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqgd.engine.solvers import solver_of
from seqgd.engine.solvers.diagnosis import Diagnosis, Status
from seqgd.measures.caveats import caveats
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.utils.text import counted, listed, quoted

_DEAD_ENDS = {
    Status.SEPARATED: "the data are separated",
    Status.ILL_CONDITIONED: "some columns are too nearly dependent",
}


@dataclass(frozen=True)
class Progress:
    """The solver's diagnoses of all the models, and what follows from them for the whole relay."""

    diagnoses: tuple[Diagnosis, ...]
    next: str | None
    """The site that has waited longest, or None if more visits would change nothing."""
    behind: list[str]
    """The sites that have missed two rounds."""
    verdict: str
    """A sentence that says whether the relay has converged."""
    notes: list[str]
    """Whatever else the reader of the verdict must know."""

    @property
    def line(self) -> str:
        """The verdict, and the site that should go next."""
        if self.next is None:
            return self.verdict
        return f"{self.verdict} Next site: {quoted(self.next)}."

    @property
    def converged(self) -> bool:
        return all(diagnosis.converged for diagnosis in self.diagnoses)

    @property
    def error_bound(self) -> float | None:
        """The largest of the models' error bounds, if each has one."""
        return _largest_bound(self.diagnoses)

    @classmethod
    def of(cls, relay: RelayFile) -> "Progress":
        diagnoses = tuple(solver_of(it.plan).diagnose(it.state) for it in relay.models)
        notes = _notes_on_models(relay, diagnoses)
        verdict = _verdict(diagnoses)
        if all(diagnosis.finished for diagnosis in diagnoses):
            return cls(diagnoses, None, [], verdict, notes)
        names, waits = relay.plan.tasks, _waits(relay)
        patience = max(2 * (len(names) - 1), 1)  # In that time each other site can visit twice.
        behind = [name for name, wait in zip(names, waits, strict=True) if wait >= patience]
        if behind:
            notes.insert(0, _on_sites_behind(behind, int(max(waits))))
        return cls(diagnoses, names[waits.index(max(waits))], behind, verdict, notes)


def model_numbers(numbers: Sequence[int]) -> str:
    """Name some models by their numbers.

    >>> model_numbers([2]), model_numbers([1, 2, 4])
    ('Model 2', 'Models 1, 2 and 4')
    """
    *others, last = numbers
    return f"Models {', '.join(map(str, others))} and {last}" if others else f"Model {last}"


def _largest_bound(diagnoses: Sequence[Diagnosis]) -> float | None:
    bounds = [it.error_bound for it in diagnoses if it.error_bound is not None]
    return max(bounds) if len(bounds) == len(diagnoses) else None


def _verdict(diagnoses: Sequence[Diagnosis]) -> str:
    pooled = "the pooled model" if len(diagnoses) == 1 else "the pooled models"
    alive = [diagnosis for diagnosis in diagnoses if diagnosis.status not in _DEAD_ENDS]
    if len(alive) < len(diagnoses) and all(diagnosis.converged for diagnosis in alive):
        causes = [
            _DEAD_ENDS[it.status] + (f" in model {number}" if len(diagnoses) > 1 else "")
            for number, it in enumerate(diagnoses, 1)
            if it.status in _DEAD_ENDS
        ]
        line = f"Not converged: {' and '.join(causes)}, so more visits will not help."
        return f"{line} Every other model has converged." if alive else line
    if any(it.status in (Status.UNKNOWN, Status.APPROXIMATE) for it in diagnoses):
        return "Not known to have converged: this solver has no error bound."
    if (bound := _largest_bound(diagnoses)) is None:
        return f"Not converged: no bound yet on the distance to {pooled}."
    state = "Converged" if all(diagnosis.converged for diagnosis in diagnoses) else "Not converged"
    return f"{state}: within {bound:.2g} standard errors of {pooled}."


def _notes_on_models(relay: RelayFile, diagnoses: Sequence[Diagnosis]) -> list[str]:
    """Return each note once. In a relay of several models, it begins with those it is about."""
    about: dict[str, list[int]] = {}
    for number, (model, diagnosis) in enumerate(zip(relay.models, diagnoses, strict=True), 1):
        for note in _notes_on_model(model, diagnosis):
            about.setdefault(note, []).append(number)
    if len(relay.models) == 1:
        return list(about)
    return [f"{model_numbers(numbers)}: {note}" for note, numbers in about.items()]


def _notes_on_model(model: RelayModel, diagnosis: Diagnosis) -> list[str]:
    if model.first_sums is not None:
        lacking = [it for m, it in enumerate(model.plan.tasks) if m not in model.first_sums.by_site]
        return [
            "The surveys lack the sums that the fit starts from, so it waits for the first visit "
            f"of {listed(lacking)}."
        ]
    if diagnosis.status is not Status.UNFINISHED:
        return caveats(model.plan, diagnosis)
    if diagnosis.slow and diagnosis.overdue_task is None and model.plan.l2 == 0:
        return [
            "Newton's method usually has a bound by now, so the data may be separated. If a few "
            "more visits give no bound, start again with a penalty, such as `l2=1`."
        ]
    return []


def _waits(relay: RelayFile) -> list[float]:
    """Return, for each site, the number of other sites' visits since its own last.

    Release 1.0 did not note when that was. The site is then taken to have missed a round for each
    visit that it has fewer than the most, and to have come before the latest known visit.
    """
    visits, most = relay.visits, max(site.visits for site in relay.sites)
    others = len(relay.sites) - 1
    return [
        visits - site.last_visit
        if site.last_visit or not site.visits
        else (most - site.visits) * others + 0.5
        for site in relay.sites
    ]


def _on_sites_behind(names: list[str], longest: int) -> str:
    visits = counted(longest, "visit")
    if len(names) == 1:
        lag = f"Site {listed(names)} has fallen behind: {visits} have gone by without one of its"
    else:
        lag = (
            f"Sites {listed(names)} have fallen behind: up to {visits} have gone by without one of "
            "their"
        )
    return f"{lag} own. The weights may stand still meanwhile, and yet not be the pooled model."
