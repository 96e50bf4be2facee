"""Holding numpy's BLAS to one thread while a function runs.

Training is a long chain of small products. More threads gain little on those, and where the cores are busy they wait
for each other and take several times as long. They also change the order of the sums, and with it the model.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# The getter and the setter of each BLAS, and whether they concern the calling thread alone.
CONTROLS = [
    ("scipy_openblas_get_num_threads64_", "scipy_openblas_set_num_threads64_", False),  # wheels of numpy 2
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads", False),  # with 32-bit integers
    ("openblas_get_num_threads64_", "openblas_set_num_threads64_", False),  # wheels of numpy 1.26
    ("openblas_get_num_threads", "openblas_set_num_threads", False),  # conda and Linux distributions
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads", False),
    ("BLASGetThreading", "BLASSetThreading", True),  # Accelerate from macOS 15 on, where 1 means one thread too
]


@dataclass(frozen=True)
class Blas:
    get_threads: Callable[[], int]
    set_threads: Callable[[int], object]
    per_thread: bool


def _libraries() -> list[Path]:
    """Files in which to look for the BLAS that numpy has loaded."""
    if sys.platform == "win32":
        wheel = Path(np.__file__).parents[1] / "numpy.libs"
        conda = Path(sys.prefix, "Library", "bin")
        return [*wheel.glob("*openblas*.dll"), *conda.glob("mkl_rt*.dll"), *conda.glob("openblas.dll")]
    # Elsewhere a look-up in a library goes on in those that it is linked to.
    return [Path(str(sys.modules["numpy.linalg._umath_linalg"].__file__))]


@cache
def find_blas() -> Blas | None:
    for path in _libraries():
        with suppress(OSError):
            library = ctypes.CDLL(str(path))
            for getter, setter, per_thread in CONTROLS:
                if hasattr(library, getter):
                    return Blas(library[getter], library[setter], per_thread)
    return None


class _Limit:
    """Calls may nest, and overlap in several threads. The first to begin notes the count, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = 0
        self.before = 1

    @contextmanager
    def held(self, blas: Blas) -> Iterator[None]:
        with self.lock:
            if not self.calls:
                self.before = blas.get_threads()
            self.calls += 1
        try:
            blas.set_threads(1)
            yield
        finally:
            with self.lock:
                self.calls -= 1
                if not self.calls:
                    blas.set_threads(self.before)


_limit = _Limit()


def _after_fork() -> None:
    """A pool may fork its workers in the middle of a build, which never ends in them."""
    global _limit
    if _limit.calls and (blas := find_blas()):
        blas.set_threads(_limit.before)
    _limit = _Limit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def on_one_thread(function: Callable[P, T]) -> Callable[P, T]:
    """Let BLAS use one thread during each call. A BLAS that is not known is left as it is."""

    @wraps(function)
    def limited(*arguments: P.args, **keywords: P.kwargs) -> T:
        blas = find_blas()
        if blas is None:
            return function(*arguments, **keywords)
        with (_Limit() if blas.per_thread else _limit).held(blas):
            return function(*arguments, **keywords)

    return limited
