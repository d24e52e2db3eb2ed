"""The validated rows of one task."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.data.labels import Label, label_key
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import row_blocks
from seqgd.utils.threads import map_blocks

_HASH_BLOCK = 2**20
_THREADED_GROUP = 2**16
"""From this many entries a group, copying the groups is worth sharing between threads."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Finite features `X` with labels. Row i has `labels[codes[i]]`, and every label occurs."""

    X: Matrix
    codes: Ints
    labels: tuple[Label, ...]
    weights: Floats | None = None
    """These say what each row counts for. They are finite, and above zero."""
    places: Mapping[Label, str] | None = None
    """For messages, this holds the place in a file where each label first stands."""

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        """Return the rows of all `parts`, one after another. All are dense, or all are sparse."""
        if len(parts) == 1:
            return parts[0]
        index: dict[Label, int] = {}
        codes = [
            np.array([index.setdefault(label, len(index)) for label in part.labels])[part.codes]
            for part in parts
        ]
        if isinstance(parts[0].X, np.ndarray):
            X = np.concatenate([part.X for part in parts])
        else:
            from scipy.sparse import vstack

            X = vstack([part.X for part in parts], format="csr")
        weighted = any(part.weights is not None for part in parts)
        weights = np.concatenate([part.counts() for part in parts]) if weighted else None
        places = dict(pair for part in parts[::-1] for pair in (part.places or {}).items())
        return cls(X, np.concatenate(codes).astype(np.int64), tuple(index), weights, places or None)

    def counts(self) -> Floats:
        """Return what each row counts for: its weight, or else 1."""
        return np.ones(len(self.codes)) if self.weights is None else self.weights

    def take(self, index: slice | Ints) -> Rows:
        """Return only these rows. A slice of a dense matrix is a view, and not a copy."""
        used, codes = np.unique(self.codes[index], return_inverse=True)
        labels = tuple(self.labels[i] for i in used)
        weights = None if self.weights is None else self.weights[index]
        return Rows(self.X[index], codes.astype(np.int64), labels, weights, self.places)

    def split(self, groups: Mapping[str, slice | Ints]) -> dict[str, Rows]:
        """Return the rows of each group."""
        if self.X.size < _THREADED_GROUP * len(groups):
            return {name: self.take(index) for name, index in groups.items()}
        return dict(zip(groups, map_blocks(self.take, [*groups.values()]), strict=True))

    def fingerprint(self) -> str:
        """Return a hash of the content. It is the same on any machine, and for any spelling."""
        first_rows = np.unique(self.codes, return_index=True)[1]
        order = np.argsort(first_rows)
        header = [self.X.shape, self.X.dtype.name, [label_key(self.labels[i]) for i in order]]
        digest = hashlib.sha256(json.dumps(header).encode())
        digest.update(_hash(np.argsort(order)[self.codes], "<i8"))
        if isinstance(self.X, np.ndarray):
            digest.update(_hash(self.X, f"<f{self.X.itemsize}"))
        else:
            digest.update(_hash(self.X.indptr, "<i8") + _hash(self.X.indices, "<i8"))
            digest.update(_hash(self.X.data, "<f8"))
        if self.weights is not None:
            digest.update(b"weights" + _hash(self.weights, "<f8"))
        return digest.hexdigest()[:32]


def column_means(parts: Sequence[Rows]) -> Floats:
    """Return the weighted means over all these rows, in one pass and without copying them."""
    total = np.zeros(parts[0].X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts:
            _add_rows(total, part.X, part.weights)
        total /= sum(part.counts().sum() for part in parts)
    return total


def _add_rows(total: Floats, X: Matrix, weights: Floats | None) -> None:
    if not isinstance(X, np.ndarray):
        entries = X.data if weights is None else X.data * weights.repeat(np.diff(X.indptr))
        np.add.at(total, X.indices, entries)
        return

    def sums(rows: slice) -> Any:
        if weights is None:
            return np.einsum("ij->j", X[rows], dtype=np.float64)
        return np.einsum("ij,i->j", X[rows], weights[rows])

    total += sum(map_blocks(sums, row_blocks(X)))


def _hash(array: NDArray[Any], dtype: str) -> bytes:
    flat = array.reshape(-1)

    def block(start: int) -> bytes:
        values = flat[start : start + _HASH_BLOCK].astype(dtype, copy=False)
        return hashlib.sha256(values.data).digest()

    return b"".join(map_blocks(block, range(0, flat.size, _HASH_BLOCK)))
