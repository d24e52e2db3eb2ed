"""The solvers, each of which is a rule by which a stage moves the weights."""

from functools import cache
from pkgutil import resolve_name

from seqgd.engine.plan import Plan
from seqgd.engine.solvers.base import Solver

SOLVERS = {
    "gd": "descent:GradientDescent",
    "newton": "newton:Newton",
    "gaussian-replay": "replay.solver:GaussianReplay",
    "momentum": "optimisers:Momentum",
    "adam": "optimisers:Adam",
    "normalized": "optimisers:Normalized",
    "custom": "optimisers:UserOptimiser",
}
"""Where each solver is defined, by the name that is stored. A run imports only its own."""

_resolve = cache(resolve_name)


def solver_of(plan: Plan) -> Solver:
    solver: Solver = _resolve(f"{__name__}.{SOLVERS[plan.solver]}")(plan)
    return solver
