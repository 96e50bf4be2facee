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
        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"use_gpu=True needs CuPy (the `gpu` extra) and a CUDA card, but: {error}. Leave it out to use the CPU"
        ) from error
    if gpu_id >= count:
        raise RuntimeError(f"gpu_id is {gpu_id}, but CuPy finds {count} card(s), numbered from 0")
    with cupy.cuda.Device(gpu_id):
        yield cupy
