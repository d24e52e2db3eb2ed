"""Newton's method: its visits to the pooled model, and its time beside solvers of pooled rows."""

import itertools
import statistics
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import seqgd
from benchmarks.timing import duration, race, ratio, table
from seqgd.run import outcome_of

ERROR = 1e-6
"""The relative distance at which weights count as the pooled ones."""
DRIFT_CYCLES = 4_000
AGREEMENT = 1e-5
"""A timed fit must have every coefficient this close to the optimum's."""
TASKS = 5
LEVELS = (200, 50, 30, 20, 7)
"""The levels of the five categorical columns. Each column's first level is its reference."""


def problems():
    """A name, standardised rows, classes numbered from 0, each row's task, and λ."""
    files = [Path(f"examples/sites/{name}.csv") for name in ("north", "south", "west")]
    sites = seqgd.read(files, label="outcome", categorical=["plan"], reference="first")
    X, y = (np.concatenate(parts) for parts in zip(*map(sites.__getitem__, sites), strict=True))
    by = np.repeat(sites.names, [len(sites[name][1]) for name in sites])
    yield "the example's three sites", scale(X), np.unique(y, return_inverse=True)[1], by, 0
    X, y = datasets.load_breast_cancer(return_X_y=True)
    by = X[:, 0].argsort().argsort() * 5 // len(y)
    yield "breast cancer, five tasks by radius", scale(X), y, by, 1
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, a task a class", scale(X), y, y, 1
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits, five tasks of two classes", scale(X), y, y // 2, 1


def pooled(X, y, l2, tol, solver="newton-cholesky"):
    model = LogisticRegression(C=1 / l2 if l2 else np.inf, solver=solver, tol=tol, max_iter=2_000)
    return np.column_stack([model.fit(X, y).coef_, model.intercept_])


def pooled_by_glum(X, y, l2, tol):
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=l2 / len(y), l1_ratio=0, gradient_tol=tol, drop_first=True
    )
    return np.append(model.fit(X, y).coef_, model.intercept_)[None]


def summed_hessians(X, y, l2, shape):
    """The weights before each round of plain Newton steps, in which every task is visited once."""
    X, w = np.column_stack([X, np.ones(len(X))]), np.zeros(shape)
    penalty = np.tile([*[l2] * (shape[1] - 1), 0], len(w))
    while True:
        yield w.ravel()
        scores = X @ w.T if len(w) > 1 else np.column_stack([np.zeros(len(X)), X @ w[0]])
        p = softmax(scores, axis=1)[:, -len(w) :]
        gradient = (p - np.eye(y.max() + 1)[y][:, -len(w) :]).T @ X
        blocks = [
            [X.T * p[:, a] * ((a == b) - p[:, b]) @ X for b in range(len(w))] for a in range(len(w))
        ]
        hessian = np.block(blocks) + np.diag(penalty)
        step = np.linalg.lstsq(hessian, gradient.ravel() + penalty * w.ravel(), rcond=1e-12)[0]
        w = w - step.reshape(shape)


def visits(name, X, y, by, l2):
    tasks, best = seqgd.Tasks.split(X, y, by=by), pooled(X, y, l2, 1e-14)

    def first(path, visits_each):
        near = (np.linalg.norm(w - best.ravel()) <= ERROR * np.linalg.norm(best) for w in path)
        return next((f"{n * visits_each:,}" for n, found in enumerate(near) if found), None)

    def path(**options):
        run = seqgd.train(tasks, intercept=True, l2=l2, analyze=False, **options)
        return outcome_of(run).records["weights"]

    ours = path(solver="newton", record="stage")
    drift = path(correct_drift=True, cycles=DRIFT_CYCLES, record="cycle")
    return [
        name,
        first(ours, 1),
        len(ours) - 1,
        first(itertools.islice(summed_hessians(X, y, l2, best.shape), 100), len(tasks)),
        first(drift, len(tasks)) or f"> {DRIFT_CYCLES * len(tasks):,}",
    ]


def gaussian(rows, columns, classes):
    """Return correlated features, labels and tasks. The tasks differ in their means."""
    random = np.random.default_rng(0)
    by = np.arange(rows) * TASKS // rows
    X = random.standard_normal((rows, columns)) + random.normal(0, 0.5, (TASKS, columns))[by]
    X += random.standard_normal((rows, 1))
    scores = X @ random.normal(0, 1.5 / columns**0.5, (columns, classes))
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1), by


def one_hot(rows):
    """Return five categorical and five numeric columns as a sparse matrix, labels and tasks.

    The same columns follow as a data frame, since glum has a faster path for its categories.
    """
    random = np.random.default_rng(1)
    numbers, _, by = gaussian(rows, 5, 2)
    codes = [random.integers(count, size=rows) for count in LEVELS]
    indicators = [sparse.csr_array((np.ones(rows), (np.arange(rows), it)))[:, 1:] for it in codes]
    X = sparse.hstack([*indicators, sparse.csr_array(numbers)], format="csr")
    y = X @ random.normal(0, 0.4, X.shape[1]) + random.logistic(size=rows) > 0
    frame = pd.DataFrame(dict(enumerate([*map(pd.Categorical, codes), *numbers.T])))
    return X, y.astype(int), by, frame.rename(columns=str)


def timed_problems():
    """Yield a name, λ, the rows, their labels, their tasks, and perhaps a data frame of them."""
    yield "300,000 × 25", 0, *gaussian(300_000, 25, 2)
    yield "40,000 × 120", 0, *gaussian(40_000, 120, 2)
    yield "100,000 × 307, one-hot and sparse", 0, *one_hot(100_000)
    yield "30,000 × 40, five classes", 0, *gaussian(30_000, 40, 5)
    yield "30,000 × 100, `l2=1`", 1, *gaussian(30_000, 100, 2)
    yield "300,000 × 20, `l2=1`", 1, *gaussian(300_000, 20, 2)
    yield "10,000 × 500, `l2=1`", 1, *gaussian(10_000, 500, 2)
    yield "30,000 × 40, five classes, `l2=1`", 1, *gaussian(30_000, 40, 5)


def difference(weights, best):
    """Return the largest difference of a coefficient. Adding one to every class is none."""
    gaps = weights.reshape(best.shape) - best
    return np.abs(gaps - gaps.mean(axis=0) if len(gaps) > 1 else gaps).max()


def loosest(fit, best):
    """Return `fit` at the loosest tolerance that agrees with `best`, or None if none does."""
    for tol in 10.0 ** np.arange(-3, -11, -1):
        if difference(fit(tol), best) <= AGREEMENT:
            return partial(fit, tol)
    return None


def times(name, l2, X, y, by, frame=None):
    tasks, best = seqgd.Tasks.split(X, y, by=by), pooled(X, y, l2, 1e-12)
    train = partial(seqgd.train, tasks, solver="newton", intercept=True, l2=l2)
    error = difference(outcome_of(train(record="last")).state.weights, best)
    assert error <= AGREEMENT, f"the weights differ by {error:.1e}"
    fits = {
        "cholesky": partial(pooled, X, y, l2),
        "lbfgs": partial(pooled, X, y, l2, solver="lbfgs"),
    }
    if len(best) == 1:
        fits["glum"] = partial(pooled_by_glum, X if frame is None else frame, y, l2)
    with warnings.catch_warnings(action="ignore"):  # A tolerance may be out of a peer's reach.
        peers = {peer: found for peer, fit in fits.items() if (found := loosest(fit, best))}
        seconds = race({"last": partial(train, record="last"), "default": train} | peers, rounds=3)
    cells = {peer: "never agrees" if peer in fits else "" for peer in ("cholesky", "lbfgs", "glum")}
    for peer in peers:
        taken = duration(statistics.median(seconds[peer]))
        cells[peer] = f"{taken}, {ratio(seconds, peer, 'last'):.1f}×"
    recording = f"{ratio(seconds, 'default', 'last') - 1:+.0%}"
    return [name, duration(statistics.median(seconds["last"])), *cells.values(), recording]


def main():
    methods = ["`newton`", "until it stops", "Newton on summed Hessians", "drift correction"]
    table(
        [f"visits to a relative error of {ERROR:g}", *methods],
        itertools.starmap(visits, problems()),
    )
    peers = ["`newton-cholesky`, pooled", "`lbfgs`, pooled", "glum, pooled"]
    header = ["rows × columns", "`newton`, five tasks", *peers, "default recording"]
    table(header, itertools.starmap(times, timed_problems()))


if __name__ == "__main__":
    main()
