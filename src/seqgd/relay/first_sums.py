"""The sums that Newton's method starts from, for a model that the surveys cannot start.

A product or a spline is no linear map of a survey's columns, and a guarded survey may hold no
cross-products at all. Such a model waits until each site's first visit has added these sums.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from seqgd.data.moments import Moments
from seqgd.data.rows import Rows
from seqgd.data.scaling import Scaling
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.newton import Newton
from seqgd.engine.state import State
from seqgd.relay.label_moments import moments_of
from seqgd.settings import SCALES
from seqgd.store.archive import Archive
from seqgd.utils.arrays import Floats
from seqgd.utils.documents import parse, require


class SiteSums(NamedTuple):
    """The weighted sums over one site's rows, as `Newton.init_from_sums` takes them."""

    moments: Moments
    class_sums: Floats
    """The sum of each class's rows, as classes × columns, with the intercept's column of ones."""

    @classmethod
    def of_rows(cls, rows: Rows, plan: Plan, site: str) -> Self:
        """Return the sums of the unscaled rows."""
        weights, targets = plan.row_weights(rows, site), plan.classes.encode(rows)
        membership = np.zeros((len(plan.classes.values), len(targets)))
        membership[targets, np.arange(len(targets))] = 1.0 if weights is None else weights
        class_sums = np.column_stack([membership @ rows.X, membership.sum(axis=1)])
        return cls(moments_of(rows.X, weights, full=True), class_sums[:, : plan.shape[1]])

    def mapped(self, matrix: Floats, offset: Floats) -> "SiteSums":
        """Return the sums of the rows x @ `matrix` + `offset`.

        Without an intercept the classes' sizes are unknown, so `offset` must then be zero.
        """
        moments, width = self.moments, len(matrix)
        sums, sizes = self.class_sums[:, :width] @ matrix, self.class_sums[:, width:]
        if sizes.size:
            sums += sizes * offset
        scatter = matrix.T @ moments.scatter @ matrix
        mapped = Moments(moments.count, moments.mean @ matrix + offset, scatter)
        return SiteSums(mapped, np.hstack([sums, sizes]))

    def content(self) -> bytes:
        """Return the key by which to choose between the sums of two visits of one site."""
        return self.moments.scatter.tobytes() + self.class_sums.tobytes()


@dataclass(frozen=True, eq=False)
class FirstSums:
    """What a waiting model has gathered so far."""

    scale: str
    """The option `scale`. It is applied when the model begins, since it needs every site's sums."""
    by_site: dict[int, SiteSums]
    """The unscaled sums of the sites that have visited, by each site's position."""

    def begin(self, plan: Plan, weights: Floats) -> tuple[Plan, State]:
        """Return the plan with its scaling, and the first state, once all sites' sums have come.

        The starting `weights` are those of the unscaled rows.
        """
        sums = [self.by_site[site] for site in range(len(plan.tasks))]
        if self.scale != "none":
            scaling = self._scaling(plan, Moments.merged(site.moments for site in sums))
            assert scaling.factor is not None
            matrix = np.diag(scaling.factor) if scaling.factor.ndim == 1 else scaling.factor
            offset = np.zeros(len(matrix)) if scaling.centre is None else -scaling.centre @ matrix
            sums = [site.mapped(matrix, offset) for site in sums]
            unscaled = plan.scaling.to_data_units(weights, plan.intercept)
            weights = scaling.from_data_units(*unscaled)[:, : plan.shape[1]]
            plan = replace(plan, scaling=scaling)
        return plan, Newton(plan).init_from_sums(weights, sums)

    def to_json(self) -> dict[str, object]:
        return {"scale": self.scale, "sites": sorted(self.by_site)}

    def to_arrays(self) -> dict[str, Floats]:
        sums = [self.by_site[site] for site in sorted(self.by_site)]
        if not sums:
            return {}
        return {
            "first_masses": np.array([site.moments.count for site in sums], dtype=float),
            "first_means": np.array([site.moments.mean for site in sums]),
            "first_scatters": np.array([site.moments.scatter for site in sums]),
            "first_class_sums": np.array([site.class_sums for site in sums]),
        }

    @classmethod
    def from_archive(cls, document: dict[str, object], archive: Archive, plan: Plan) -> Self:
        """Read what `to_json` and `to_arrays` gave. Raises `ValueError` if it makes no sense."""
        scale, sites = parse(document["scale"], str), parse(document["sites"], tuple[int, ...])
        require(plan.solver == "newton" and scale in SCALES, "bad settings")
        require(set(sites) < set(range(len(plan.tasks))), "its sites are wrong")
        if not sites:
            return cls(scale, {})
        count, width, classes = len(sites), plan.encoding.width, len(plan.classes.values)
        masses = archive.floats("first_masses", (count,))
        require(bool(masses.min() > 0), "its weights are wrong")
        means = archive.floats("first_means", (count, width))
        scatters = archive.floats("first_scatters", (count, width, width))
        class_sums = archive.floats("first_class_sums", (count, classes, plan.shape[1]))
        sums = map(SiteSums, map(Moments, masses.tolist(), means, scatters), class_sums)
        return cls(scale, dict(zip(sites, sums, strict=True)))

    def _scaling(self, plan: Plan, pooled: Moments) -> Scaling:
        if self.scale == "whiten":
            return Scaling.whitening(pooled)
        dense = plan.encoding.index_base is None
        return Scaling.standard(pooled, centre=dense and plan.intercept)
