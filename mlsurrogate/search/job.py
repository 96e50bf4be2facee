"""One head's problem: its rows, the transforms on offer, how it is validated and how a fit is scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import CrossEntropy, Logistic, Loss, SquaredError, Transform, softmax
from ..core.arrays import Array, rms
from ..training import Samples
from .mapping import Features
from .virtual import Virtual

SMOOTHING = 0.02  # of class targets, which keeps the logits finite where classes separate
TEMPERATURES = np.geomspace(0.01, 10, 37)


@dataclass(frozen=True, eq=False)
class Split:
    """How rows are kept unseen. All are boolean masks over the rows."""

    folds: tuple[Array, ...]  # a fit that cannot use leave-one-out holds out one of these
    audit: Array  # held out by fits that can, and used only to check that estimate; may be empty
    leave_one_out: bool
    description: str  # of the folds
    flattery: float = 1.0  # of leave-one-out, where real folds have measured it for want of audit rows

    @property
    def unaudited(self) -> bool:
        return self.leave_one_out and not self.audit.any()


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that a fit needs, so that it can run in any process."""

    x: Array  # (n, features), normalized
    virtual: Virtual
    features: Features
    y: Array  # (n, k): physical values, one-hot rows, or 0 and 1
    targets: tuple[Transform, ...]  # the ways to normalize y that are on offer
    judge: Transform  # y to the scale on which errors count, in units of its spread
    loss: Loss
    weight: Array  # (n,); zero for a row that looks like a failed run
    groups: Array
    split: Split
    gpu_id: int | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def regression(self) -> bool:
        return isinstance(self.loss, SquaredError)

    @property
    def wide(self) -> bool:
        return self.features.wide

    @cached_property
    def judged(self) -> Array:
        return self.judge.forward(self.y)

    def samples(self, features: Array, target: int, rows: Array) -> Samples:
        """Training data for a network that reads these features and predicts under this target transform."""
        x, y, weight = self.x[np.ix_(rows, features)], self.y[rows], self.weight[rows, None]
        if not self.regression:
            y = y * (1 - SMOOTHING) + SMOOTHING / max(y.shape[1], 2)
        else:
            y = self.targets[target].forward(y)
        return Samples(x, y, None if (weight == 1).all() else weight, self.loss)

    def known(self, unseen: Array) -> Array:
        """The rows that count, and for which `unseen` (n, k) has a prediction."""
        return np.flatnonzero(~np.isnan(unseen[:, 0]) & (self.weight > 0))

    def size(self, values: Array, rows: Array) -> Array:
        """The weighted RMS of each column of values (rows, k)."""
        return rms(values * np.sqrt(self.weight[rows, None] / self.weight[rows].mean()), axis=0)

    def residuals(self, z: Array, target: int, rows: Array) -> Array:
        """The judged errors (rows, k) of the network outputs z at these rows; for classes, of the probabilities."""
        if not self.regression:
            return self.probabilities(z / self.temperature(z, rows)) - self.y[rows]
        with np.errstate(all="ignore"):
            wrong = self.judge.forward(self.targets[target].inverse(z)) - self.judged[rows]
        return np.nan_to_num(wrong, nan=1e3).clip(-1e3, 1e3)

    def score(self, unseen: Array, target: int, among: Array | None = None) -> float:
        """The weighted RMS of the residuals, over the rows for which `unseen` (n, k) has a prediction."""
        return self._mean(unseen, target, among, 2)

    def tempered(self, unseen: Array, target: int, among: Array | None = None) -> float:
        """The geometric mean of `score` and a measure of the bulk of the rows. For Gaussian errors it is `score`."""
        size = self.score(unseen, target, among)
        return float(np.sqrt(size * min(1.48 * self._mean(unseen, target, among, 0.5), size)))

    def left_out_score(self, unseen: Array, bound: float, target: int, audited: bool = True) -> float:
        """The score of the predictions `unseen` by leave-one-out, which cannot be below `bound`.

        The formula is least sure of the few rows that dominate an RMS, so the score is tempered. But a network that
        has shaped itself around single rows is wild between them, and its posterior sets the bound.
        The audit rows have no say in any choice, so that they can tell whether the choices flattered.
        """
        return max(self.tempered(unseen, target, ~self.split.audit if audited else None), bound)

    def unevenness(self, unseen: Array, target: int) -> float:
        """A factor on the score that is lowest under the target on which the residuals are all of one size.

        A fit gets the most out of noisy rows on that scale. Score times factor is Box and Cox's (1964) criterion.
        """
        rows = self.known(unseen)
        own = np.abs(unseen[rows] - self.targets[target].forward(self.y[rows])) + 1e-30
        judged = np.abs(self.residuals(unseen[rows], target, rows)) + 1e-30
        slope = np.exp(np.average(np.log(judged / own), axis=0, weights=self.weight[rows]))
        return float(np.mean(slope * self.size(own, rows) / self.size(judged, rows)))

    def judged_size(self, z: Array, variance: Array, target: int, weight: Array) -> float:
        """The RMS, on the judged scale, of deviations of this variance (m,) from the network outputs z (m, 1)."""
        with np.errstate(all="ignore"):
            one, other = (
                self.judge.forward(self.targets[target].inverse(t)) for t in (z, z + variance[:, None] ** 0.5)
            )
            sizes = np.nan_to_num(other - one, nan=1e3).clip(-1e3, 1e3)
        return float(np.sqrt(np.average(sizes[:, 0] ** 2, weights=weight)))

    def _mean(self, unseen: Array, target: int, among: Array | None, power: float) -> float:
        rows = self.known(unseen)
        rows = rows if among is None else rows[among[rows]]
        if not rows.size:
            return np.inf
        squares = np.mean(self.residuals(unseen[rows], target, rows) ** 2, axis=1)
        return float(np.average(squares ** (power / 2), weights=self.weight[rows]) ** (1 / power))

    def error(self, unseen: Array, target: int) -> float:
        """What a user is told: the worst output's RMS residual, or the share of wrong classes."""
        rows = self.known(unseen)
        if not rows.size:
            return np.inf
        if self.regression:
            return float(self.size(self.residuals(unseen[rows], target, rows), rows).max())
        z, y = unseen[rows], self.y[rows]
        wrong = (z[:, 0] > 0) != y[:, 0] if isinstance(self.loss, Logistic) else z.argmax(axis=1) != y.argmax(axis=1)
        return float(np.average(wrong, weights=self.weight[rows]))

    def probabilities(self, z: Array) -> Array:
        return softmax(z) if isinstance(self.loss, CrossEntropy) else 0.5 + 0.5 * np.tanh(z / 2)

    def temperature(self, z: Array, rows: Array) -> float:
        """The divisor of the logits z that makes their probabilities fit these rows best."""
        z, rows = z[:4000].T, rows[:4000]
        # Count one row's worth of doubt, so that a few rows that are all right do not give certainty.
        y = (self.y[rows].T * len(rows) + 1 / max(len(z), 2)) / (len(rows) + 1)
        losses = [float(self.loss.value(z / t, y)[0] @ self.weight[rows]) for t in TEMPERATURES]
        return float(TEMPERATURES[np.argmin(losses)])
