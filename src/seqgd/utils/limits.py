"""Sizes past which seqgd refuses at once, rather than run out of memory later."""

MAX_COLUMNS = 2**25
"""This limits the feature matrix. The widest sparse data in common use have 30 million columns."""

MAX_FILE_COLUMNS = 1_000_000
"""A text or Parquet table may have this many columns."""

MAX_CLASSES = 10_000
MAX_TASKS = 100_000

MAX_LEVELS = 10_000
"""A categorical column may have this many distinct values."""

MAX_DECOMPRESSED_BYTES = 4 * 2**30
"""A compressed file, which includes xlsx and .npz, may expand to this size."""

MAX_EXPANSION = 300
"""Once past `SMALL_FILE_BYTES`, a compressed file may expand to this many times its own size."""

SMALL_FILE_BYTES = 256 * 2**20

MAX_TABLE_BYTES = 32 * 2**30
"""A dense matrix that seqgd builds, from Parquet or one-hot columns, may have this size."""

MAX_HISTORY_ROWS = 10_000_000
MAX_HISTORY_BYTES = 4 * 2**30
