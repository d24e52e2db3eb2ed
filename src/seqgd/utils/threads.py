"""Parallel work whose result does not depend on the number of threads.

Work is cut into blocks by its shape alone, and the blocks' results are combined in order. BLAS
cuts its work by the number of threads, so it is held to one wherever its bits matter.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from seqgd.errors import InputError

_Block = TypeVar("_Block")
_Result = TypeVar("_Result")

_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0
_this_thread = threading.local()


def core_count() -> int:
    """Count the cores that this process may use, or return `SEQGD_THREADS` if that is set."""
    if text := os.environ.get("SEQGD_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise InputError(f"SEQGD_THREADS must be a positive whole number, not {text!r}.")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Return this process's own pool, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="seqgd")


def map_blocks(work: Callable[[_Block], _Result], blocks: Sequence[_Block]) -> list[_Result]:
    """Return `[work(block) for block in blocks]`, computed on all cores.

    `work` runs under the caller's `np.errstate`, and should release the GIL.
    """
    cores = core_count() if len(blocks) > 1 else 1
    if cores == 1:
        return [work(block) for block in blocks]
    results: list[Any] = [None] * len(blocks)
    queue = list(enumerate(blocks))[::-1]

    def drain() -> None:
        try:
            while True:
                try:
                    index, block = queue.pop()
                except IndexError:
                    return
                results[index] = work(block)
        finally:
            queue.clear()  # After an error or Ctrl-C, the other threads stop too.

    def drain_serially() -> None:
        with serial_blas():
            drain()

    pool = _pool(os.getpid(), cores - 1)
    # The caller's hold on BLAS already covers the other threads, unless each has its own limit.
    helper_work = drain_serially if _blas_users and _blas()[1].lib_controllers else drain
    count = min(cores, len(blocks)) - 1
    helpers = [pool.submit(copy_context().run, helper_work) for _ in range(count)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


@cache
def _blas() -> tuple[Any, Any]:
    """Return controllers of the BLAS libraries whose limit all threads share, and of the others."""
    import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, found only once loaded)
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas")
    own = [
        it["filepath"]
        for it in found.info()
        if it["internal_api"] == "mkl" or it.get("threading_layer") == "openmp"
    ]
    shared = [it["filepath"] for it in found.info() if it["filepath"] not in own]
    return found.select(filepath=shared), found.select(filepath=own)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS and LAPACK to one thread. This may be nested, and entered by several threads.

    OpenBLAS's limit is the whole process's, so the last thread to leave lifts it. MKL's and
    OpenMP's is each thread's own.
    """
    global _blas_users
    if getattr(_this_thread, "is_serial", False):
        yield
        return
    shared, own = _blas()
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(shared.limit(limits=1))
        _blas_users += 1
    try:
        _this_thread.is_serial = True
        with own.limit(limits=1):
            yield
    finally:
        _this_thread.is_serial = False
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()
