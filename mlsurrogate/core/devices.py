"""Choosing where arrays live: on the host, or on a GPU."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np


@contextlib.contextmanager
def device(gpu_id: int | None) -> Iterator[Any]:
    """Work on this GPU, or on the host for None, and yield the array module to use."""
    if gpu_id is None:
        yield np
        return
    try:
        cupy = importlib.import_module("cupy")
        cupyx = importlib.import_module("cupyx")
        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"use_gpu=True needs CuPy (the `gpu` extra) and a CUDA card, but: {error}. Leave it out to use the CPU"
        ) from error
    if gpu_id >= count:
        raise RuntimeError(f"gpu_id is {gpu_id}, but CuPy finds {count} card(s), numbered from 0")
    # By default, CuPy does not ask whether a factorization has failed.
    with cupy.cuda.Device(gpu_id), cupyx.errstate(linalg="raise"):
        _check_libraries(cupy)
        yield cupy


def _check_libraries(cupy: Any) -> None:
    """CuPy loads CUDA's compiler, BLAS and solver at their first use, which must not be deep inside a build."""
    try:
        matrix = cupy.eye(2)
        cupy.asnumpy(cupy.linalg.cholesky(matrix @ matrix))
    except Exception as error:  # the kinds share no other base
        raise RuntimeError(
            f"CuPy finds the card, but cannot compute on it: {error}. "
            'If CUDA\'s libraries are missing, pip install "cupy-cuda12x[ctk]"; or leave use_gpu out to use the CPU'
        ) from error
