"""Normalizers: n = (t - shift) / scale, column by column. Every scaling rule ends as such a pair."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Array, blocks, rms
from .choices import check_choice

NEAR_ZERO = 0.1  # the `auto` shift leaves alone a mean within this many standard deviations of zero
BLOCK_VALUES = 2**16  # of a large table, that are measured at a time
ALIKE = 0.2  # `auto` pools columns whose means and deviations agree within this share of a deviation


def _auto_shift(t: Array) -> Array:
    mean = t.mean(axis=0)
    return np.where(np.abs(mean) > NEAR_ZERO * rms(t - mean, axis=0), mean, 0.0)


SHIFTS: dict[str, Callable[[Array], Array]] = {
    "none": lambda t: np.zeros(t.shape[1]),
    "mean": lambda t: t.mean(axis=0),
    "min": lambda t: t.min(axis=0),
    "min_centered": lambda t: (t.min(axis=0) + t.max(axis=0)) / 2,
    "quantile": lambda t: np.quantile(t, 0.05, axis=0),
    "auto": _auto_shift,
}

# A scale is computed from the shifted values.
SCALES: dict[str, Callable[[Array], Array]] = {
    "none": lambda t: np.ones(t.shape[1]),
    "std": lambda t: rms(t - t.mean(axis=0), axis=0),
    "max": lambda t: np.abs(t).max(axis=0),
    "max_centered": lambda t: np.ptp(t, axis=0) / 2,
    "range": lambda t: np.ptp(t, axis=0),
    "quantile": lambda t: np.quantile(t, 0.95, axis=0) - np.quantile(t, 0.05, axis=0),
    "auto": lambda t: np.abs(t).max(axis=0),
}


def is_constant(t: Array) -> Array:
    """Which columns vary by no more than rounding, relative to their own size. NaN is passed over."""
    low, high = np.fmin.reduce(t, axis=0), np.fmax.reduce(t, axis=0)
    return high - low <= 8 * np.finfo(float).eps * np.maximum(np.abs(low), np.abs(high))


@dataclass(frozen=True, eq=False)
class Normalizer:
    """One shift and one scale for each column."""

    shift: Array
    scale: Array

    @classmethod
    def fit(cls, t: Array, shift: str = "mean", scale: str = "std", per_feature: bool = True) -> "Normalizer":
        """Measure the columns of t (n, k) by rules from SHIFTS and SCALES.

        Without `per_feature` all columns share one pair; with it, the `auto` rules still pool columns that look alike.
        """
        check_choice("a shift", shift, SHIFTS)
        check_choice("a scale", scale, SCALES)
        t = np.asarray(t, dtype=float)
        if per_feature and "auto" not in (shift, scale):
            columns = blocks(t.shape[1], BLOCK_VALUES // max(len(t), 1) + 1) or [slice(0)]
            return cls(*np.hstack([_measure(t[:, block], shift, scale) for block in columns]))
        shifts, scales = np.empty(t.shape[1]), np.empty(t.shape[1])
        for pool in _alike(t) if per_feature else [np.arange(t.shape[1])]:
            shifts[pool], scales[pool] = _measure(t[:, pool].reshape(-1, 1), shift, scale)
        return cls(shifts, scales)

    def transform(self, t: Array) -> Array:
        """Transformed values (n, k) to normalized ones."""
        return (t - self.shift) / self.scale

    def inverse(self, n: Array) -> Array:
        """Normalized values (n, k) to transformed ones."""
        return n * self.scale + self.shift


def _measure(t: Array, shift_rule: str, scale_rule: str) -> tuple[Array, Array]:
    constant = is_constant(t)
    shift = SHIFTS[shift_rule](t)
    if shift_rule != "none":
        shift = np.where(constant, t[0], shift)  # a mean of equal numbers need not equal them
    scale = SCALES[scale_rule](t - shift)
    if scale_rule != "none":  # without a spread, take a size that still follows the column's unit
        scale = np.where(constant, np.abs(t[0]), np.where(scale == 0, np.ptp(t, axis=0), scale))
    return shift, np.where(scale == 0, 1.0, scale)


def _alike(t: Array) -> list[Array]:
    """Pool the columns: the first one left over takes all that resemble it."""
    mean, std = SHIFTS["mean"](t), SCALES["std"](t)
    pools = []
    left = np.arange(t.shape[1])
    while left.size:
        tolerance = ALIKE * std[left[0]]
        near = (np.abs(mean[left] - mean[left[0]]) <= tolerance) & (np.abs(std[left] - std[left[0]]) <= tolerance)
        near[0] = True
        pools.append(left[near])
        left = left[~near]
    return pools
