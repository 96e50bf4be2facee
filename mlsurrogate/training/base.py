"""What all trainers share: the samples that they take and the progress that they yield."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core import Loss, Network, SquaredError
from ..core.arrays import Array, to_host
from ..core.choices import check_number
from .slopes import IMAGINARY_STEP, Slopes


@dataclass(frozen=True, eq=False)
class Samples:
    """Normalized rows x (n, d) and y (n, m), with weights (n, 1) or, under squared error, (n, m).

    Training runs where these arrays live, on the host or on a GPU. First-order trainers pass over any slopes.
    """

    x: Array
    y: Array
    weight: Array | None = None
    loss: Loss = field(default_factory=SquaredError)
    slopes: Slopes | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def observations(self) -> int:
        return len(self) + len(self.slopes or ())

    @property
    def size(self) -> int:
        """How many numbers there are to be met."""
        return self.observations * self.y.shape[1]

    def first(self, observations: int) -> "Samples":
        """Values come before slopes, since a further row tells more than a further slope at an old one."""
        slopes = self.slopes and self.slopes.take(slice(max(observations - len(self), 0)))
        return replace(self.take(slice(observations)), slopes=slopes)

    def thinned(self, observations: int) -> "Samples":
        """About so many observations, with slopes in the same proportion, but at least a third of them values."""
        if self.slopes is None or observations >= self.observations:
            return self.first(observations)
        values = min(len(self), max(observations * len(self) // self.observations, observations // 3))
        slopes = self.slopes.take(slice(max(observations - values, 1)))
        assert slopes is not None
        sloped, places = np.unique(slopes.rows, return_inverse=True)
        rows = np.append(sloped, np.setdiff1d(np.arange(len(self)), sloped)[: max(values - len(sloped), 0)])
        return replace(self.take(rows), slopes=replace(slopes, rows=places))

    @property
    def points(self) -> Array:
        """Where each observation lies. A slope's point is an imaginary step from its row; see `slopes.observed`."""
        x, slopes = to_host(self.x), self.slopes
        return x if slopes is None else np.vstack([x, x[slopes.rows] + 1j * IMAGINARY_STEP * slopes.directions])

    @property
    def targets(self) -> Array:
        """(observations, m)."""
        return to_host(self.y) if self.slopes is None else np.vstack([to_host(self.y), self.slopes.y])

    @property
    def weights(self) -> Array:
        """(observations,)."""
        weight = np.ones(len(self)) if self.weight is None else to_host(self.weight).mean(axis=1)
        slopes = self.slopes
        return weight if slopes is None else np.append(weight, weight[slopes.rows] * slopes.balance[slopes.inputs])

    def under(self, balance: Array | None) -> "Samples":
        """With these weights for the slopes along each input, if there are any of both."""
        if self.slopes is None or balance is None:
            return self
        return replace(self, slopes=replace(self.slopes, balance=balance))

    def take(self, rows: Array | slice) -> "Samples":
        """The values at these rows."""
        return Samples(self.x[rows], self.y[rows], None if self.weight is None else self.weight[rows], self.loss)

    def on(self, xp: Any) -> "Samples":
        """Move the arrays to the array module `xp`."""
        weight = None if self.weight is None else xp.asarray(self.weight)
        return replace(self, x=xp.asarray(self.x), y=xp.asarray(self.y), weight=weight)

    def mean_loss(self, network: Network) -> float:
        terms = self.loss.value(network(to_host(self.x)).T, to_host(self.y).T)
        return float(np.mean(terms if self.weight is None else terms * to_host(self.weight).T))


@dataclass(frozen=True, eq=False)
class Progress:
    """The best network so far, always whole and finite. The last of a run says why it stopped."""

    network: Network
    steps: int
    reason: str = ""
    penalty: Array | None = None  # Levenberg-Marquardt's coefficient for each weight, from which it can go on
    damping: float | None = None
    balance: Array | None = None  # the weights that it inferred for slopes


@dataclass(frozen=True)
class Trainer:
    """A training method with its settings."""

    def steps(
        self, network: Network, samples: Samples, rng: "np.random.Generator", validation: Samples | None = None
    ) -> Iterator[Progress]:
        """Train, and yield now and then, so that the caller can watch or stop."""
        raise NotImplementedError

    def train(
        self,
        network: Network,
        samples: Samples,
        rng: "np.random.Generator | int" = 0,
        validation: Samples | None = None,
    ) -> Progress:
        """Train to the end."""
        return deque(self.steps(network, samples, np.random.default_rng(rng), validation), maxlen=1)[0]

    def _check(
        self, name: str, low: float, high: float = math.inf, whole: bool = False, open_low: bool = False
    ) -> None:
        value = getattr(self, name)
        if value is not None:
            check_number(f"{type(self).__name__}'s {name}", value, low, high, whole, open_low)
