"""When a run is recorded. No schedule depends on the horizon, so an extension only adds to it."""

from bisect import bisect_right
from typing import TypeAlias

Record: TypeAlias = str | tuple[int, ...]
"""A schedule is a name in `RECORDS`, or a tuple of cycles in increasing order."""

_EVERY_CYCLE_UNTIL = 20
_LEADING_DIGITS = (10, 11, 12, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 56, 63, 71, 80, 90)
"""The grid has twenty round numbers in each decade, evenly spread on a log axis."""
_SPARSE_FROM = 10**12
_SPARSE_DIGITS = (10, 30)
"""Far out, where only a fast-forward goes and all changes slowly, a decade has two numbers."""


def next_grid_cycle(cycle: int) -> int:
    """Return the first cycle after `cycle` on the geometric grid.

    >>> [next_grid_cycle(cycle) for cycle in (0, 19, 20, 90, 10**12)]
    [1, 20, 22, 100, 3000000000000]
    """
    if cycle < _EVERY_CYCLE_UNTIL:
        return cycle + 1
    unit: int = 10 ** (len(str(cycle)) - 2)
    digits = _LEADING_DIGITS if cycle < _SPARSE_FROM else _SPARSE_DIGITS
    return (*digits, 100)[bisect_right(digits, cycle // unit)] * unit


def next_record(record: Record, stage: int, period: int) -> int | None:
    """Return the next stage count that `record` asks for, apart from the run's last, or None."""
    if record == "last":
        return None
    if record in ("stage", "step"):
        return stage + 1
    cycle = stage // period
    if isinstance(record, tuple):
        index = bisect_right(record, cycle)
        return record[index] * period if index < len(record) else None
    return (cycle + 1 if record == "cycle" else next_grid_cycle(cycle)) * period


def is_scheduled(record: Record, stage: int, period: int) -> bool:
    """Say whether `record` asks for the state after `stage` stages. It always asks for stage 0."""
    return stage == 0 or next_record(record, stage - 1, period) == stage


def most_records(record: Record, stages: int, period: int, steps: int) -> int:
    """Bound the number of records in a run of `stages` stages, of at most `steps` steps each."""
    cycles = stages // period
    if isinstance(record, tuple):
        return 2 + bisect_right(record, cycles)
    grid = len(_LEADING_DIGITS) * len(str(min(cycles, _SPARSE_FROM)))
    grid += len(_SPARSE_DIGITS) * len(str(cycles))
    counts = {"last": 0, "log": min(grid, cycles), "cycle": cycles, "stage": stages}
    return 2 + counts.get(record, stages * steps)
