"""Sequential Max-Margin (Evron et al., ICML 2023), the method that the paper is set against."""

import numpy as np

from seqgd.errors import InputError
from seqgd.theory.problem import Problem
from seqgd.theory.projection import project, verify_optimal
from seqgd.theory.regime import classify
from seqgd.theory.results import NON_SEPARABLE, PARTLY_SEPARABLE
from seqgd.theory.rows import Undecided
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.threads import serial_blas


def sequential_max_margin(problem: Problem, order: Ints, start: Floats | None) -> Floats:
    """Return the weights after each stage, as stages × columns.

    A stage moves to the nearest weights that give each row of its task a margin of 1 or more.
    """
    problem.require_two_classes("Sequential Max-Margin")
    tasks = problem.rows.parts()
    weights = np.zeros(problem.rows.width) if start is None else start
    path = np.empty((len(order), len(weights)))
    with serial_blas():
        for stage, task in enumerate(order):
            rows = tasks[task]
            floors = 1 - rows.times(weights)
            try:
                found = project(rows, floors)
                verify_optimal(rows, floors, found)
            except Undecided as reason:
                name = problem.names[task]
                if classify(rows).regime not in (NON_SEPARABLE, PARTLY_SEPARABLE):
                    raise InputError(
                        f"Sequential Max-Margin cannot project onto task {name!r}: {reason}. "
                        "Try `scale='standard'`."
                    ) from None
                message = (
                    "Sequential Max-Margin needs each task to be separable on its own, and task "
                    f"{name!r} is not."
                )
                if not problem.intercept:
                    message += " An intercept (`intercept=True`) may make it so."
                raise InputError(message) from None
            weights = path[stage] = weights + found.weights
    return path
