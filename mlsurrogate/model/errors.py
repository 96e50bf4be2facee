"""The one measure of error: RMSE / std, on the scale on which an output's errors matter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import Map, Normalizer, Transform, natural_scale
from ..core.arrays import Array, blocks, rms
from ..core.maps import Direct
from ..core.normalizers import is_constant

BLOCK_VALUES = 2**20  # of a wide table, that are copied at a time


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """For each output, a map and the spread of the true values under it."""

    transform: Transform

    @classmethod
    def fit(cls, y: Array, maps: Sequence[Map | None] | None = None) -> "ErrorScale":
        """Measure true values (n, m), passing over those that are not finite.

        maps: by output, a map in place of its `natural_scale`.
        """
        own = tuple(m or _natural(p[np.isfinite(p)]) for m, p in zip(maps or [None] * y.shape[1], y.T))
        transform = replace(Transform.identity(np.arange(y.shape[1])), maps=own)
        parts = []
        for block in blocks(y.shape[1], BLOCK_VALUES // max(len(y), 1) + 1):
            with np.errstate(all="ignore"):
                t = transform.select(np.arange(block.start, block.stop)).mapped(y)
            t[~np.isfinite(t)] = np.nan
            mean = np.nansum(t / np.maximum((~np.isnan(t)).sum(axis=0), 1), axis=0)
            spread = np.where(is_constant(t), np.abs(mean), known_rms(t - mean))  # a constant has only its size
            parts.append([mean, np.where(spread > 0, spread, 1.0)])
        return cls(replace(transform, normalizer=Normalizer(*np.hstack(parts))))

    @classmethod
    def unit(cls, outputs: int) -> "ErrorScale":
        """For values that compare as they are, such as probabilities."""
        return cls(Transform.identity(np.arange(outputs)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple("physical" if isinstance(m, Direct) else m.name for m in self.transform.maps)

    def misses(self, predicted: Array, truth: Array) -> Array:
        """Each prediction's miss (n, m) in units of the spread; NaN without a prediction or a finite true value.

        A prediction outside the scale's domain, such as a negative one on a log scale, is a whole spread off.
        """
        with np.errstate(all="ignore"):
            miss = (self.transform.mapped(predicted) - self.transform.mapped(truth)) / self.transform.normalizer.scale
        return np.where(np.isnan(predicted) | ~np.isfinite(truth), np.nan, np.where(np.isfinite(miss), miss, 1.0))

    def error(self, predicted: Array, truth: Array, weight: Array | None = None) -> Array:
        """The error (m,) of each output, with a weight (n,) for each row."""
        return known_rms(self.misses(predicted, truth), weight)


def _natural(p: Array) -> Map:
    return natural_scale(p) if p.size else Direct()


def known_rms(values: Array, weight: Array | None = None) -> Array:
    """The root mean square of each column of values (n, m), passing over NaN. It is 0 for a column of nothing else."""
    share = ~np.isnan(values) * (1.0 if weight is None else weight[:, None])
    return rms(np.nan_to_num(values) * np.sqrt(share / np.maximum(share.mean(axis=0), 1e-300)), axis=0)
