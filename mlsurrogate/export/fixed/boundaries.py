"""The boundaries of a model's region, in integers."""

from functools import reduce
from operator import add

import numpy as np

from ...graph import Value, apply, clip, constant
from ...model import Boundary
from .formats import fraction_for, largest, scaled
from .ports import Ports

BITS = 25  # of the largest radius; the squares of thousands of axes then still fit 64 bits


def beyond(boundary: Boundary, q: Value, ports: Ports) -> Value:
    """Whether each row of codes is outside. The balls grow by what rounding can move a row, so they keep their rows."""
    places = ports.places(boundary.inputs)
    normalizer = boundary.inputs.normalizer
    units = boundary.projection * np.ldexp(1 / normalizer.scale, -ports.all("fraction")[places])
    shifts = boundary.projection * normalizer.transform(ports.all("offset")[places])
    radii = boundary.radii + np.linalg.norm(np.abs(units).sum(axis=1))
    fraction = int(fraction_for(radii.max(), BITS))
    squares = []
    for unit, shift, centres in zip(units, shifts, boundary.centres.T):
        terms = scaled(q[places], np.ldexp(unit, fraction), np.ldexp(shift, fraction), 2**60 // len(places))
        along = terms.across("sum").named("along") - constant(np.rint(np.ldexp(centres, fraction)), "centres", "i")
        along = clip(along, -largest(BITS + 1), largest(BITS + 1))  # what is cut off lies beyond every radius
        squares.append(apply("square", along))
    reach = np.ldexp(radii, fraction) + len(places) * len(squares) ** 0.5  # each term was rounded too
    within = reduce(add, squares) <= constant(np.ceil(reach**2), "radii", "i")
    return within.across("any") if boundary.excludes else ~within.across("any")
