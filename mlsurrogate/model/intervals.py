"""Prediction intervals. They are symmetric in each head's normalized units, and their ends are mapped back."""

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.maps import Logit, Sign
from .parts import Head
from .structure import Structure


def bracket(model: Structure, p: Array, coverage: float) -> Array:
    """The low and the high ends (2, n, m) at inputs p, with no policy on either side."""
    first, factors, _ = model.wiring
    parts = [  # the field has a calibration of its own, so its coefficients need no ends
        np.zeros((2, len(p), len(head.outputs))) if model.serves_field(head) else _head_ends(head, p, coverage)
        for head in model.heads
    ]
    values, ends = np.concatenate(parts, axis=2), np.empty((2, len(p), len(model.outputs)))
    ends[..., model.tail.columns[first]] = values[..., first]
    if (field := model.field) is not None:
        centre, doubt = model.field_moments(p)
        half_width = field.calibration.half_width(doubt, coverage)
        ends[..., field.outputs.columns] = _mapped_back(field.outputs, centre, half_width)
    if factors.size:
        signed = model.tail.columns[factors]
        products = ends[:, None, :, signed] * values[..., factors]
        ends[..., signed] = products.min(axis=(0, 1)), products.max(axis=(0, 1))
    return ends


def _head_ends(head: Head, p: Array, coverage: float) -> Array:
    centre, doubt = head.moments(head.inputs.forward(p))
    if isinstance(head.outputs.maps[0], Sign | Logit) and not head.calibration.floor.any():
        return _two_valued(head.outputs, centre, coverage)
    return _mapped_back(head.outputs, centre, head.calibration.half_width(doubt, coverage))


def _two_valued(transform: Transform, centre: Array, coverage: float) -> Array:
    """For a head that gives the log-odds of two values: reach to each that is likelier than a tail of the interval."""
    odds, value = transform.normalizer.inverse(centre), transform.inverse(centre)
    limit, lowest = np.log((1 + coverage) / (1 - coverage)), -1.0 if isinstance(transform.maps[0], Sign) else 0.0
    return np.array([np.where(odds < limit, lowest, value), np.where(odds > -limit, 1.0, value)])


def _mapped_back(transform: Transform, centre: Array, half_width: Array) -> Array:
    one, other = transform.inverse(centre - half_width), transform.inverse(centre + half_width)
    ends = np.array([np.minimum(one, other), np.maximum(one, other)])  # an inverse may fall, as that of neg_log does
    for m, entries in transform.by_map.items():
        # Rounding can put an end on the very edge of the domain, such as 1 under logit.
        p = ends[..., entries]
        ends[..., entries] = np.where(m.accepts(p) & np.isfinite(p), p, np.nextafter(p, m.inverse(0.0)))
    return ends
