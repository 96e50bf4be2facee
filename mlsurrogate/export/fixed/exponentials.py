"""Exponentials in integers. No format holds both exp(25) and 1, so each is taken relative to a larger one.

Their exponents have `wide` bits in [-2^EXPONENT, 2^EXPONENT), and as many further bits as their range needs.
"""

import math

import numpy as np

from ...core.arrays import Array
from ...graph import Value, apply, clip, constant, join, rows, where
from .curves import table
from .formats import Fixed, Scheme, exponent_for, largest, shifted
from .headroom import sum_exponent

EXPONENT = 3  # what lies 2 * 2^3 below the largest exponent has no share to speak of
LEAST_WEIGHT = 1e-100  # stands in for 0, which has no logarithm


def fraction_of_exponents(scheme: Scheme) -> int:
    return scheme.wide - 1 - EXPONENT


def _falling(z: Array) -> Array:
    return np.exp(z - 2.0**EXPONENT)


def _octave(z: Array) -> Array:
    return np.log((z + 3) / 4)


def _asinh_of_exp(z: Array) -> Array:
    return np.logaddexp(z, np.logaddexp(2 * z, 0) / 2)


def relative(z: Value, top: Value | int, scheme: Scheme) -> Fixed:
    """exp(z - top), which saturates at 1."""
    curve, most = table("falling", _falling, EXPONENT, scheme.wide, scheme.activation_bits), largest(scheme.wide)
    return Fixed(apply("maximum", curve.function(clip(z - top + most, -most, most), "each"), 0), curve.fraction)


def exp(z: Value, peak: float, scheme: Scheme) -> Fixed:
    """exp(z) in one format, with headroom above `peak`."""
    doublings = sum_exponent(peak)
    shares = relative(z, round(doublings * math.log(2) * 2 ** fraction_of_exponents(scheme)), scheme)
    return Fixed(shares.value, shares.fraction - doublings)


def asinh_of_sums(z: Value, matrix: Array, peak: float, scheme: Scheme) -> Fixed:
    """asinh(W exp(z) + b), for sums up to about `peak`. A weight enters as its logarithm, so it is never rounded.

    With t = z + log|w| for each term and m the largest t, the sum is exp(m) s, where s = sum(sign(w) exp(t - m)) has a
    format. Its asinh is sign(s) asinh(exp(m + log|s|)), a gentle curve of m + log|s|.
    """
    fraction, most = fraction_of_exponents(scheme), largest(scheme.wide)
    exponent = max(sum_exponent(math.asinh(peak)), EXPONENT + 1)
    curve = table("asinh_of_exp", _asinh_of_exp, exponent, scheme.wide, scheme.activation_bits)
    z, units = join([z, rows([0], z)]), []
    for weights in matrix:
        logs = np.rint(np.ldexp(np.log(np.maximum(np.abs(weights), LEAST_WEIGHT)), fraction)).astype(np.int64)
        terms = (z + constant(logs, "biases")).named("terms")
        shares = relative(terms, top := terms.across("max"), scheme)
        total = (shares.value * constant(np.sign(weights).astype(np.int64), "weights")).across("sum").named("total")
        size = top + _log(Fixed(apply("maximum", total, -total), shares.fraction), scheme)
        value = curve.function(clip(shifted(size, exponent - EXPONENT), -most, most), "each").named("size")
        units.append(value * clip(total, -1, 1))
    return Fixed(join(units), curve.fraction)


def _log(n: Fixed, scheme: Scheme) -> Value:
    """The logarithm of a positive number, as an exponent. It is doubled into one octave, which a table covers."""
    bits, fraction = max(exponent_for(n.value.peak.max() + 1), scheme.wide + 1), fraction_of_exponents(scheme)
    value, octave = n.value, math.log(2) * 2**fraction
    total: Value | int = round((bits - n.fraction) * octave)
    for step in (2**k for k in reversed(range(exponent_for(bits)))):
        small = (value < 2 ** (bits - step)).named("small")
        value = where(small, clip(value, 0, 2 ** (bits - step) - 1) << step, value).named("doubled")
        total = total - where(small, round(step * octave), 0)
    curve, most = table("octave", _octave, 0, scheme.wide, scheme.activation_bits), largest(scheme.wide)
    within = clip((value >> (bits - 1 - scheme.wide)) - 3 * (most + 1), -most, most)
    return total + shifted(curve.function(within, "each"), curve.fraction - fraction)
