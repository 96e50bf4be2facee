"""Prediction intervals. They are symmetric in each head's normalized units, and their ends are mapped back."""

from functools import lru_cache

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.maps import Asinh, Logit, Sign
from .members.stack import Stack, find_cliffs
from .parts import Head
from .structure import Structure


class Intervals:
    """Works on all entries of a model's `tail` at once, so that further heads cost a row no further calls."""

    def __init__(self, model: Structure) -> None:
        heads = model.heads
        self.model, self.widths = model, [len(head.outputs) for head in heads]
        self.two_valued, self.on_cliffs = (
            np.flatnonzero(np.repeat([test(head) for head in heads], self.widths)) for test in (_two_valued, _has_cliff)
        )
        self.parts = model.tail.select(self.two_valued), model.tail.select(self.on_cliffs)
        self.squared_basis = None if model.field is None else model.field.basis**2
        self.quantiles = lru_cache(8)(lambda c: np.repeat([h.calibration.quantile(c) for h in heads], self.widths))

    def __call__(self, p: Array, coverage: float) -> Array:
        """The low and the high ends (2, n, m) at inputs p, with no policy on either side."""
        model, (first, factors, coefficients), tail = self.model, self.model.wiring, self.model.tail
        read = [head.inputs.forward(p) for head in model.heads]
        centre, doubt = np.concatenate([head.mixture.moments(n) for head, n in zip(model.heads, read)], axis=2)
        found, ends = self._tail_ends(read, centre, doubt, coverage), np.empty((2, len(p), len(model.outputs)))
        ends[..., tail.columns[first]] = found[..., first]
        if (field := model.field) is not None:  # which has a calibration of its own
            doubt = (doubt * tail.normalizer.scale**2)[:, coefficients] @ self.squared_basis
            centre = tail.inverse(centre)[:, coefficients] @ field.basis
            half_width = field.calibration.half_width(doubt, coverage)
            ends[..., field.outputs.columns] = _mapped_back(field.outputs, centre, half_width)
        if factors.size:
            signed = tail.columns[factors]
            products = ends[:, None, :, signed] * found[..., factors]
            ends[..., signed] = products.min(axis=(0, 1)), products.max(axis=(0, 1))
        return ends

    def _tail_ends(self, read: list[Array], centre: Array, doubt: Array, coverage: float) -> Array:
        heads = self.model.heads
        floors = [np.broadcast_to(h.calibration.floor_at(n), (len(n), len(h.outputs))) for h, n in zip(heads, read)]
        half_width = self.quantiles(coverage) * np.sqrt(np.hstack(floors) ** 2 + doubt)
        ends = _mapped_back(self.model.tail, centre, half_width)
        if (own := self.two_valued).size:
            ends[..., own] = _either_value(self.parts[0], centre[:, own], coverage)
        if (own := self.on_cliffs).size:
            values = [[member(n) for member in head.members] for head, n in zip(heads, read)]
            extremes = [np.hstack([end(each, axis=0) for each in values])[:, own] for end in (np.min, np.max)]
            ends[..., own] = _across_cliffs(self.parts[1], centre[:, own], half_width[:, own], extremes)
        return ends


def _two_valued(head: Head) -> bool:
    return isinstance(head.outputs.maps[0], Sign | Logit) and not head.calibration.floor.any()


def _has_cliff(head: Head) -> bool:
    signed = all(isinstance(m, Asinh) for m in head.outputs.maps)
    return signed and any(isinstance(m, Stack) and find_cliffs(m.network) for m in head.members)


def _either_value(transform: Transform, centre: Array, coverage: float) -> Array:
    """For entries that give the log-odds of two values: reach to each that is likelier than a tail of the interval."""
    odds, value = transform.normalizer.inverse(centre), transform.inverse(centre)
    limit, lowest = np.log((1 + coverage) / (1 - coverage)), [-float(isinstance(m, Sign)) for m in transform.maps]
    return np.array([np.where(odds < limit, lowest, value), np.where(odds > -limit, 1.0, value)])


def _across_cliffs(transform: Transform, centre: Array, half_width: Array, extremes: list[Array]) -> Array:
    """Ends that are symmetric in physical units, by the slope at whichever stack's output makes them widest.

    On a cliff, a slight doubt in physical units is an enormous one under asinh, whose inverse would magnify it again.
    """
    reach = half_width / np.minimum(*(np.abs(transform.slope(transform.inverse(n))) for n in extremes))
    value = transform.inverse(centre)
    return np.array([value - reach, value + reach])


def _mapped_back(transform: Transform, centre: Array, half_width: Array) -> Array:
    both = transform.inverse(np.concatenate([centre - half_width, centre + half_width]))
    one, other = both[: len(centre)], both[len(centre) :]
    ends = np.array([np.minimum(one, other), np.maximum(one, other)])  # an inverse may fall, as that of neg_log does
    for m, entries in transform.by_map.items():
        # Rounding can put an end on the very edge of the domain, such as 1 under logit.
        p = ends[..., entries]
        if not (inside := m.accepts(p) & np.isfinite(p)).all():
            ends[..., entries] = np.where(inside, p, np.nextafter(p, m.inverse(0.0)))
    return ends
