"""Detecting a process in which Polars would hang.

A forked child inherits Polars' thread pool but not its threads, and would wait for them for ever.
"""

import os
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from seqgd.errors import InputError

_IMPORTED_IN = os.getpid()
_PROCESS = Path("/proc/self")
_FORKED_WITHOUT_EXEC = 0x40
"""This is Linux's PF_FORKNOEXEC, one of the flags in /proc/self/stat."""


def require_polars() -> None:
    """Refuse at once where Polars would hang. A parent that only imported it does no harm."""
    if "polars" in sys.modules and not _has_threads(os.getpid()):
        raise InputError(
            "This process was forked from one that had used Polars, whose threads do not survive a "
            "fork. Start worker processes with spawn: multiprocessing.get_context('spawn')."
        )


@cache
def _has_threads(process: int) -> bool:
    """Return whether Polars' threads run in this process. The answer is kept for each process."""
    if not (_PROCESS / "stat").exists():  # There is no way to see them.
        return process == _IMPORTED_IN
    flags = int((_PROCESS / "stat").read_bytes().rpartition(b")")[2].split()[6])
    if process == _IMPORTED_IN and not flags & _FORKED_WITHOUT_EXEC:
        return True
    sys.modules["polars"].thread_pool_size()  # Starts the pool, unless the parent had.
    for _ in range(100):  # A new thread takes a moment to name itself.
        for name in _PROCESS.glob("task/*/comm"):
            with suppress(OSError):
                if re.match(rb"polars-[0-9]", name.read_bytes()):
                    return True
        time.sleep(0.01)
    return False
