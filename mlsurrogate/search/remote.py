"""How a worker runs a task: on one BLAS thread, and reusing the memory that the task frees.

glibc hands a large block back to the system when it is freed, and the next one costs a fault for every page. Training
frees such matrices at each step. In a fresh process that adds a quarter to its time, and in a worker of Dask, which
sets MALLOC_TRIM_THRESHOLD_, it can double it.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.threads import on_one_thread

LARGEST = 30 * 2**20  # bytes in a block that is kept; glibc allows a little more
USUAL = 2**17
M_TRIM_THRESHOLD = -1  # parameters of mallopt
M_MMAP_THRESHOLD = -3


@on_one_thread
def run_in_worker(task: Callable[[], Any]) -> Any:
    with _reusing_memory():
        return task()


@contextmanager
def _reusing_memory() -> Iterator[None]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if trim.isdecimal() and sys.platform == "linux" else None
    if mallopt is None:
        np.empty(LARGEST, np.uint8)  # without that variable, glibc keeps blocks up to the largest that was ever freed
        yield
        return
    mallopt(M_MMAP_THRESHOLD, LARGEST)
    mallopt(M_TRIM_THRESHOLD, 2 * LARGEST)
    try:
        yield
    finally:
        mallopt(M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", USUAL)))
        mallopt(M_TRIM_THRESHOLD, int(trim))
