"""The maps and normalizers of `core` on the values of a graph."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from ..core import Map, Transform
from ..core.maps import Direct
from .values import Value, constant, gather


def by_map(maps: Sequence[Map], value: Value, method: str) -> Value:
    """Send each column through this method of its map. Maps of one kind run as one, with arrays for parameters."""
    places: dict[type[Map], list[int]] = {}
    for i, m in enumerate(maps):
        places.setdefault(type(m), []).append(i)
    if set(places) <= {Direct}:
        return value
    parts = []
    for kind, found in places.items():
        joint = kind(*(np.array([getattr(maps[i], f.name) for i in found]) for f in fields(kind)))
        parts.append((np.array(found), getattr(joint, method)(value[found])))
    return gather(parts)


def normalized(transform: Transform, t: Value) -> Value:
    """From the transformed values of its entries to the normalized ones."""
    normalizer = transform.normalizer
    return ((t - constant(normalizer.shift, "shift")) / constant(normalizer.scale, "scale")).named("normalized")


def transformed(transform: Transform, n: Value) -> Value:
    """The way back from `normalized`."""
    normalizer = transform.normalizer
    return (n * constant(normalizer.scale, "scale") + constant(normalizer.shift, "shift")).named("transformed")


def physical(transform: Transform, n: Value) -> Value:
    """From the normalized values of its entries to the physical ones."""
    return by_map(transform.maps, transformed(transform, transform.limited(n)), "inverse")
