"""What a model is made of: heads of one or more members, and perhaps a field basis."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core import Ranges, Transform
from ..core.arrays import Array
from .members import Member, Mixture, Stack

COVERAGES = np.linspace(0, 1, 201)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Turns the predictive variance v at a row into an interval of half-width quantile * sqrt(floor^2 + v)."""

    floor: Array  # per output, normalized: the error that remains where the variance is 0
    quantiles: Array  # at COVERAGES, of |error| / sqrt(floor^2 + v) out of fold
    noise: Member | None = None  # of a head's normalized inputs: the log of a factor on the floor

    def quantile(self, coverage: float) -> float:
        return float(np.interp(coverage, COVERAGES, self.quantiles))

    def floor_at(self, n: Array | None) -> Array:
        """The floor at a head's normalized inputs n, which only uneven noise needs."""
        return self.floor if self.noise is None else self.floor * np.exp(self.noise(np.asarray(n)))

    def half_width(self, variance: Array, coverage: float, n: Array | None = None) -> Array:
        return self.quantile(coverage) * np.sqrt(self.floor_at(n) ** 2 + variance)


@dataclass(frozen=True, eq=False)
class Head:
    """Serves some of a model's slots: slots = outputs.inverse(the members' weighted sum at inputs.forward(x))."""

    inputs: Transform
    members: tuple[Member, ...]
    weights: Array  # one a member; they sum to 1
    outputs: Transform
    calibration: Calibration
    mixture: Mixture = field(init=False, repr=False)  # the members as one

    @classmethod
    def of(cls, inputs: Transform, members: Sequence[Member], outputs: Transform, calibration: Calibration) -> "Head":
        """A head whose members weigh the same."""
        return cls(inputs, tuple(members), np.full(len(members), 1 / len(members)), outputs, calibration)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mixture", Mixture(self.members, self.weights))

    @property
    def n_links(self) -> int:
        return self.mixture.n_links


def stacks_of(head: Head) -> list[Stack]:
    """The members of a head, for work that only stacks allow."""
    stacks = [member for member in head.members if isinstance(member, Stack)]
    if len(stacks) < len(head.members):
        raise ValueError(f"this needs a model of stacks alone, not {head.mixture}; build one with `layers`")
    return stacks


@dataclass(frozen=True, eq=False)
class Field:
    """Serves many correlated outputs from a few coefficients: outputs.inverse(coefficients @ basis)."""

    basis: Array  # (coefficients, outputs served)
    outputs: Transform
    calibration: Calibration


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Where a field's outputs lie. Output i * quantities + j is quantity j at point i."""

    ranges: Ranges
    points: Array  # (k, dimensions); there are none for a pointwise model, whose last inputs are the coordinates
    shape: tuple[int, ...]  # of the values at one point: (), or (quantities,)

    @property
    def quantities(self) -> int:
        return self.shape[0] if self.shape else 1

    def by_point(self, values: Array, axis: int = -1) -> Array:
        """With the outputs, on this axis, parted into points and quantities if the training targets were."""
        axis %= values.ndim
        points = values.shape[axis] // self.quantities
        return values.reshape(*values.shape[:axis], points, *self.shape, *values.shape[axis + 1 :])
