"""Sobol indices: the share of an output's variance that each input explains, alone and with the others.

With independent samples A and B, and A_j for A with column j from B, the estimators of Saltelli and Jansen are

    first_j = mean(f(B) (f(A_j) - f(A))) / variance          total_j = mean((f(A_j) - f(A))^2) / 2 / variance

The samples are quasi-random, so the bounds come from the scatter between independently shuffled repeats.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from ..core.arrays import Array, blocks, rms
from ..core.choices import check_number
from ..core.normalizers import is_constant
from ..core.text import LISTED, Tabular, listing
from ..inspection import built, ignoring
from ..model import Model
from .sampling import Distributions, halton, is_fixed, marginals, physical

REPEATS = 16
MOST_INPUTS = 300  # the work grows with the square of their number
MOST_VALUES = 10**10  # predicted in all, which takes minutes
BLOCK_VALUES = 2**17  # so that the results of a block stay near the processor
MOST_STRAYS = 0.1  # the share of free combinations that may lie away from the runs


@dataclass(frozen=True, eq=False, repr=False)
class SobolIndices(Tabular):
    """`first` and `total` are (m, d), like a Jacobian. Their bounds are (2, m, d): the low ones, and the high ones."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    first: Array
    total: Array
    first_bounds: Array
    total_bounds: Array
    confidence: float

    def tables(self) -> list[list[list[str]]]:
        rows = [["output", "input", "first", "bounds", "total", "bounds"]]
        for k in self._shown():
            for place, j in enumerate(np.argsort(-self.total[k], kind="stable")[:LISTED]):
                rows.append(["" if place else self.outputs[k], self.inputs[j]])
                for index, (low, high) in ((self.first, self.first_bounds), (self.total, self.total_bounds)):
                    rows[-1] += [f"{index[k, j]:.3f}", f"{low[k, j]:.3f} to {high[k, j]:.3f}"]
        return [rows]

    def remarks(self) -> list[str]:
        lines = [f"The {100 * self.confidence:g}% bounds hold the error of sampling, and not that of the model."]
        if len(self.outputs) > LISTED:
            lines.append(f"Shown: {len(self._shown())} of {len(self.outputs)} outputs.")
        if len(self.inputs) > LISTED:
            lines.append(f"Shown: the strongest {LISTED} of {len(self.inputs)} inputs.")
        return lines

    def _shown(self) -> Array:
        count = len(self.outputs)
        return np.linspace(0, count - 1, count if count <= LISTED else LISTED // 4).round().astype(int)


def sobol_indices(
    model: Any,
    distributions: Distributions = None,
    *,
    samples: int = 2**16,
    confidence: float = 0.95,
    log: bool = False,
    seed: int = 0,
) -> SobolIndices:
    """First-order and total indices of each output, or of each class's probability, for independent inputs.

    distributions: by default each input spans its training range as it was sampled, evenly, evenly in the
        logarithm, or at its levels. A dict changes some, by name or position, to "even", "log", (low, high),
        (low, high, "log"), a fixed number, or anything with a `ppf` method, such as `scipy.stats.norm(300, 5)`.
    samples: the model predicts this many rows for each input, and twice more.
    log: analyse log |output|, for outputs that span decades and whose variance is all in the largest values.
    """
    own = built(model)
    check_number("samples", samples, 16 * REPEATS, 2**24, whole=True)
    check_number("confidence", confidence, 0.5, 0.999)
    inputs = marginals(own, distributions)
    rng = np.random.default_rng(seed)
    read = own.connected
    varied = [j for j, marginal in enumerate(inputs) if j in read and not is_fixed(marginal)]
    if len(varied) > MOST_INPUTS:
        raise ValueError(
            f"{len(varied)} inputs vary, above the limit of {MOST_INPUTS}; fix some at a number in `distributions`"
        )
    if samples > (most := MOST_VALUES // ((len(varied) + 2) * len(own.outputs))):
        raise ValueError(f"{len(varied)} inputs and {len(own.outputs)} outputs allow at most samples={most}; lower it")
    rows = -(-samples // REPEATS)
    quiet = ignoring(own, "warn")
    drawn = physical(rng.random((256, len(inputs))), inputs)
    _check_independent(own, drawn, varied)
    # The pilot is the one call that may warn. Centring and scaling by it spares the sums both noise and overflow.
    pilot = _outputs(own, drawn, log)
    centre = np.where(is_constant(pilot), pilot[0], pilot.mean(axis=0))
    size = np.where(is_constant(pilot), 1.0, rms(pilot - centre, axis=0))

    def f(x: Array) -> Array:
        y = _outputs(quiet, x, log)
        y -= centre
        y /= size
        return y

    middle = physical(np.full((1, len(inputs)), 0.5), inputs)
    parts = np.zeros((2, REPEATS, len(own.outputs), len(inputs)))  # of the variance: first-order, and total
    mean, square = np.zeros((2, REPEATS, len(own.outputs)))
    for repeat in range(REPEATS):
        shares = halton(rows, 2 * len(varied), rng)
        for block in blocks(rows, BLOCK_VALUES // max(len(inputs), len(own.outputs)) + 1):
            a, b = np.tile(middle, (2, block.stop - block.start, 1))
            for i, j in enumerate(varied):
                a[:, j] = inputs[j].ppf(shares[block, 2 * i])
                b[:, j] = inputs[j].ppf(shares[block, 2 * i + 1])
            at_a, at_b = f(a), f(b)
            mean[repeat] += (at_a.sum(axis=0) + at_b.sum(axis=0)) / (2 * rows)
            square[repeat] += (_summed_products(at_a, at_a) + _summed_products(at_b, at_b)) / (2 * rows)
            for j in varied:
                mixed = a.copy()
                mixed[:, j] = b[:, j]
                change = f(mixed)
                change -= at_a
                parts[0, repeat, :, j] += _summed_products(at_b, change) / rows
                parts[1, repeat, :, j] += _summed_products(change, change) / (2 * rows)
    variance = square - (2 * mean - mean.mean(axis=0)) * mean.mean(axis=0)  # about the mean of all repeats
    (first, first_bounds), (total, total_bounds) = (_ratio(part, variance[..., None], confidence) for part in parts)
    return SobolIndices(own.inputs.names, own.outputs.names, first, total, first_bounds, total_bounds, confidence)


def _summed_products(a: Array, b: Array) -> Any:
    return np.einsum("ij,ij->j", a, b)


def _check_independent(model: Model, x: Array, varied: list[int]) -> None:
    """The indices combine the inputs freely, as the rows x do. They mean nothing if the runs never did."""
    for boundary in model.region:
        if boundary.excludes or boundary.is_exact or not np.isin(boundary.inputs.columns, varied).any():
            continue
        strays = boundary.beyond(x).mean()
        if strays > MOST_STRAYS:
            names = listing([repr(model.inputs.names[j]) for j in np.unique(boundary.inputs.columns)], 8)
            way = "build the model on inputs that vary freely, such as ratios in place of shares"
            if not boundary.is_relation:
                way = "narrow `distributions` to a box that the runs fill, or add the runs that suggest_samples gives"
            raise ValueError(
                f"Sobol indices need independent inputs, but {strays:.0%} of the free combinations of {names} lie "
                f"{boundary.reason}; {way}"
            )


def _outputs(model: Model, x: Array, log: bool) -> Array:
    y = model.predict(x)
    if not np.isfinite(y).all() or (log and not y.all()):
        row, k = np.argwhere(~np.isfinite(y) | (log & (y == 0)))[0]
        way = "leave out log=True" if y[row, k] == 0 else "narrow `distributions` to where the model has an answer"
        raise ValueError(f"output {model.outputs.names[k]!r} is {y[row, k]} at {x[row]}; {way}")
    return np.log(np.abs(y)) if log else y


def _ratio(part: Array, variance: Array, confidence: float) -> tuple[Array, Array]:
    """The ratio of two means over the repeats, and its bounds. A constant output has indices of zero."""
    whole = np.where(variance.mean(axis=0) > 0, variance.mean(axis=0), np.inf)
    index = part.mean(axis=0) / whole
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    freedom = REPEATS - 1
    student = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Fisher's series
    reach = student * np.std(part - index * variance, axis=0, ddof=1) / whole / np.sqrt(REPEATS)
    return index.clip(0, 1), np.clip([index - reach, index + reach], 0, 1)
