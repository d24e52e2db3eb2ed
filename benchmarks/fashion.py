"""Test accuracy against time on Fashion-MNIST, beside scikit-learn. It draws out/fashion.png.

Each method runs once. Its weights are only copied while the clock runs, and scored afterwards.
"""

import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize
from sklearn.linear_model import LogisticRegression, SGDClassifier

import seqgd
from benchmarks.timing import duration, table
from examples import fashion_mnist
from seqgd.data.moments import Moments
from seqgd.data.scaling import Scaling
from seqgd.run import outcome_of

TARGETS = (0.836, 0.841)
FIGURE = Path("out/fashion.png")


def ours(X, y, **options):
    """Each method returns its scaling, and the clock and weights after each cycle or iteration."""
    tasks, path = seqgd.Tasks.split(X, y, split_classes=2), []

    def cyclic(stage, weights):
        if stage and stage % len(tasks) == 0:
            path.append((time.perf_counter(), weights.copy()))
        return tasks.names[stage % len(tasks)]

    run = seqgd.train(tasks, order=cyclic, intercept=True, record="last", analyze=False, **options)
    return outcome_of(run).plan.scaling, [*path, (time.perf_counter(), run.weights)]


def lbfgs(X, y, *, iterations, whiten):
    scaling, path = Scaling.whitening(Moments.of(X, full=True)) if whiten else Scaling(), []

    def note(weights):
        path.append((time.perf_counter(), weights.reshape(10, -1, order="F").copy()))

    def watched(*arguments, minimize=optimize.minimize, **options):
        return minimize(*arguments, **options | {"callback": note})

    with mock.patch.object(optimize, "minimize", watched):
        LogisticRegression(max_iter=iterations).fit(scaling.apply(X), y)
    return scaling, path


def streamed(X, y, *, cycles):
    tasks, path = seqgd.Tasks.split(X, y, split_classes=2), []
    model = SGDClassifier(loss="log_loss", random_state=0, n_jobs=-1)
    for _ in range(cycles):
        for name in tasks:
            model.partial_fit(*tasks[name], classes=np.arange(10))
        path.append((time.perf_counter(), np.column_stack([model.coef_, model.intercept_])))
    return Scaling(), path


METHODS = {
    "seqgd, `newton`": partial(ours, solver="newton", l2=1, cycles=5),
    "seqgd, whitened and drift-corrected": partial(
        ours, scale="whiten", correct_drift=True, steps=5, cycles=30
    ),
    "`LogisticRegression`, pooled": partial(lbfgs, iterations=130, whiten=False),
    "`LogisticRegression`, pooled and whitened": partial(lbfgs, iterations=60, whiten=True),
    "`SGDClassifier.partial_fit`": partial(streamed, cycles=5),
}


def curve(method, train, test):
    """Give the seconds since the rows were handed over, and the test accuracy at each time."""
    with warnings.catch_warnings(action="ignore"):
        method(train[0][:500], train[1][:500])  # Imports and compiles.
        started = time.perf_counter()
        scaling, path = method(*train)
    X = scaling.apply(test[0])
    accuracy = [((X @ w[:, :-1].T + w[:, -1]).argmax(axis=1) == test[1]).mean() for _, w in path]
    return np.array([clock - started for clock, _ in path]), np.array(accuracy)


def row(name, seconds, accuracy, first):
    cells = [name]
    for target in TARGETS:
        own, base = (np.flatnonzero(each >= target) for each in (accuracy, first[1]))
        over = f" ({seconds[own[0]] / first[0][base[0]]:.2f}×)" if own.size and base.size else ""
        cells.append(duration(seconds[own[0]]) + over if own.size else "not reached")
    return [*cells, f"{accuracy[-1]:.4f} after {duration(seconds[-1])}"]


def draw(curves):
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, (seconds, accuracy) in curves.items():
        if accuracy.max() > 0.8:
            axes.plot(
                seconds, accuracy, ".-" if "seqgd" in name else "-", label=name.replace("`", "")
            )
    for target in TARGETS:
        axes.axhline(target, color="0.8", linewidth=0.8, zorder=0)
    axes.set(xlabel="seconds", ylabel="test accuracy", xlim=0, ylim=(0.8, 0.85))
    axes.legend(loc="lower right")
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=130)


def main():
    train, test = ((X / 255, y) for X, y in map(fashion_mnist.load, ("train", "t10k")))
    curves = {name: curve(method, train, test) for name, method in METHODS.items()}
    first = next(iter(curves.values()))
    table(
        ["method", *(f"time to {target}" for target in TARGETS), "last accuracy"],
        (row(name, *each, first) for name, each in curves.items()),
    )
    draw(curves)
    print(f"Accuracy against time: {FIGURE}\n")


if __name__ == "__main__":
    main()
