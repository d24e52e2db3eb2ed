"""A task whose rows are on the cluster, in one piece for each file that has some of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from seqgd.cluster.placement import Layer, Placement
from seqgd.engine.objectives.base import GradientTerms, Measure, Objective, Sums, added
from seqgd.engine.objectives.joined import JoinedObjective
from seqgd.engine.objectives.local import LocalObjective
from seqgd.utils.arrays import Floats
from seqgd.utils.spectrum import largest_eigenvalue

Bound = Mapping[str, LocalObjective]
"""A file's rows are bound to one objective for each task, under the task's name."""


class RemoteObjective(Objective):
    """The task `name`, as the client sees it. `layer` holds a `Bound` for each of `files`.

    Pieces are always added in the order of their files, so the result does not depend on which
    worker holds which file.
    """

    def __init__(
        self,
        placement: Placement,
        layer: Layer,
        name: str,
        files: Sequence[int],
        shape: tuple[int, int],
        mass: float,
    ) -> None:
        self._placement, self._layer, self._name, self._files = placement, layer, name, files
        self.rows, self._columns = shape
        self.mass = mass

    def gradient(self, w: Floats) -> Floats:
        return _total(self._each(_invoke, "gradient", w))

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        return Measure.merged(self._each(_invoke, "measure", w, delta))

    def descend(self, w: Floats, step_size: float, steps: int, terms: GradientTerms) -> Floats:
        arguments = w, step_size, steps, terms
        delta: Floats | None = self._in_one_call("descend", *arguments)
        return super().descend(*arguments) if delta is None else delta

    def summed(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return added(self._each(function, *arguments))

    def sigma_max(self) -> float:
        if (sigma := self._in_one_call("sigma_max")) is not None:
            return float(sigma)
        top = largest_eigenvalue(lambda v: _total(self._each(_invoke, "normal", v)), self._columns)
        return math.sqrt(top)

    def _in_one_call(self, method: str, *arguments: Any) -> Any:
        """Call `method` on the worker that holds the whole task. Return None if no worker does."""
        call = (_on_whole, self._name, method, *arguments)
        return self._placement.together(self._layer, self._files, call)

    def _each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(piece, *arguments)` for each piece."""
        call = (_on_piece, self._name, function, *arguments)
        return self._placement.each(self._layer, self._files, call)


def _on_whole(files: Sequence[Bound], name: str, method: str, *arguments: Any) -> Any:
    pieces = [file[name] for file in files]
    whole = pieces[0] if len(pieces) == 1 else JoinedObjective([(piece, 1.0) for piece in pieces])
    return _invoke(whole, method, *arguments)


def _on_piece(file: Bound, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(file[name], *arguments)


def _invoke(task: Objective, method: str, *arguments: Any) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):  # The client reports divergence.
        return getattr(task, method)(*arguments)


def _total(terms: Sequence[Floats]) -> Floats:
    return reduce(np.add, terms)
