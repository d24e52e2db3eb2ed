"""Merging copies of a relay file that the sites have visited at the same time.

What a site leaves in a model depends on its own rows alone, and the error bound holds however stale
it is. So the merged file takes each site's newest contribution from whichever copy has it, and
moves the weights to the minimum of their sum. Copies are read one at a time, and every choice among
them is a maximum, so their order and any repetition make no difference.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqgd.engine.solvers.newton import Newton
from seqgd.engine.solvers.newton.merging import Contribution
from seqgd.errors import InputError
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.relay.first_sums import SiteSums
from seqgd.relay.site import Site
from seqgd.store import codec, study
from seqgd.store.archive import Archive
from seqgd.store.files import decoding
from seqgd.utils.arrays import Floats
from seqgd.utils.jsonable import jsonable
from seqgd.utils.text import listed
from seqgd.utils.threads import serial_blas

_CHANGED_BY_AN_UPDATE = ("rows", "weighted_rows", "kernel", "tuned_kernel")
"""These keys of a stored plan follow the sites' rows, which are compared by their hashes."""


def merge_copies(paths: Sequence[Path]) -> RelayFile:
    """Return the relay file that holds the newest visit of each site among these copies."""
    if not paths:
        raise InputError("Give at least one copy of the relay file to merge.")
    with serial_blas():
        first = _load(paths[0])
        most_visits = _most_visits(paths)
        models = [_MergedModel(it, most_visits[number]) for number, it in enumerate(first.models)]
        newest, fewest_visits = list(first.sites), [site.visits for site in first.sites]
        fills = first.fills
        for path, copy in zip(paths, chain([first], map(_load, paths[1:])), strict=True):
            _require_same_relay(first, copy, f"{paths[0]} and {path}")
            for merged, model in zip(models, copy.models, strict=True):
                merged.add(model, copy.sites, path)
            newest = list(map(_newer, newest, copy.sites))
            fewest_visits = list(map(min, fewest_visits, (site.visits for site in copy.sites)))
            if fills is None:  # An earlier release drops them from a copy that it visits.
                fills = copy.fills
        visits = [site.visits for site in newest]
        # The visits that some copy lacks were made at the same time, so all count as the latest.
        sites = tuple(
            replace(site, last_visit=sum(visits)) if site.visits > least else site
            for site, least in zip(newest, fewest_visits, strict=True)
        )
        return RelayFile(tuple(merged.result(visits) for merged in models), sites, fills)


class _Visited(NamedTuple):
    """What one site has left in one model."""

    contribution: Contribution
    left: Floats

    def content(self) -> tuple[str, bytes]:
        """Return the key by which to choose between two different visits of the same number."""
        return self.contribution.digest, self.left.tobytes()


@dataclass(eq=False)
class _MergedModel:
    """One model, as far as the copies have been read."""

    template: RelayModel
    """The model in one of the copies. It is one that has begun, if there is any."""
    most_visits: Counter[int]
    """The most visits that each site has in any copy in which the model has begun."""
    first_sums: dict[int, SiteSums] = field(default_factory=dict)
    newest: dict[int, _Visited] = field(default_factory=dict)

    def add(self, model: RelayModel, sites: Iterable[Site], path: Path) -> None:
        if model.first_sums is not None:
            for index, sums in model.first_sums.by_site.items():
                known = self.first_sums.get(index, sums)
                self.first_sums[index] = max(sums, known, key=SiteSums.content)
            return
        if self.template.waiting:
            self.template = model
        if not _have_same_coordinates(self.template, model):
            raise InputError(
                f"{path} was started from other surveys than the copies before it, so it is not a "
                "copy of the same relay."
            )
        solver = Newton(model.plan)
        for index, site in enumerate(sites):
            if site.visits == self.most_visits[index]:
                own = _Visited(solver.contribution(model.state, index), model.left[index].copy())
                self.newest[index] = max(own, self.newest.get(index, own), key=_Visited.content)

    def result(self, visits: Sequence[int]) -> RelayModel:
        model = self.template
        if model.waiting:
            return model.with_first_sums(self.first_sums)
        chosen = [self.newest[index] for index in range(len(visits))]
        state = Newton(model.plan).merged(model.state, [it.contribution for it in chosen], visits)
        plan = replace(model.plan, kernel="general")  # Newton's method uses no other.
        return RelayModel(plan, state, np.array([it.left for it in chosen]))


def _most_visits(paths: Iterable[Path]) -> defaultdict[int, Counter[int]]:
    """Return `_MergedModel.most_visits` for each model, from a first look at the headers.

    In a round, a copy is the newest only for its own site, so this saves comparing all the others.
    """
    most: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for path in paths:
        with decoding(path):
            archive = Archive.from_bytes(path.read_bytes(), "model", path)
            sites = archive.header.get("sites", ())
            visits = Counter({index: site.get("visits", 0) for index, site in enumerate(sites)})
            for number, model in enumerate(study.models_of(archive)):
                if "waiting" not in model.header:
                    most[number] |= visits
    return most


def _load(path: Path) -> RelayFile:
    relay = RelayFile.load(path)
    if relay.plan.solver != "newton":
        raise InputError(
            f"{path} is a relay of gradient descent, whose visits build on each other, so its "
            "copies cannot be merged. Visit one file in turn, or start with `solver='newton'`."
        )
    return relay


def _newer(first: Site, second: Site) -> Site:
    if first == second:
        return first
    return max(first, second, key=lambda it: (it.visits, it.last_visit, json.dumps(jsonable(it))))


def _require_same_relay(first: RelayFile, copy: RelayFile, both: str) -> None:
    different = f"{both} are not copies of one relay: their"
    if first.plan.tasks != copy.plan.tasks:
        raise InputError(f"{different} sites differ, or come in another order.")
    if len(first.models) != len(copy.models):
        raise InputError(f"{different} formulas differ.")
    pairs = list(zip(first.plan.tasks, first.sites, copy.sites, strict=True))
    if changed := [name for name, one, other in pairs if one.fingerprint != other.fingerprint]:
        raise InputError(
            f"{both} hold different rows of site {listed(changed)}. A visit with `update=True` "
            "goes in turn, between two rounds: merge the copies from before it, let that site "
            "visit the result, and send that file out for the next round."
        )
    if any((a.min_count, a.positive) != (b.min_count, b.positive) for _, a, b in pairs):
        raise InputError(f"{different} surveys differ in `min_count` or `positive`.")
    for one, other in zip(first.models, copy.models, strict=True):
        ours, theirs = _settings(one), _settings(other)
        if keys := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
            names = ["columns or formulas" if key == "encoding" else f"`{key}`" for key in keys]
            raise InputError(f"{different} settings differ in {', '.join(names)}.")


def _settings(model: RelayModel) -> dict[str, Any]:
    stored = codec.encode(model.plan, model.state).header["plan"] | {"scale": model.scale}
    return {key: value for key, value in stored.items() if key not in _CHANGED_BY_AN_UPDATE}


def _have_same_coordinates(one: RelayModel, other: RelayModel) -> bool:
    """Return whether the weights of two copies mean the same, but for two machines' rounding."""
    ours, theirs = _coordinates(one), _coordinates(other)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-12, atol=0)


def _coordinates(model: RelayModel) -> Floats:
    scaling = model.plan.scaling
    parts = (scaling.centre, scaling.factor, Newton(model.plan).frame(model.state))
    return np.concatenate([part.ravel() for part in parts if part is not None])
