"""Prediction intervals, as a graph. They are symmetric in each head's normalized units, and are then mapped back.

The coverage enters through `levels`, which is a value and not a constant, so that one graph serves every coverage.
"""

from functools import reduce
from typing import Any

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.maps import Asinh, Direct, Logit, Sign
from ..graph import Value, by_map, dense, join, physical, rows, transformed, where
from .evaluation import Evaluation, field_values, placed, replaced
from .members import Selection
from .members.stack import Stack, find_cliffs
from .parts import Head
from .structure import Structure

Ends = list[Any]  # the low and the high one


def levels_for(model: Structure, coverage: float) -> Array:
    """The quantile of each head, that of the field, and the log-odds beyond which one of two values is ruled out."""
    of_field = 0.0 if model.field is None else model.field.calibration.quantile(coverage)
    quantiles = [head.calibration.quantile(coverage) for head in model.heads]
    return np.array([*quantiles, of_field, np.log((1 + coverage) / (1 - coverage))])


def variances(found: Evaluation) -> Value:
    """The predictive variance of each normalized entry of the model's `tail`."""
    return join(found.at(i, head.mixture.variance) for i, head in enumerate(found.model.heads))


def field_variance(model: Structure, variance: Value) -> Value:
    """What the `variances` of its coefficients put on the normalized field."""
    field: Any = model.field
    coefficients = model.wiring[2]
    return dense(variance[coefficients] * model.tail.normalizer.scale[coefficients] ** 2, field.basis.T**2)


def interval(found: Evaluation, levels: Value) -> Ends:
    """The ends for each output, with no policy on either side."""
    model = found.model
    variance = variances(found)
    _, signs, coefficients = model.wiring
    of_tail = _tail_ends(found, variance, levels)
    of_field = [None, None]
    if model.field is not None:  # which has a calibration of its own
        half_width = levels[-2] * _root(field_variance(model, variance) + model.field.calibration.floor**2)
        values = physical(model.tail, found.centre)[coefficients]
        of_field = _sorted(model.field.outputs, [field_values(model, values, s) for s in (-half_width, half_width)])
    ends = [placed(model, *parts) for parts in zip(of_tail, of_field)]
    if signs.size:
        signed = model.tail.columns[signs]
        products = [size[signed] * sign[signs] for size in ends for sign in of_tail]
        ends = [replaced(end, signed, reduce(pick, products)) for end, pick in zip(ends, (np.minimum, np.maximum))]
    return ends


def _root(variance: Any) -> Any:
    return np.sqrt(np.maximum(variance, 0.0))  # a variance that is a difference can round to below 0


def _tail_ends(found: Evaluation, variance: Value, levels: Value) -> Ends:
    heads = found.model.heads
    tail = found.model.tail
    centre = found.centre
    owners = np.repeat(np.arange(len(heads)), [len(head.outputs) for head in heads])
    half_width = levels[owners] * _root(join(_squared_floor(found, i) for i in range(len(heads))) + variance)
    ends = _sorted(tail, [physical(tail, centre - half_width), physical(tail, centre + half_width)])
    for i, head in enumerate(heads):
        own = np.flatnonzero(owners == i)
        if _is_two_valued(head):
            special = _either_value(head.outputs, centre[own], levels[-1])
        elif _has_cliff(head):
            special = _across_cliffs(found, i, half_width[own])
        else:
            continue
        ends = [replaced(end, own, values) for end, values in zip(ends, special)]
    return ends


def _squared_floor(found: Evaluation, i: int) -> Any:
    head = found.model.heads[i]
    floor = np.broadcast_to(head.calibration.floor, len(head.outputs))
    noise = head.calibration.noise
    return rows(floor**2, found.p) if noise is None else np.exp(found.at(i, noise.mean) * 2.0) * floor**2


def _sorted(transform: Transform, ends: Ends) -> Ends:
    """The lesser and the greater of two physical values, within their maps' domains."""
    if all(isinstance(m, Direct) for m in transform.maps):
        return ends
    # An inverse may fall, as that of neg_log does. Rounding can put an end on the very edge, such as 1 under logit.
    limits = np.tile([[-np.inf], [np.inf]], len(transform))
    for m, entries in transform.by_map.items():
        with np.errstate(all="ignore"):
            edges = np.sort(m.inverse(np.array([-np.inf, np.inf])))
            inside = np.where(m.accepts(edges) & np.isfinite(edges), edges, np.nextafter(edges, m.inverse(0.0)))
        limits[:, entries] = inside[:, None]
    return [np.clip(pick(*ends), *limits) for pick in (np.minimum, np.maximum)]


def _is_two_valued(head: Head) -> bool:
    return isinstance(head.outputs.maps[0], Sign | Logit) and not head.calibration.floor.any()


def _either_value(transform: Transform, centre: Value, limit: Value) -> Ends:
    """For entries that give the log-odds of two values: reach to each that is likelier than a tail of the interval."""
    odds, value = transformed(transform, centre), physical(transform, centre)
    lowest = np.array([-1.0 if isinstance(m, Sign) else 0.0 for m in transform.maps])
    return [where(odds < limit, lowest, value), where(odds > -limit, 1.0, value)]


def _has_cliff(head: Head) -> bool:
    signed = all(isinstance(m, Asinh) for m in head.outputs.maps)
    members = (member.member if isinstance(member, Selection) else member for member in head.members)
    return signed and any(isinstance(member, Stack) and find_cliffs(member.network) for member in members)


def _across_cliffs(found: Evaluation, i: int, half_width: Any) -> Ends:
    """Ends that are symmetric in physical units, by the slope at whichever member's output makes them widest.

    On a cliff, a slight error in physical units is an enormous one under asinh, whose inverse would magnify it again.
    """
    head = found.model.heads[i]
    values = [physical(head.outputs, found.at(i, member.mean)) for member in head.members]
    flattest = reduce(np.minimum, (by_map(head.outputs.maps, value, "slope") for value in values))  # type: ignore[arg-type]
    reach = half_width * np.abs(head.outputs.normalizer.scale) / flattest
    value = physical(head.outputs, found.means[i])
    return [value - reach, value + reach]
