"""One head's problem: its rows, the maps on offer, and the scale on which its errors count."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import CrossEntropy, Loss, SquaredError, Transform, softmax
from ..core.arrays import Array
from ..model import ErrorScale
from ..training import Samples
from ..training.slopes import Slopes
from .gradients import Gradients
from .mapping import Features
from .tuning import Tuning

SMOOTHING = 0.003  # of class targets, which keeps the logits finite where classes separate
TEMPERATURES = np.geomspace(0.01, 10, 37)
ABSURD = 1e3  # the error, in spreads, of a prediction that has no finite value


@dataclass(frozen=True, eq=False)
class Fed:
    """A problem's last features, which a coarser level predicts. Each array has a column for every feature."""

    first: int  # of those features
    runs: Array  # some runs of that level
    deviations: Array  # of the features, at the rows
    misses: Array  # how far they move at each row without a coarse run there
    probe_deviations: Array


@dataclass(frozen=True, eq=False)
class Problem:
    x: Array  # (n, features), normalized
    features: Features
    y: Array  # (n, k): physical values, one-hot rows, or 0 and 1
    targets: tuple[Transform, ...]  # the ways to normalize y that are on offer
    scale: Transform  # from y to the scale of its errors, in units of its spread
    loss: Loss
    weight: Array  # (n,)
    tuning: Tuning
    gpu_id: int | None = None
    gradients: Gradients | None = None
    feed: Fed | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def outputs(self) -> int:
        return self.y.shape[1]

    @property
    def regression(self) -> bool:
        return isinstance(self.loss, SquaredError)

    @cached_property
    def maps(self) -> list[tuple[Array, int]]:
        """Each choice of features with each target. Those that hold the feed for that target come first."""
        first = len(self.features.transform) if self.feed is None else self.feed.first
        plain = [subset for subset in self.features.subsets if (subset < first).all()]
        maps = [(subset, target) for subset in plain for target in range(len(self.targets))]
        if self.feed is None:
            return maps
        return [(np.append(subset, first + target), target) for subset, target in maps] + maps

    def samples(self, features: Array, target: int, rows: Array) -> Samples:
        """Training data for a member that reads these features and predicts under this target."""
        y, weight = self.y[rows], self.weight[rows, None]
        if self.regression:
            y = self.targets[target].forward(y)
        else:
            y = y * (1 - SMOOTHING) + SMOOTHING / max(self.outputs, 2)
        return Samples(self.x[np.ix_(rows, features)], y, None if (weight == 1).all() else weight, self.loss)

    def observations(self, rows: Array) -> int:
        """The values and slopes at these rows."""
        return len(rows) + (0 if self.gradients is None else int(np.isin(self.gradients.rows, rows).sum()))

    def slopes(self, features: Array, target: int, rows: Array) -> Slopes | None:
        """The derivatives that go with `samples`, at rising rows."""
        if self.gradients is None:
            return None
        return self.gradients.normalized(features, self.targets[target], self.y, rows)

    def truth(self, target: int, rows: Array) -> Array:
        """The normalized values (rows, k) under this target."""
        return self.samples(np.arange(0), target, rows).y

    def residuals(self, z: Array, target: int, rows: Array) -> Array:
        """The errors (rows, k) of normalized outputs z at these rows; for classes, of the probabilities."""
        if not self.regression:
            return self.probabilities(z / self.temperature(z, rows)) - self.y[rows]
        return differences(self.scale, self.physical(z, target), self.y[rows])

    def physical(self, z: Array, target: int) -> Array:
        with np.errstate(all="ignore"):
            return self.targets[target].inverse(z)

    def probabilities(self, z: Array) -> Array:
        return softmax(z) if isinstance(self.loss, CrossEntropy) else 0.5 + 0.5 * np.tanh(z / 2)

    def misclassified(self, z: Array, rows: Array) -> Array:
        y = self.y[rows]
        return z.argmax(axis=1) != y.argmax(axis=1) if self.outputs > 1 else (z[:, 0] > 0) != y[:, 0]

    def temperature(self, z: Array, rows: Array) -> float:
        """The divisor of the logits z that makes their probabilities fit these rows best."""
        z, rows = z[:4000].T, rows[:4000]
        # Count one row's worth of uncertainty, so that a few rows that are all right do not give certainty.
        y = (self.y[rows].T * len(rows) + 1 / max(len(z), 2)) / (len(rows) + 1)
        losses = [float(self.loss.value(z / t, y)[0] @ self.weight[rows]) for t in TEMPERATURES]
        return float(TEMPERATURES[np.argmin(losses)])


def differences(scale: Transform, got: Array, truth: Array) -> Array:
    """Between physical values (n, k), by the one measure of error. A prediction that overflowed is absurdly wrong."""
    misses = ErrorScale(scale).misses(got, truth)
    return np.where(np.isfinite(got) & np.isfinite(truth), misses, ABSURD).clip(-ABSURD, ABSURD)
