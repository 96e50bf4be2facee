"""The next runs to simulate.

Two rules take turns, and each counts what either has chosen as a run, so that the batch spreads out.

One trusts the model. It takes the candidate at which the predictive variance is largest, and then lowers that of each
other candidate by the square of their correlation. So it spends no second run along a ridge whose shape one settles.

The other does not, because a model that has smoothed over a sharp feature is sure of itself. It weighs the distance
from the nearest run by the width of the interval, and by how the response curves on the way from that run's true value.
"""

from typing import Any

import numpy as np

from ..core import Transform
from ..core.arrays import Array, rms
from ..core.choices import check_number
from ..core.columns import POLICIES
from ..core.threads import on_one_thread
from ..data.frames import columns_like
from ..data.geometry import nearest
from ..data.labels import one_hot_like
from ..inspection import Levels, Uniform, built, ignoring
from ..model import Boundary, ErrorScale, Model
from .sampling import Distributions, as_table, is_fixed, marginals, physical, places

CANDIDATES = 4000
MOST_SAMPLES = 2000
EDGE = 0.03  # about this share of the candidates lies on each end of an input, as the largest errors often do
EVEN = 0.1  # the need where there is neither curvature nor an interval, beside a mean of 1 for each of those
POWER = 0.6  # of the need; at 1, a batch would crowd around the one worst spot
BLOCK_VALUES = 2**21
AXES = 128  # for posterior samples; any more are added onto these
SETTLED = 0.99  # the share of the variance at its own place that a run removes
STEP = 0.05  # of the way, over which a slope is measured
PROJECTIONS = 40  # onto a relation, each after a step back into the ranges
INSET = 1e-3  # of a range, by which that step goes beyond its end, so that the next projection can stay within


@on_one_thread
def suggest_samples(
    model: Any, x: Any, y: Any, count: int = 10, distributions: Distributions = None, *, seed: int = 0
) -> Any:
    """Return new rows (count, d) to simulate, the most useful first, with the columns in the model's order.

    They are an array, or a `Table` if an input has texts for levels.

    x, y: the runs so far. Include those that failed or are still running, with NaN in y, so they do not come again.
    distributions: where to look, as for `sobol_indices`; by default, within the training ranges.

    The rows keep any linear relation that all runs kept, and stay away from where runs failed together.
    """
    own = ignoring(built(model), *POLICIES)
    check_number("count", count, 1, MOST_SAMPLES, whole=True)
    check_number("seed", seed, 0, whole=True)
    inputs = marginals(own, distributions)
    x, y, lacking = _runs(own, own.inputs.wrapped(model.rows(x)[0]), y)
    rng = np.random.default_rng([seed, len(x)])  # so that each round has new candidates
    tried = max(min(CANDIDATES + 10 * count, BLOCK_VALUES // len(inputs)), 2 * count)
    shares = rng.uniform(-EDGE, 1 + EDGE, (tried, len(inputs)))
    bounded = [isinstance(marginal, Uniform) for marginal in inputs]
    candidates = physical(np.where(bounded, shares.clip(0, 1), (shares + EDGE) / (1 + 2 * EDGE)), inputs)
    candidates = _in_region(own, candidates, inputs)
    rulers = [s if bounded[j] and not is_fixed(s) else Uniform.of(own.inputs, j) for j, s in enumerate(inputs)]
    kinds = [own.inputs.kind(j) for j in range(len(inputs))]
    free, taken = (places(kinds, rulers, rows) for rows in (candidates, x))
    closest = nearest(free, taken)[0][:, 0]
    gap = np.linalg.norm(free - taken[closest], axis=1)
    scale = (ErrorScale.fit(y) if own.classes is None else ErrorScale.unit(y.shape[1])).transform
    logs = np.array([ruler.log for ruler in rulers])
    parts = [
        _curvature_and_width(own, scale, candidates[rows], x[closest[rows]], y[closest[rows]], logs)
        for rows in own.row_blocks(len(candidates))
    ]
    curvature, width = np.concatenate(parts, axis=1)
    need = _to_mean(curvature / (gap + (gap.mean() / 2 or 1))) + _to_mean(width) + EVEN
    variance, directions = _deviations(own, candidates)
    # Runs without a result count too, or a region that always fails would always be the least certain.
    for direction in _deviations(own, x[lacking][-MOST_SAMPLES:])[1]:
        variance = _after_run(variance, directions, direction)
    chosen: list[Any] = []
    for run in range(len(x), len(x) + count):  # so that batches of one take turns too
        if not gap.any():
            raise ValueError(f"`distributions` leaves only {len(chosen)} new rows; widen it, or ask for fewer")
        trusting = variance * np.sqrt(gap)
        best = np.argmax(trusting if run % 2 and trusting.any() else need**POWER * gap)
        chosen.append(best)
        gap = np.minimum(gap, np.linalg.norm(free - free[best], axis=1))
        variance = _after_run(variance, directions, directions[best])
    return as_table(own.inputs.names, kinds, candidates[chosen]) if any(own.inputs.levels) else candidates[chosen]


def _in_region(model: Model, x: Array, inputs: list[Any]) -> Array:
    """The candidates x on the model's relations, and without those where runs failed. Holes are there to be filled."""
    for boundary in model.region:
        if boundary.is_relation:
            x = _onto_relation(boundary, x, inputs)
    for boundary in model.region:
        if boundary.marks_failures:
            x = x[~boundary.beyond(x)]
            _check_some(x, boundary)
    return x


def _onto_relation(boundary: Boundary, x: Array, inputs: list[Any]) -> Array:
    """Move the inputs that span a range to the middle of the slab. Rows that cannot get there within it are dropped."""
    own = [inputs[j] for j in boundary.inputs.columns]
    if all(is_fixed(marginal) or not isinstance(marginal, Uniform | Levels) for marginal in own):
        return x  # the user has laid down every one of them
    free = np.array([isinstance(marginal, Uniform) and not is_fixed(marginal) for marginal in own])
    whole = free & [isinstance(marginal, Uniform) and marginal.whole for marginal in own]
    columns = boundary.inputs.columns[free]
    low, high = np.reshape([(inputs[j].low, inputs[j].high) for j in columns], (-1, 2)).T
    for _ in range(PROJECTIONS):
        x[:, columns] = x[:, columns].clip(low + INSET * (high - low), high - INSET * (high - low))
        x = boundary.moved(x, boundary.centres, free)
    x[:, boundary.inputs.columns[whole]] = np.rint(x[:, boundary.inputs.columns[whole]])
    x = boundary.moved(x, boundary.centres, free & ~whole)
    moved = x[:, columns]
    x[:, columns] = moved.clip(low, high)
    x = x[(np.abs(x[:, columns] - moved) <= 1e-12 * (high - low)).all(axis=1) & ~boundary.beyond(x)]
    _check_some(x, boundary)
    return x


def _check_some(x: Array, boundary: Boundary) -> None:
    if not len(x):
        raise ValueError(f"every row that `distributions` allows lies {boundary.reason}; widen it")


def _runs(model: Model, x: Array, y: Any) -> tuple[Array, Array, Array]:
    """The checked runs, with the model's own value for a result that is missing, and which runs have none at all."""
    if not len(x) or not np.isfinite(x).all():
        raise ValueError("x must hold the inputs of the runs so far: at least one row, and none with NaN or inf")
    y = columns_like(y, "y", model.outputs.own_names) if model.classes is None else one_hot_like(y, model.classes)
    if y.shape != (len(x), len(model.outputs)):
        raise ValueError(f"y has shape {y.shape}, but there are {len(x)} rows and {len(model.outputs)} outputs")
    return x.astype(float), np.where(np.isfinite(y), y, model.predict(x)), ~np.isfinite(y).any(axis=1)


def _curvature_and_width(model: Model, scale: Transform, x: Array, near_x: Array, near_y: Array, logs: Array) -> Array:
    """Both (2, n) for the worst output, at candidates x whose nearest runs are near_x and near_y."""
    categories = np.array([bool(model.inputs.kind(j).values) for j in range(x.shape[1])])
    periods = model.inputs.periods
    near_x = near_x + periods * np.rint((x - near_x) / np.where(periods > 0, periods, np.inf))  # the short way round
    # No way leads from another level, so the model says what that run would have given at this one.
    other = (categories & (near_x != x)).any(axis=1)
    near_x = np.where(categories, x, near_x)
    near_y = np.where(other[:, None], model.predict(near_x), near_y) if other.any() else near_y

    def on_the_way(share: float) -> Array:
        p = np.where(logs & (near_x / x > 0), x * (near_x / x) ** (1 - share), near_x + share * (x - near_x))
        return scale.forward(model.predict(p))

    with np.errstate(all="ignore"):
        here = on_the_way(1.0)
        rise = here - scale.forward(near_y)
        slopes = (on_the_way(STEP) - on_the_way(0.0)) / STEP, (here - on_the_way(1 - STEP)) / STEP
        curvature = np.abs(rise - slopes[0]) + np.abs(rise - slopes[1])
        if model.classes is None:
            low, high = map(scale.forward, model.interval(x, 0.9))
            width = np.abs(high - low)
        else:
            width = here * (1 - here)
    # Without an answer at a candidate there is nothing to go by, and plain distance decides.
    return np.nan_to_num([curvature, width], posinf=0.0).max(axis=2)


def _deviations(model: Model, x: Array) -> tuple[Array, Array]:
    """The variance (n,) over all outputs, and a unit vector (n, AXES) for each row; their products are correlations."""
    total = np.zeros((len(x), AXES))
    taken = 0
    for head in (head for head in model.heads if head.calibration.floor.any()):  # a class or a sign has none
        size = np.ones(len(head.outputs))
        count = 0
        if model.field is not None and model.serves_field(head):
            size = head.outputs.normalizer.scale * rms(model.field.basis[head.outputs.columns - len(model.outputs)], 1)
        for rows in model.row_blocks(len(x)):
            with np.errstate(all="ignore"):
                samples = head.mixture.deviations(head.inputs.forward(x[rows])) * size[:, None]
            samples = np.where(np.abs(samples) < 1e100, samples, 0.0).reshape(len(samples), -1)
            count = samples.shape[1]
            total[rows] += samples @ np.eye(AXES)[(taken + np.arange(count)) % AXES]
        taken += count
    length = np.linalg.norm(total, axis=1, keepdims=True)
    return length[:, 0] ** 2, total / np.where(length > 0, length, 1.0)


def _after_run(variance: Array, directions: Array, direction: Array) -> Array:
    """The variance that is left after a run with this unit vector, as a share of the largest."""
    left = variance * (1 - SETTLED * (directions @ direction) ** 2)
    return left / (left.max() or 1.0)


def _to_mean(values: Array) -> Array:
    """In units of their mean. What is only rounding counts for nothing."""
    return values / max(values.mean(), 1e-9)
