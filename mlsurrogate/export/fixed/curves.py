"""Curves in integers: activations as tables of cubic pieces, and the warps of inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...core.arrays import Array
from ...graph import Function, Value, apply, argument, clip, constant, function, lookup, where
from .formats import exponent_for, fraction_for, largest, shifted

MOST_SEGMENT_BITS = 10
NODES = np.array([0.0, 0.25, 0.75, 1.0])  # Chebyshev's; those at the ends keep a table continuous
CHECKS = np.linspace(0, 1, 33)
WARP_BITS = 31  # of the numbers within a warp: the most whose products fit 64 bits
ZONE_COST = 32  # coefficients that a second zone must save to be worth its code

Curve = Callable[[Array], Array]


@dataclass(frozen=True)
class Table:
    """A function of z in [-2^exponent, 2^exponent), as a cubic in each of some segments."""

    function: Function  # of z with `z_bits` bits
    exponent: int
    fraction: int  # of the result


def _cubics(f: Curve, exponent: int, hole: float, most_bits: int) -> tuple[float, Array]:
    """The fewest equal segments of [-2^exponent, 2^exponent) whose cubics are within 1 of f wherever |z| >= hole.

    Return their error and their coefficients (4, segments), highest first, for t from 0 to 1 in each.
    """
    for bits in range(1, max(min(MOST_SEGMENT_BITS, most_bits), 1) + 1):
        starts, width = np.arange(2**bits) - 2 ** (bits - 1), 2.0 ** (exponent + 1 - bits)
        known, checked = ((starts + t[:, None]) * width for t in (NODES, CHECKS))
        cubics = np.linalg.solve(np.vander(NODES), f(known))
        error = np.abs(np.vander(CHECKS, 4) @ cubics - f(checked))[np.abs(checked) >= hole].max()
        if error < 1:
            break
    return max(error, 1), np.rint(cubics).astype(np.int64)


def _zones(f: Curve, exponent: int, z_bits: int) -> list[tuple[int, Array]]:
    """The bits of z that each zone spans, and its cubics: the whole range, and if it pays, finer ones around 0."""
    error, whole = _cubics(f, exponent, 0, z_bits - 1)
    options = [(error, whole.size, [(z_bits, whole)])]
    for less in range(1, min(exponent, z_bits - 2) + 1):
        outer_error, outer = _cubics(f, exponent, 2.0 ** (exponent - less), z_bits - 1)
        inner_error, inner = _cubics(f, exponent - less, 0, z_bits - less - 1)
        if inner.size << less > outer.size:
            zones = [(z_bits, outer), (z_bits - less, inner)]
            options.append((max(outer_error, inner_error), outer.size + inner.size + ZONE_COST, zones))
    return min(options, key=lambda option: option[:2])[2]


def _interpolated(z: Value, zones: list[tuple[int, Array]]) -> Value:
    places, start = [], 0
    for bits, cubics in zones:
        within = bits - (cubics.shape[1] - 1).bit_length()  # the bits of z that tell where in its segment it lies
        above = z + 2 ** (bits - 1)
        places.append((within, (above >> within) + start, apply("bitwise_and", above, 2**within - 1)))
        start += cubics.shape[1]
    (within, segment, t), *finer = places
    for own, own_segment, own_t in finer:
        near = (z >= -(2 ** (zones[1][0] - 1))) & (z < 2 ** (zones[1][0] - 1))
        segment, t = where(near, own_segment, segment), where(near, own_t << (within - own), t)
    terms = np.hstack([cubics for _, cubics in zones])
    leading, *rest = terms[min(int(np.argmax(terms.any(axis=1))), 2) :]
    total = lookup(leading, segment.named("segment"))
    for term in rest:
        total = (shifted(total * t.named("t"), within) + lookup(term, segment)).named("sum")
    return total


@lru_cache(maxsize=256)
def table(name: str, f: Curve, exponent: int, z_bits: int, bits: int) -> Table:
    """Tabulate f with the fewest segments that are right to the last of `bits` bits."""
    values = f(np.linspace(-1, 1, 4097) * 2.0**exponent)
    fraction = min(int(fraction_for(np.abs(values).max(), bits)), bits + 40)
    if exponent > 0 and max(np.ptp(values[:1025]), np.ptp(values[-1025:])) < 2.0 ** -(fraction + 1):
        return table(name, f, exponent - 1, z_bits, bits)  # flat in both outer quarters: saturating z is as good
    zones, z_fraction = _zones(lambda z: np.ldexp(f(z), fraction), exponent, z_bits), z_bits - 1 - exponent
    recorded = function(
        f"{name}_{z_fraction}".replace("-", "minus"),
        argument("z", 1, largest(z_bits)),
        lambda z: clip(_interpolated(z, zones), -largest(bits), largest(bits)),
        f"{name} of z / 2^{z_fraction}, times 2^{fraction}",
    )
    return Table(recorded, exponent, fraction)


def warped(n: Value, exponent: int, rates: Array, reach: Array, bits: int) -> Value:
    """expm1(b n) / b, right to about `bits` bits while n stays within `reach`. Both reach 2^exponent in WARP_BITS bits.

    It needs no table, and no case for a small b. With s the value for a rate b, that for 2 b is exactly s + b s^2 / 2.
    So it starts from a rate so slight that n + b n^2 / 2 is its value, and doubles that.
    """
    top, own = WARP_BITS - 1, min(int(fraction_for(np.abs(rates).max(), WARP_BITS)), WARP_BITS)
    b, limit = constant(np.rint(np.ldexp(rates, own)).astype(np.int64), "rates"), largest(WARP_BITS)
    accurate = exponent_for(np.abs(rates * reach).max()) + bits // 2 - 1
    rising = exponent_for(np.abs(rates).max()) + exponent  # the first parabola must not turn back before n saturates
    doublings = max(accurate, rising, 0)
    for halvings in (doublings + 1, *range(doublings + 1, 1, -1)):
        square = shifted(shifted(n * b, top) * n, max(own - exponent + halvings, 0))
        n = clip(n + square, -limit, limit).named("warped")
    return n
