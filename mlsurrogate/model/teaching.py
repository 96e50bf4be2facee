"""A model as its own teacher: it labels as many rows as it takes to train one small stack in a head's place.

The labels are exact and cost microseconds, so the student needs no validation but a few more of them. It is widened
until it misses the teacher by well under the teacher's own error, or until its counted work is spent.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ..core import CrossEntropy, Dense, Map, Network, Normalizer, SquaredError, softmax
from ..core.arrays import Array, rms
from ..core.kinds import Encoding
from ..core.maps import AbsLog, Sign
from ..data.geometry import nearest
from ..training import LevenbergMarquardt, Progress, Samples, Soap
from .members import Stack
from .parts import Head
from .region import Boundary
from .surrogate import Model

TEACHING_ROWS = 7000
HOLD_OUT_ROWS = 1000  # of those
NEGLIGIBLE = 0.2  # of a model's own error; an independent error of that size adds 2% to it
ROUGHEST = 0.02  # of an output's spread: however rough a model, its student should look like it
WORK = 1e11  # multiplications for the students of one model, which take about three seconds
LEAST_SHARE = 0.1  # of that work for each of many heads
DRAWS = 4  # rounds in which to replace rows that were flagged
MOVES = 10  # tries at bringing a row into the region
NEIGHBOURS = 8
JITTER = 0.1  # of an input's spread, at most
KEPT, FAR = 0.1, 0.05  # the shares of the rows around others that are just those, and that lie between any two

WIDTHS = (4, 7, 11, 16, 23, 32)  # of the two hidden layers, under Levenberg-Marquardt
STEPS, LAST_STEPS, FEWEST_STEPS = 40, 200, 12  # for a width, for the last that is affordable, and worth starting
ROWS_PER_LINK, FEWEST_ROWS = 5, 600
STEP_OVERHEAD = 150  # a step's passes through the network cost as much as this many more columns of J^T J
MOST_INPUTS, MOST_OUTPUTS = 40, 4  # beyond which J^T J costs more than it gains

SOAP_WIDTHS = (8, 16, 32, 64)
SOAP_STEPS, BATCH = 1500, 128
SOAP_STEP_WORK, SOAP_LINK_WORK = 6e6, 4e3  # the work that takes as long as a step, and as each link adds to it


def draw_rows(model: Model, count: int, near: Array | None = None, seed: int = 0) -> Array:
    """Up to `count` physical rows for which the model answers.

    Those of `near` come first. Half of the rest lie between and around these, and the others anywhere.
    """
    rng = np.random.default_rng(seed)
    near = np.empty((0, len(model.inputs))) if near is None else rng.permutation(near)[:count]
    found = near
    for _ in range(DRAWS):
        if len(found) >= count:
            break
        between = rows_between(near, count // 2 if len(near) else 0, rng)
        drawn = rng.permutation(np.vstack([model.inputs.snapped(between), _spread(model, count - len(between), rng)]))
        drawn = _into_region(model, drawn, rng)
        found = np.vstack([found, drawn[_answered(model, drawn)]])
    if len(found) < count / 20:  # too few to go by; the ranges are all that is known
        found = np.vstack([found, _spread(model, count, rng)])
    return found[:count]


def rows_between(x: Array, count: int, rng: "np.random.Generator") -> Array:
    """Rows on the lines from one row of x towards another, and a little behind it, within the ranges of x."""
    if not count:
        return x[:0]
    start, end = x[rng.integers(len(x), size=(2, count))]
    between = start + rng.uniform(-0.2, 0.4, start.shape) * (end - start)
    return between.clip(x.min(axis=0), x.max(axis=0))


def rows_around(n: Array, count: int, rng: "np.random.Generator") -> Array:
    """Normalized rows that are spread like those of n: most are moved towards or away from neighbours, and jittered."""
    neighbours = nearest(n, n, NEIGHBOURS + 1)[0][:, 1:]
    far = int(FAR * count)
    picked = rng.integers(len(n), size=count - far)
    start = n[picked]
    first, second = n[neighbours[picked, rng.integers(neighbours.shape[1], size=(2, len(picked)))]]
    moves = rng.uniform(-0.5, 0.5, (len(start), 1)) * (first - start)
    moves += rng.uniform(-0.4, 0.4, start.shape) * (second - start)
    moves += rng.uniform(0, JITTER, (len(start), 1)) * rng.normal(0, n.std(axis=0), start.shape)
    moves[: int(KEPT * count)] = 0
    return np.vstack([(start + moves).clip(n.min(axis=0), n.max(axis=0)), rows_between(n, far, rng)])


def _spread(model: Model, count: int, rng: "np.random.Generator") -> Array:
    """Rows over the training ranges, evenly under each input's map."""
    low, high = model.inputs.low, model.inputs.high
    share = rng.random((count, len(low)))
    x = low + share * (high - low)
    maps: dict[int, Map] = {j: m for head in model.heads for j, m in zip(head.inputs.columns, head.inputs.maps)}
    for j, m in maps.items():
        if not isinstance(m, Sign | AbsLog | Encoding) and m.accepts(low[j]) and m.accepts(high[j]):
            start, end = m.forward(low[j]), m.forward(high[j])
            x[:, j] = m.inverse(start + share[:, j] * (end - start))
    for j, kind in model.inputs.kinds.items():
        if kind.values:
            x[:, j] = rng.choice(kind.values, count)
    return model.inputs.snapped(x.clip(low, high))


def _into_region(model: Model, x: Array, rng: "np.random.Generator") -> Array:
    """Move rows that lie in none of a boundary's balls into one, since chance never hits a thin region."""
    boundaries = [boundary for boundary in model.region if not (boundary.excludes or boundary.is_exact)]
    x = x.copy()
    strayed = np.zeros(x.shape, dtype=bool)
    pending = np.arange(len(x) if boundaries else 0)
    for _ in range(MOVES):
        if not pending.size:
            break
        # A value that the last move took out of its range would most likely be taken out again.
        rows = np.where(strayed[pending], _spread(model, len(pending), rng), x[pending])
        for boundary in boundaries:
            outside = boundary.beyond(rows)
            rows[outside] = _into_a_ball(boundary, rows[outside], rng)
        strayed[pending] = model.inputs.outside(rows)
        x[pending] = model.inputs.snapped(np.fmin(np.fmax(rows, model.inputs.low), model.inputs.high))
        pending = pending[np.any([boundary.beyond(x[pending]) for boundary in boundaries], axis=0)]
    return x


def _into_a_ball(boundary: Boundary, x: Array, rng: "np.random.Generator") -> Array:
    """Take each row the shortest way to a random point of a random ball."""
    balls = rng.integers(len(boundary.radii), size=len(x))
    steps = rng.standard_normal((len(x), len(boundary.projection)))
    steps *= (boundary.radii[balls] * rng.random(len(x)) / np.linalg.norm(steps, axis=1))[:, None]
    return boundary.moved(x, boundary.centres[balls] + steps)


def _answered(model: Model, x: Array) -> Array:
    """The rows whose inputs are not flagged, and whose outputs lie beyond their ranges by no more than those are wide.

    Where inputs are correlated, the corners of their ranges are far from any data, and the outputs there mean nothing.
    """
    low, high = model.outputs.low, model.outputs.high
    margin = high - low + 1e-9 * np.abs(high)
    answered: Any = ~model.out_of_sample(x).inputs.any(axis=1)
    for block in model.row_blocks(len(x)):
        y = model.raw(x[block])
        answered[block] &= ((y >= low - margin) & (y <= high + margin)).all(axis=1)
    return answered


def taught(
    model: Model, chosen: Sequence[int], x: Array, floor: float, ceiling: float = ROUGHEST, most_links: float = np.inf
) -> Model:
    """The model with a student, taught on the physical rows x, in place of each of the chosen heads.

    floor, ceiling: limits on the miss that a student aims for, as shares of an output's spread. The ceiling prevails.
    most_links: for the whole model. A student is linear if no more fits.
    """
    heads = list(model.heads)
    room = most_links - model.n_links + sum(heads[i].n_links for i in chosen)
    for done, i in enumerate(chosen):
        teacher = Teacher.of(model, heads[i], x, floor, ceiling)
        student = teacher.student(WORK * max(1 / len(chosen), LEAST_SHARE), room / (len(chosen) - done))
        room -= student.n_links
        heads[i] = Head.of(heads[i].inputs, (student,), heads[i].outputs, heads[i].calibration)
    return replace(model, heads=tuple(heads), source=None)


@dataclass(frozen=True, eq=False)
class Teacher:
    """A head's normalized inputs n, its normalized outputs there, and by how much a student may miss each output.

    With `logits`, which leads from normalized outputs to a classifier's logits, probabilities are what may be missed.
    """

    n: Array
    labels: Array
    tolerance: Array
    reads: Array
    logits: Normalizer | None = None

    @classmethod
    def of(cls, model: Model, head: Head, x: Array, floor: float, ceiling: float = ROUGHEST) -> "Teacher":
        with np.errstate(all="ignore"):
            n = head.inputs.forward(np.random.default_rng(0).permutation(x))
            labels = head.mixture(n)
        finite = np.isfinite(np.hstack([n, labels])).all(axis=1)
        if not finite.any():
            raise ValueError("the model gives NaN for every row; pass rows like those it was built from as x")
        n, labels = n[finite], labels[finite]
        if model.classes is not None:
            tolerance = np.full(len(head.outputs), np.clip(NEGLIGIBLE * model.report.rmse.max(), floor, ceiling))
            serves_all = len(head.outputs) == len(model.classes)
            return cls(n, labels, tolerance, head.mixture.reads, head.outputs.normalizer if serves_all else None)
        shares = _slot_shares(model, np.clip(NEGLIGIBLE * model.report.error, floor, ceiling))
        tolerance = shares[head.outputs.columns] * Normalizer.fit(labels).scale
        return cls(n, labels, tolerance, head.mixture.reads)

    def miss(self, outputs: Array, rows: slice = slice(None)) -> float:
        """How far normalized outputs at these rows are from the labels, in tolerances, for the worst output."""
        with np.errstate(all="ignore"):
            misses = rms(self._judged(outputs) - self._judged(self.labels[rows]), axis=0) / self.tolerance
        return float(np.nan_to_num(misses, nan=np.inf).max())

    def _judged(self, outputs: Array) -> Array:
        return outputs if self.logits is None else softmax(self.logits.inverse(outputs))

    def student(self, work: float = WORK, most_links: float = np.inf) -> Stack:
        """The narrowest stack that is within the tolerance, or else the closest that the work and the links allow."""
        held = slice(min(HOLD_OUT_ROWS, len(self.n) // 4 + 1))
        inputs = Normalizer.fit(self.n)
        standard = inputs.transform(self.n)[:, self.reads]
        if self.logits is None:
            outputs = Normalizer.fit(self.labels)
            allowed = self.tolerance / outputs.scale
            weight = np.broadcast_to((allowed.min() / allowed) ** 2, self.labels.shape)
            samples = Samples(standard, outputs.transform(self.labels), weight, SquaredError())
        else:
            outputs = Normalizer(-self.logits.shift / self.logits.scale, 1 / self.logits.scale)
            samples = Samples(standard, self._judged(self.labels), None, CrossEntropy())
        samples = samples.take(slice(min(held.stop, len(samples) - 1), None))
        shape = standard.shape[1], self.labels.shape[1]
        if self.logits is None and shape[0] <= MOST_INPUTS and shape[1] <= MOST_OUTPUTS:
            starts = _starts(*shape, WIDTHS, ["sin", "tanh", "linear"], most_links)
            networks = _by_levenberg(starts, samples, float(allowed.min()), work)
        else:
            networks = _by_soap(_starts(*shape, SOAP_WIDTHS, ["silu", "silu", "linear"], most_links), samples, work)
        misses = {}
        for trained in chain([_linear(standard, outputs.transform(self.labels))], networks):
            network = _unscaled(trained, inputs, self.reads, outputs)
            misses[network] = self.miss(network(self.n[held]), held)
            if misses[network] <= 1:
                break
        return Stack.measured(min(misses, key=misses.__getitem__), self.n)


def _slot_shares(model: Model, shares: Array) -> Array:
    """Extend the shares of their spreads that the outputs may be missed by to the coefficients of a field.

    Each coefficient may add the same error to the field, so the lesser ones may be missed by a greater share.
    """
    if model.field is None:
        return shares
    sizes = np.abs(model.tail.normalizer.scale[model.wiring[2]]) * np.linalg.norm(model.field.basis, axis=1)
    each = np.median(shares[model.field.outputs.columns]) * rms(sizes)
    return np.concatenate([shares, each / np.maximum(sizes, each)])


def _linear(x: Array, y: Array) -> Network:
    weights = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y, rcond=1e-6)[0]
    return Network.from_matrices([Dense(x.shape[1], y.shape[1], "linear")], [weights.T])


def _starts(
    inputs: int, outputs: int, widths: Sequence[int], activations: list[str], most_links: float
) -> list[Network]:
    """Random networks of these widths. Where the links run out, the last is the widest that fits."""

    def random(width: int) -> Network:
        return Network.random(inputs, [width, width, outputs], activations, width)

    widest = widest_within(random, widths[-1], most_links)
    return [random(width) for width in sorted({min(width, widest) for width in widths}) if width]


def widest_within(network: Callable[[int], Network], most_width: int, most_links: float) -> int:
    """The greatest width whose network has no more than these links, or 0."""
    return bisect_right(range(1, most_width + 1), most_links, key=lambda width: network(width).n_links)


def _by_levenberg(starts: list[Network], samples: Samples, tolerance: float, work: float) -> Iterator[Network]:
    """Yield wider and wider networks, each trained on from the last. The first comes whatever it costs."""
    outputs = samples.y.shape[1]
    rows = [min(max(ROWS_PER_LINK * start.n_links // outputs, FEWEST_ROWS), len(samples)) for start in starts]
    costs = [count * outputs * start.n_links * (start.n_links + STEP_OVERHEAD) for count, start in zip(rows, starts)]
    network = None
    for start, count, cost, next_cost in zip(starts, rows, costs, [*costs[1:], np.inf]):
        is_last = work < STEPS * cost + FEWEST_STEPS * next_cost
        steps = int(np.clip(work / cost, FEWEST_STEPS, LAST_STEPS)) if is_last else STEPS
        # Too slight a penalty to cost accuracy, but it keeps out the large weights that narrow formats cannot hold.
        trainer = LevenbergMarquardt(steps, regularization=1e-3 * count * tolerance**2)
        begun = Progress(_copied_into(network, start), 0)
        *_, progress = trainer.resume(begun, samples.take(slice(count)), enough=0.7 * tolerance / outputs**0.5)
        network = progress.network
        work -= progress.steps * cost
        yield network
        if is_last:
            return


def _by_soap(starts: list[Network], samples: Samples, work: float) -> Iterator[Network]:
    """As `_by_levenberg`, for classes and for many inputs or outputs."""
    network = None
    for start in starts:
        work -= SOAP_STEPS * (SOAP_STEP_WORK + SOAP_LINK_WORK * start.n_links)
        if work < 0 and network is not None:
            return
        trainer = Soap(step_size=0.02, regularization=1e-3, batch_size=BATCH, iterations=SOAP_STEPS)
        network = trainer.train(_copied_into(network, start), samples).network
        yield network


def _copied_into(network: Network | None, wider: Network) -> Network:
    """A network of the wider one's shape that computes the same. Its new units are random, and not yet read.

    They keep their full size. At the half size that `surgery.widened` gives them, students need more links.
    """
    if network is None:
        return wider
    result = wider.with_weights(wider.weights.copy())
    for old, new in zip(network.matrices(), result.matrices()):
        units, inputs = len(old), old.shape[1] - 1
        new[:units] = 0
        new[:units, :inputs] = old[:, :-1]
        new[:units, -1] = old[:, -1]
    return result


def _unscaled(network: Network, inputs: Normalizer, reads: Array, outputs: Normalizer) -> Network:
    """The network with these scalings moved into its first and last layers, and with the entries it does not read."""
    trained, *rest = network.matrices()
    weights = trained[:, :-1] / inputs.scale[reads]
    live = np.append(reads, True)
    first = np.zeros((len(trained), len(live)))
    first[:, live] = np.column_stack([weights, trained[:, -1] - weights @ inputs.shift[reads]])
    matrices = [first, *rest]
    matrices[-1] = matrices[-1] * outputs.scale[:, None]
    matrices[-1][:, -1] += outputs.shift
    masks = [np.broadcast_to(live, first.shape), *(np.ones(matrix.shape, bool) for matrix in rest)]
    return Network.from_matrices(network.layers, matrices, masks)
