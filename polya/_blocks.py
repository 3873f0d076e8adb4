"""Work in blocks, and the threads that share them. NumPy releases the interpreter's lock inside its loops.

A block's size never depends on the number of threads, and results are taken in order. So neither does any result.
"""

import numbers
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures  # which loads its executor on first use: that cannot be done within `atexit`
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 1024
_FEWEST_CELLS = 2**17


class _Pool:
    """The threads of one call. They start only when it has several blocks to share."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers
        self.closed = False
        self.executor: futures.Executor | None = None

    def map(self, function: Callable[[T], R], blocks: Iterator[T], workers: int) -> Iterator[R]:
        self.executor = executor = self.executor or futures.ThreadPoolExecutor(workers, "polya")
        errors = np.geterr()

        def run(block: T) -> R:
            _owner.set(self)
            with threads(1), np.errstate(**errors):
                return function(block)

        waiting = deque(executor.submit(run, block) for block in islice(blocks, 2 * workers))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(executor.submit(run, block) for block in islice(blocks, 1))
            yield result


# There is none outside a call that takes `workers=`, and none inside a block.
_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)
# In a pool's thread, that pool.
_owner: ContextVar[_Pool | None] = ContextVar("owner", default=None)


def slices(count: int, size: int) -> list[slice]:
    """Consecutive runs of `size`, or of 1 if that is 0. A count of 0 gets one empty run, for results to be joined."""
    if (owner := _owner.get()) is not None and owner.closed:
        # Every long block has loops of its own, so here it can learn that its result is no longer wanted.
        raise futures.CancelledError
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def checked_workers(workers: int | None) -> int | None:
    if workers is None:
        return None
    if isinstance(workers, bool) or not isinstance(workers, numbers.Integral) or not 1 <= workers <= MOST_WORKERS:
        raise ValueError(
            f"workers must be a whole number from 1 to {MOST_WORKERS:,}, or None for every core; got {workers!r:.80}."
        )
    return int(workers)


@contextmanager
def threads(workers: int | None) -> Iterator[None]:
    """Let `each` use so many threads. An error, or Ctrl-C, waits only for the blocks that have begun."""
    pool = _Pool(checked_workers(workers))
    token = _pool.set(None if workers == 1 else pool)
    try:
        yield
    finally:
        _pool.reset(token)
        if pool.executor is not None:
            pool.closed = True
            pool.executor.shutdown(cancel_futures=True)


def each(function: Callable[[T], R], blocks: Iterable[T], cells: int = _FEWEST_CELLS) -> Iterator[R]:
    """`map`, on threads if there are several blocks. They are drawn in the caller's thread, a few ahead.

    Where even a small job has several, give the `cells` of work in all of them.
    """
    # Once the main thread has ended, as it has within `atexit`, an executor takes no work.
    if (pool := _pool.get()) is None or cells < _FEWEST_CELLS or not threading.main_thread().is_alive():
        return map(function, blocks)
    opening = list(islice(blocks := iter(blocks), 2))
    count, blocks = 1 if len(opening) < 2 else pool.workers or _free_cores(), chain(opening, blocks)
    return map(function, blocks) if count == 1 else pool.map(function, blocks, count)


def for_each(function: Callable[[T], object], blocks: Iterable[T]) -> None:
    """`each`, for a function that writes its block's part of a result."""
    deque(each(function, blocks), 0)


def streams(rng: np.random.Generator) -> Iterator[np.random.Generator]:
    """A generator for each block, so that it can draw on any thread."""
    while True:
        yield np.random.default_rng(rng.integers(2**63))


def _free_cores() -> int:
    """In another's thread or child process, as on Dask's workers, the cores are already shared out."""
    processes = sys.modules.get("multiprocessing")
    if threading.current_thread() is not threading.main_thread() or (processes and processes.parent_process()):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP's is a list, which starts with the outermost level.
    limits = (re.match(r"\s*[1-9]\d*", os.getenv(name, "")) for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT"))
    return min([cores, *(int(limit[0]) for limit in limits if limit)])
