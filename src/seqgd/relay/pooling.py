"""All sites' surveys together, which give what a run would work out from its rows."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqgd.data.disagreement import between_sites
from seqgd.data.extended import extension_map, own_means
from seqgd.data.labels import Classes, Label, label_key
from seqgd.data.merging import merge_surveys
from seqgd.data.moments import Moments
from seqgd.data.rows import Rows
from seqgd.data.splitting import check_task_count
from seqgd.engine.plan import Plan
from seqgd.errors import InputError, SeqgdWarning
from seqgd.relay.characteristics import profile
from seqgd.relay.site import Site
from seqgd.relay.surveys import MAX_DENSE_COLUMNS, MAX_SPARSE_COLUMNS, Survey
from seqgd.training.planning import auto_step_size
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.spectrum import largest_eigenvalue
from seqgd.utils.text import fold, listed, quoted

OTHER_LABELS = "any other label"
"""This stands in a relay's classes for the labels that a survey's `positive` did not name."""


class PooledSurveys:
    """The sites' surveys as a `Summary`, from which a plan can be made."""

    def __init__(self, surveys: Sequence[Survey], reference: Sequence[str] = ()) -> None:
        require_distinct_names(surveys)
        _require_distinct_rows(surveys)
        self.names = tuple(survey.name for survey in surveys)
        self.rows = tuple(survey.columns.rows for survey in surveys)
        self.weighted = any(survey.columns.mass is not None for survey in surveys)
        encoding = merge_surveys([survey.columns for survey in surveys], reference=reference)
        self.dense = encoding.index_base is None
        self.sites = [
            EncodedSurvey(index, survey, extension_map(survey.columns, encoding))
            for index, survey in enumerate(surveys)
        ]
        self.encoding = encoding.with_means(self.moments(full=False).mean)

    def classes(self, positive: Sequence[Label] | None) -> Classes:
        surveys = [site.survey for site in self.sites]
        if any(survey.site.positive is not None for survey in surveys):
            return _classes_of_grouped(surveys, positive)
        labels = [survey.labels for survey in surveys]
        return Classes.resolve(
            labels,
            positive,
            from_files=not self.encoding.keep_case,
            order=self.encoding.orders.labels,
        )

    def warn_of_disagreement(self, positive: Sequence[Label] | None) -> None:
        for finding in disagreements([site.survey for site in self.sites], positive):
            warnings.warn(finding, SeqgdWarning, stacklevel=2)

    def has_cross_products(self, plan: Plan) -> bool:
        """Whether every survey holds the cross-products that `EncodedSurvey.sums` needs."""
        if plan.class_weight is None:
            return all(site.survey.full for site in self.sites)
        return all(it.scatter.ndim == 2 for site in self.sites for it in site.survey.by_label[:1])

    def class_masses(self, classes: Classes) -> Floats:
        return np.array([site.by_class(classes, site.survey.label_masses) for site in self.sites])

    def moments(self, *, full: bool, plan: Plan | None = None) -> Moments:
        purpose = "`scale='whiten'`" if full else None
        return Moments.merged(site.moments(plan, purpose) for site in self.sites)

    def auto_step_size(self, plan: Plan) -> float:
        """Return the `auto` step of the rows themselves, if the surveys can tell it.

        If not, a bound on σ_max gives a smaller step, which is safe. That step is taken where
        `min_count` withheld the cross-products. For a site too wide to give them it may be far too
        small, so an error only offers it.
        """
        sigmas = [site.sigma_max(plan) for site in self.sites]
        if None not in sigmas:
            return auto_step_size(plan, (sigma or 0.0 for sigma in sigmas))
        bounds = (
            site.frobenius_norm(plan) if sigma is None else sigma
            for sigma, site in zip(sigmas, self.sites, strict=True)
        )
        safe = auto_step_size(plan, bounds)
        lacking = [site for site, sigma in zip(self.sites, sigmas, strict=True) if sigma is None]
        if wide := [site for site in lacking if site.survey.site.min_count == 1]:
            raise InputError(
                f"Site {quoted(wide[0].survey.name)} has too many columns for a survey to hold all "
                "its second moments, which the auto step size needs with "
                f"{wide[0].sigma_changer(plan)}. Give a number: `step_size={0.99 * safe:.3g}` is "
                "safe, though it may be slow."
            )
        warnings.warn(
            "The auto step size needs cross-products that are not in the survey of "
            f"{listed([site.survey.name for site in lacking])}. So the step is {safe:.3g}, which "
            "is safe, though it may be slow.",
            SeqgdWarning,
            stacklevel=2,
        )
        return safe


@dataclass(frozen=True, eq=False)
class EncodedSurvey:
    """The survey of site `index`, with the map from its columns to the relay's features.

    The site's encoded rows are X = E A, and its survey has the mean and the scatter S of E. So the
    mean of X is Aᵀ mean, and its scatter is Aᵀ S A.
    """

    index: int
    survey: Survey
    A: Matrix

    def by_class(self, classes: Classes, by_label: Sequence[float]) -> Floats:
        """Add up an amount that is given for each label, to one for each class."""
        return np.bincount(self._classes(classes), by_label, len(classes.values)).astype(float)

    def moments(self, plan: Plan | None, full_for: str | None = None) -> Moments:
        """Return the moments of X under the plan's weights.

        They have only the diagonal, unless `full_for` names an option that needs the whole matrix.
        """
        own, A = self._weighted(plan), self.A
        if full_for is not None and own.scatter.ndim == 1:
            raise InputError(self._lacks_cross_products(full_for))
        if full_for is not None:
            scatter = A.T @ (A.T @ own.scatter).T
        elif own.scatter.ndim == 2:
            used, scatter = np.unique(A.indices), np.zeros(A.shape[1])  # Others may be far wider.
            scatter[used] = (A[:, used] * (own.scatter @ A[:, used])).sum(axis=0)
        else:
            scatter = own.scatter @ A.power(2) + 2 * self._products_with_gaps(own)
        return Moments(own.count, own.mean @ A, scatter)

    def sums(self, plan: Plan) -> tuple[Moments, Floats]:
        """Return the scaled rows' full moments and each class's weighted sum, for `Newton`."""
        parts = self._by_label("`solver='newton'`")
        moments, factor = self.moments(plan, "`solver='newton'`"), _factor(plan)
        scatter = _times(_times(moments.scatter, factor).T, factor)
        means = _times(self._centred(np.array([part.mean for part in parts]), plan), factor)
        rows = np.column_stack([means, np.ones(len(parts))])[:, : plan.shape[1]]
        masses = self._label_weights(plan) * [part.count for part in parts]
        class_sums = np.zeros((len(plan.classes.values), plan.shape[1]))
        np.add.at(class_sums, self._classes(plan.classes), masses[:, None] * rows)
        mean = _times(self._centred(self._weighted(plan).mean, plan), factor)
        return Moments(moments.count, mean, scatter), class_sums

    def sigma_max(self, plan: Plan) -> float | None:
        """Return σ_max of the rows that training sees, or None if the survey cannot tell it.

        Those rows are T = [(X − centre) F, 1], where F is the scaling's factor.
        With u = F v and m = mean − centre, ‖T (v, b)‖² = uᵀ Aᵀ S A u + n (m·u + b)². Both terms are
        squares, so nothing cancels however large the means are.
        """
        own, A, width = self._weighted(plan), self.A, plan.encoding.width
        if own.scatter.ndim == 1:
            if not self.survey.sigmas or self.sigma_changer(plan) is not None:
                return None
            return self.survey.sigmas[plan.intercept] * math.sqrt(self._task_weight(plan))
        offset, factor = self._centred(own.mean, plan), _factor(plan)

        def normal(v: Floats) -> Floats:
            u = _times(v[:width], factor.T)
            total = own.count * (offset @ u + v[width:].sum())
            image = _times((own.scatter @ (A @ u)) @ A + total * offset, factor)
            return np.append(image, total)[: len(v)]

        with np.errstate(over="ignore", invalid="ignore"):
            return math.sqrt(max(largest_eigenvalue(normal, plan.shape[1]), 0.0))

    def sigma_changer(self, plan: Plan) -> str | None:
        """Name an option under which the rows' σ_max is not the one that the survey reports."""
        options = {
            f"`scale={plan.scaling.kind!r}`": plan.scaling.kind != "none",
            "`missing='mean'`": any(self.survey.columns.gaps),
            "`class_weight`": plan.class_weight is not None,
            "`reference`": plan.encoding.reference is not None,
        }
        return next(filter(options.get, options), None)

    def frobenius_norm(self, plan: Plan) -> float:
        """Return the norm of the rows that training sees. It bounds σ_max from variances alone."""
        moments, offset = self.moments(plan), self._centred(self._weighted(plan).mean, plan)
        squares = (moments.scatter + moments.count * offset**2) * _factor(plan) ** 2
        return math.sqrt(squares.sum() + moments.count * plan.intercept)

    def _products_with_gaps(self, own: Moments) -> Floats | float:
        """Return, for each feature, the cross-product of its column of E with its gap indicator.

        No survey needs to hold these, since the column has one known value in all its gaps.
        """
        if not any(self.survey.columns.gaps):
            return 0.0
        fills = own_means(self.survey.columns)
        width = len(fills)
        offsets = (fills - own.mean[:width]) @ self.A[:width]
        products: Floats = offsets * (own.count * own.mean[width:] @ self.A[width:])
        return products

    def _weighted(self, plan: Plan | None) -> Moments:
        """Return the moments of E, with the plan's class and task weights on the rows' own."""
        if plan is None or plan.class_weight is None:
            return self.survey.moments.reweighted(1.0 if plan is None else self._task_weight(plan))
        parts = self._by_label("`class_weight`")
        return Moments.merged(map(Moments.reweighted, parts, self._label_weights(plan).tolist()))

    def _label_weights(self, plan: Plan) -> Floats:
        by_class = np.array(plan.class_weight or [1.0] * len(plan.classes.values))
        by_label: Floats = by_class[self._classes(plan.classes)]
        return by_label * self._task_weight(plan)

    def _task_weight(self, plan: Plan) -> float:
        return 1.0 if plan.task_weight is None else plan.task_weight[self.index]

    def _classes(self, classes: Classes) -> Ints:
        """Return the class of each of the survey's labels."""
        labels = tuple(self.survey.labels)
        if self.survey.site.positive is not None:
            return np.array([label == 1 for label in labels], dtype=np.int64)
        return classes.encode(Rows(np.empty((len(labels), 0)), np.arange(len(labels)), labels))

    def _centred(self, means: Floats, plan: Plan) -> Floats:
        """Turn means of E into means of X, less the centre that training subtracts."""
        encoded: Floats = means @ self.A
        return encoded if plan.scaling.centre is None else encoded - plan.scaling.centre

    def _by_label(self, option: str) -> tuple[Moments, ...]:
        if not self.survey.by_label:
            raise InputError(
                f"{option} needs each class's sums, and the survey of site "
                f"{quoted(self.survey.name)} has none. If seqgd 1.0 took it, take a new one with "
                "`seqgd relay survey`; otherwise it has too many labels and columns."
            )
        return self.survey.by_label

    def _lacks_cross_products(self, option: str) -> str:
        site, limit = f"site {quoted(self.survey.name)}", self.survey.site.min_count
        if self.survey.withheld or (self.survey.full and limit > 1):
            which = "each class's cross-products" if self.survey.full else "cross-products"
            way = "Leave out `class_weight`" if self.survey.full else "Use `scale='standard'`"
            return (
                f"{option} cannot do without {which}, and the survey of {site} holds none, since "
                f"they would single out fewer rows than its `min_count` of {limit:,}. {way}."
            )
        if self.survey.full:
            cause = f"each class's second moments, and {site} has too many labels and columns"
            return f"{option} needs {cause} for a survey to hold them. Leave out `class_weight`."
        way = "`scale='standard'`" if "whiten" in option else "fewer `features`"
        return (
            f"{option} needs all second moments, and {site} has more than the "
            f"{MAX_DENSE_COLUMNS:,} dense or {MAX_SPARSE_COLUMNS:,} sparse columns for which a "
            f"survey holds them. Use {way}."
        )


def disagreements(surveys: Sequence[Survey], positive: Sequence[Label] | None) -> list[str]:
    """Return a sentence for each way in which the surveys disagree."""
    found = between_sites([profile(survey) for survey in surveys], positive)
    groupings = {
        frozenset(map(label_key, survey.site.positive)): survey
        for survey in reversed(surveys)
        if survey.site.positive is not None
    }
    # A site may leave out labels that it lacks, so one list may well lie within another.
    if groupings and frozenset.union(*groupings) not in groupings:
        lists = (
            f"{listed(survey.site.positive or ())} at site {quoted(survey.name)}"
            for survey in groupings.values()
        )
        found.append(
            f"The sites count different labels as events: {'; '.join(lists)}. The fit is right if "
            "each site named its own, but `seqgd evaluate` takes all of them for events."
        )
    return found


def shared_labels(surveys: Sequence[Survey]) -> list[list[Label]]:
    """Return each survey's labels in one spelling, or as −1 and 1 if any site grouped its own."""
    named = {label_key(it) for survey in surveys for it in survey.site.positive or ()}
    spellings: dict[Label, Label] = {}

    def shared(label: Label, site: Site) -> Label:
        if site.positive is not None or (site.reading.keep_case and not named):
            return label
        if named:
            return 1 if label_key(label) in named else -1
        return spellings.setdefault(label_key(label), label)

    return [[shared(label, survey.site) for label in survey.labels] for survey in surveys]


def require_distinct_names(surveys: Sequence[Survey]) -> None:
    if not surveys:
        raise InputError("Give a survey of at least one site.")
    check_task_count(len(surveys))
    names = set()
    for survey in surveys:
        if fold(survey.name) in names:
            raise InputError(
                f"Two surveys are of a site called {quoted(survey.name)}. Give each survey once, "
                "and each site a name of its own with `seqgd relay survey --site`."
            )
        names.add(fold(survey.name))


def _require_distinct_rows(surveys: Sequence[Survey]) -> None:
    """Refuse equal fingerprints, and equal moments, which the same rows have in any order."""
    seen: dict[object, str] = {}
    for survey in surveys:
        signs: list[object] = [survey.site.fingerprint]
        # A few rows or columns of whole numbers could have equal moments by chance.
        if survey.columns.rows >= 20 and survey.columns.count >= 3 and survey.by_label:
            parts = [np.append(part.mean, part.deviation) for part in survey.by_label]
            fractions, exponents = np.frexp(np.concatenate(parts))
            rounded = np.sort(np.ldexp(fractions.round(10), exponents))
            signs.append((survey.columns.rows, rounded.tobytes()))
        for sign in signs:
            if (other := seen.setdefault(sign, survey.name)) != survey.name:
                raise InputError(
                    f"Sites {quoted(other)} and {quoted(survey.name)} surveyed the same rows, "
                    "which would count twice. Give only one of the two surveys."
                )


def _classes_of_grouped(surveys: Sequence[Survey], positive: Sequence[Label] | None) -> Classes:
    """Return the classes of a relay in which some sites grouped their labels before the survey.

    The labels that those sites named are positive at the other sites too, and in new rows.
    """
    named = {label_key(it): it for survey in surveys for it in survey.site.positive or ()}
    ungrouped = [it for survey in surveys if survey.site.positive is None for it in survey.labels]
    others = {label_key(it): it for it in ungrouped if label_key(it) not in named}
    for label in positive or ():
        if label_key(label) in others:
            named[label_key(label)] = others.pop(label_key(label))
        elif label_key(label) not in named:
            raise InputError(
                f"`positive` names {quoted(label)}, but the surveys have already grouped their "
                f"labels, with {listed(list(named.values()))} as the positive ones. Leave it out."
            )
    return Classes((-1, 1), ((*others.values(), OTHER_LABELS), tuple(named.values())))


def _factor(plan: Plan) -> Floats:
    return np.ones(plan.encoding.width) if plan.scaling.factor is None else plan.scaling.factor


def _times(rows: Floats, factor: Floats) -> Floats:
    return rows * factor if factor.ndim == 1 else rows @ factor
