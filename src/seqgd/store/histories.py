"""Stores a run's records as two Parquet files.

Every record holds the weights, so a wide model's history is large. It is converted a few records
at a time, and so never stands in memory twice.
"""

import io
from collections.abc import Iterator, Mapping

import numpy as np

from seqgd.data.files.forking import require_polars
from seqgd.engine.plan import Plan
from seqgd.engine.recorder import Records, record_type
from seqgd.measures.history import history_frame, records_of, task_frame
from seqgd.utils.arrays import Floats

_BLOCK_BYTES = 2**23


def encode(records: Records, plan: Plan, extra: Mapping[str, Floats]) -> tuple[bytes, bytes]:
    """Return the history, with the analysis's `extra` columns, and the history by task."""
    import polars as pl

    require_polars()
    frames = [
        history_frame(records[block], plan, {name: it[block] for name, it in extra.items()})
        for block in _blocks(records)
    ]
    history, by_task = io.BytesIO(), io.BytesIO()
    joined = pl.concat(frames, rechunk=False)
    joined.write_parquet(history, statistics=False, row_group_size=len(frames[0]))
    task_frame(records, plan).write_parquet(by_task, statistics=False)
    return history.getvalue(), by_task.getvalue()


def decode(history: bytes, by_task: bytes, plan: Plan) -> Records:
    """Read back the records that `encode` was given."""
    import polars as pl

    require_polars()
    task_history, tasks = pl.read_parquet(by_task), len(plan.tasks)
    records = np.empty(len(task_history) // tasks, record_type(plan))
    for block in _blocks(records):
        frame = pl.scan_parquet(history)[block].collect()
        of_tasks = task_history[block.start * tasks : block.stop * tasks]
        records[block] = records_of(frame, of_tasks, plan)
    return records


def _blocks(records: Records) -> Iterator[slice]:
    step = max(1, _BLOCK_BYTES // records.itemsize)
    return (slice(start, start + step) for start in range(0, len(records), step))
