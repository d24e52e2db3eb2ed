"""The checks of a visit against its site's `min_count`, before the relay file is written.

They cover the terms of all models together, since one model's sums can be taken from another's.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqgd.data.encoding import Encoding
from seqgd.data.extended import extended_matrix, extended_names
from seqgd.data.files.parsed import ParsedFile
from seqgd.data.labels import Label
from seqgd.data.rows import Rows
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.newton.expansion import is_exact
from seqgd.errors import InputError, SeqgdWarning
from seqgd.relay.differences import Change, set_aside
from seqgd.relay.disclosure import first_few, small_classes
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.relay.isolation import isolated_rows, rare_values, side_by_side
from seqgd.relay.site import in_words
from seqgd.relay.surveys import fits_whole
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import products
from seqgd.utils.text import counted, quoted

_OTHER_TERMS = (
    "The coordinator can start again with a `formula` that leaves such a term out, or that makes "
    "it coarser, so that more rows share each value."
)
_LARGER_UPDATE = (
    "The relay files before and after an update differ by just the rows that changed. Wait for "
    "more new rows, and put them at the end of the site's file."
)


class _Objection(NamedTuple):
    """A clause that says how rows would be singled out, and a sentence on what to do."""

    finding: str
    remedy: str


def check_visit(before: RelayFile, after: RelayFile, index: int, file: ParsedFile) -> None:
    """Refuse a visit whose sums would single out fewer rows than site `index` allows."""
    limit, name = before.sites[index].min_count, after.plan.tasks[index]
    if limit > 1 and (objection := next(_objections(before, after, index, file), None)):
        raise InputError(
            f"The relay file is unchanged, since site {quoted(name)} has `min_count={limit}` and "
            f"{objection.finding}. {objection.remedy}"
        )


def _objections(
    before: RelayFile, after: RelayFile, index: int, file: ParsedFile
) -> Iterator[_Objection]:
    known, name = before.sites[index], after.plan.tasks[index]
    limit, updated = known.min_count, known.fingerprint != after.sites[index].fingerprint
    rows = [file.rows(model.plan.encoding.at_site(name)) for model in after.models]
    terms = newest = _Terms.of(after.models, rows, file, name)
    yield from terms.objections(limit)
    if after.plan.encoding.formula is not None:
        yield from terms.objections_beside_survey(file, limit)
    if updated:
        change = Change.of(before, after, index, rows)
        if change.appended:
            newest = terms.last(change.growth)
            for finding, _ in newest.objections(limit):
                where = f"among the {counted(change.growth, 'new row')}"
                yield _Objection(f"{where}, {finding}", _LARGER_UPDATE)
        elif findings := change.findings(limit):
            yield _Objection(first_few(findings), _LARGER_UPDATE)
    for model, own_rows in zip(after.models, rows, strict=True):
        yield from _dominated_sums(model, own_rows, name)
    if after.plan.solver == "newton" and (updated or known.visits == 0):
        newest.warn_of_gaps(limit)


@dataclass(frozen=True, eq=False)
class _Terms:
    """One site's values `X` of every term of any model, and of each reference level."""

    X: Matrix
    names: list[str]
    filled: Matrix | None
    """This marks the values that depend on a filled gap. It is None if there are no gaps."""
    targets: Ints
    """This holds the class of each row."""
    weights: Floats | None
    """Each row's weight, with those of its class and its site."""
    aside: NDArray[np.bool_]
    """Whether each model leaves each row out of its sums, as rows × models."""
    plan: Plan

    @classmethod
    def of(
        cls, models: Sequence[RelayModel], rows: Sequence[Rows], file: ParsedFile, site: str
    ) -> Self:
        plans = [model.plan for model in models]
        X, names = _distinct_terms(plans, [own.X for own in rows])
        filled = None
        if file.table.check(allow_missing=True):
            encodings = (plan.encoding.at_site(site) for plan in plans)
            moved = [file.rows(_with_other_means(it)).X for it in encodings]
            filled = _distinct_terms(plans, moved)[0] != X
        plan = plans[-1]
        targets, weights = plan.classes.encode(rows[-1]), plan.row_weights(rows[-1], site)
        aside = np.column_stack(list(map(set_aside, models, rows)))
        return cls(X, names, filled, targets, weights, aside, plan)

    def last(self, count: int) -> Self:
        """Return the terms of the last `count` rows."""
        return replace(
            self,
            X=self.X[-count:],
            filled=None if self.filled is None else self.filled[-count:],
            targets=self.targets[-count:],
            weights=None if self.weights is None else self.weights[-count:],
            aside=self.aside[-count:],
        )

    def objections(self, limit: int) -> Iterator[_Objection]:
        """Yield how the rows' sums, and under `newton` their cross-products, single out rows."""
        if small := list(small_classes(self.targets, self._labels, self.weights, limit)):
            yield _Objection(first_few(small), "The site needs more rows of such a class.")
        if rare := list(self._rare_values(limit)):
            yield _Objection(first_few(rare), _OTHER_TERMS)
        if self.plan.solver == "newton":
            for weights, (where, remedy) in self._weightings():
                if isolated := isolated_rows(self.X, weights, limit):
                    yield _Objection(where + isolated.described(self.names), remedy)

    def objections_beside_survey(self, file: ParsedFile, limit: int) -> Iterator[_Objection]:
        """Object if a formula's terms single out rows when the survey's sums are taken from them.

        Columns that single out rows by themselves left the survey without cross-products.
        """
        columns = file.survey()
        E = extended_matrix(file.table, columns)
        if fits_whole(E.shape[1], columns) and isolated_rows(E, file.weights, limit) is None:
            names = self.names + [f"{name} in the survey" for name in extended_names(columns)]
            if isolated := isolated_rows(side_by_side([self.X, E]), file.weights, limit):
                yield _Objection(isolated.described(names), _OTHER_TERMS)

    def warn_of_gaps(self, limit: int) -> None:
        """Warn if only a combination of terms has a rare filled gap.

        A product such as sex:chol makes one wherever a single woman lacks chol. That is too common
        to refuse, and it shows the row only to someone who looks for the mean's fraction.
        """
        if self.filled is None:
            return
        gapped = np.flatnonzero(np.asarray(self.filled.sum(axis=0)))
        names = self.names + [f"a gap in {self.names[term]}" for term in gapped]
        with_gaps = side_by_side([self.X, self.filled[:, gapped].astype(float)])
        if isolated := isolated_rows(with_gaps, None, limit):
            warnings.warn(
                f"Despite `min_count={limit}`, {isolated.described(names)}. A gap that is filled "
                "with a mean can be told from whole numbers by its fraction. To rule that out, "
                "keep the relay file at the site, and ask for a `formula` without one of these "
                "terms or survey again with `missing='drop'`.",
                SeqgdWarning,
                stacklevel=2,
            )

    @property
    def _labels(self) -> list[Label]:
        classes = self.plan.classes
        positive = None if classes.groups is None else classes.groups[1]
        return [in_words(label, positive) for label in classes.values]

    def _rare_values(self, limit: int) -> Iterator[str]:
        present = self.X if self.filled is None else self.X + _not_a_number_where(self.filled)
        for term, count in rare_values(present, limit):
            yield f"{self.names[term]} has the same value in all but {counted(count, 'row')}"
        if self.filled is not None:
            for term, count in rare_values(self.filled.astype(float), limit):
                yield f"a filled gap in {self.names[term]} sets {counted(count, 'row')} apart"

    def _weightings(self) -> Iterator[tuple[Floats | None, _Objection]]:
        """Yield the rows' weights in each matrix that leaves, and how an objection to it reads."""
        yield None, _Objection("", _OTHER_TERMS)
        weights = np.ones(len(self.targets)) if self.weights is None else self.weights
        # Beside the sums of all rows, those without a group give the group's own.
        remedy = "The coordinator can start again with a penalty such as `l2=1`."
        for aside in {own.tobytes(): own for own in self.aside.T}.values():
            if aside.any() and not aside.all():
                where = "the rows of a level that has only one label, "
                yield weights * aside, _Objection(f"among {where}", remedy)
                yield weights * ~aside, _Objection(f"without {where}", remedy)
        if self.weights is None:
            return
        yield weights, _Objection("under the rows' weights, ", _OTHER_TERMS)
        if (shortfall := np.where((weights > 0) & (weights < 1), 1 - weights, 0.0)).any():
            remedy = (
                "The error bound needs a sum of those rows alone. The coordinator can start again "
                "with a `task_weight` for every site that brings all weights to at least 1."
            )
            yield shortfall, _Objection("among the rows whose weight is below 1, ", remedy)
        if self.plan.class_weight is None:
            return
        # Beside the survey's sums, those under class weights give each class's own.
        remedy = "The coordinator can start again without `class_weight`, or without such a term."
        for target, label in enumerate(self._labels):
            own = weights * (self.targets == target)
            yield own, _Objection(f"within the class {quoted(label)}, ", remedy)


def _distinct_terms(plans: Sequence[Plan], matrices: Sequence[Matrix]) -> tuple[Matrix, list[str]]:
    """Return each feature of these models once, then each reference level, and their names."""
    parts, names = [], dict[str, str]()
    for plan, X in zip(plans, matrices, strict=True):
        features = plan.encoding.features
        parts.append(X[:, [at for at, name in enumerate(features) if name not in names]])
        names |= {name: f"the term {quoted(name)}" for name in features}
        for term in plan.encoding.terms:
            if term.reference is not None and term.reference not in names:
                parts.append(1 - X[:, term.features].sum(axis=1, keepdims=True))
                names[term.reference] = f"the level {quoted(term.reference)}"
    return side_by_side(parts), list(names.values())


def _with_other_means(encoding: Encoding) -> Encoding:
    """Return an encoding that fills gaps a little differently, which shows where they count."""

    def moved(means: Sequence[float]) -> tuple[float, ...]:
        return tuple(mean + 1e-6 * (abs(mean) or 1) for mean in means)

    if (formula := encoding.formula) is not None:
        formula = replace(formula, column_means=moved(formula.column_means))
    return replace(encoding, means=moved(encoding.means or ()), formula=formula)


def _not_a_number_where(marked: Matrix) -> Matrix:
    if isinstance(marked, np.ndarray):
        return np.where(marked, np.nan, 0.0)
    return marked.astype(float) * np.nan


def _dominated_sums(model: RelayModel, rows: Rows, site: str) -> Iterator[_Objection]:
    """Object if a single row makes up some part of a Hessian or a robust sum.

    These weight each row by the model's opinion of it, so they change from visit to visit.
    """
    plan = model.plan
    if plan.solver != "newton" or model.waiting:
        return
    scores = products(plan.scaling.apply(rows.X), model.state.weights)
    targets, own = plan.classes.encode(rows), plan.row_weights(rows, site)
    own = np.where(set_aside(model, rows), 0.0, 1.0 if own is None else own)
    if plan.shape[0] == 1:
        p = plan.loss_function.probabilities(scores[:, 0])
        curvatures = p[:, :1] * p[:, 1:]
        residuals = np.where(targets[:, None], p[:, :1], p[:, 1:])
    else:
        p = plan.loss_function.probabilities(scores)
        curvatures, residuals = p * (1 - p), p - np.eye(plan.shape[0])[targets]
    if not is_exact(plan):
        curvatures = curvatures.sum(axis=1, keepdims=True)
    sums = [("Hessian", own[:, None] * curvatures, "a penalty such as `l2=1`")]
    if plan.errors == "robust":
        sums.append(("robust sum", (own[:, None] * residuals) ** 2, "`errors='model'`"))
    names = [f"the term {quoted(name)}" for name in plan.encoding.features]
    for title, by_class, option in sums:
        for weights in by_class.T:
            if weights.any() and (found := isolated_rows(rows.X, weights / weights.max(), 2)):
                remedy = f"The coordinator can start again with {option}, or without such a term."
                yield _Objection(f"in the {title}, {found.described(names)}", remedy)
