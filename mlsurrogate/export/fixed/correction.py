"""Rounding weights so that the network, and not each weight, stays close to what it was.

With J the Jacobian over some rows, a change d of the weights costs about d^T J^T J d / 2. So once a weight is rounded,
those that are still free can move to make up for it (Hassibi and Stork, 1993; Babai, 1986). The weights that matter
most go first, while many are free. As the cost is only roughly quadratic, they are rounded in stages, and the free ones
are retrained in between. Biases keep the width of the sums, so they stay free to the end.

What is left grows with the steps of the formats, and so with the largest weights. A precise fit often has large ones
that cancel. So the network is also retrained under a few penalties on their size, and the best outcome is kept.

The methods come in order of cost, and each yields its result, so that the caller can stop at one that is good enough.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from ...core import Dense, Network, Tape, inlet, warp
from ...core.arrays import Array
from ...model import Head, Stack
from ...model.members.stack import find_cliffs
from ...model.parts import stacks_of
from ...model.teaching import rows_between
from ...training import LevenbergMarquardt
from ...training.base import Progress, Samples
from ...training.gauss_newton import Curvature, Linearization
from .formats import Scheme, largest
from .integers import emulate

WORK = 1e12  # multiplications that one head may spend on Gauss-Newton matrices
FEWEST_VALUES, VALUES_PER_WEIGHT = 2500, 6  # rows times outputs
ROWS = 1000, 12_500
STAGES, STEPS_PER_STAGE, RETRIES = 32, 6, 12
MATRICES_IN_STAGES = STAGES // 2  # what a pass in stages costs, in whole matrices
SHRINKS, STEPS_PER_SHRINK = 4, 30
RESTRAINTS = (1e-6, 1e-4, 1e-2)  # the price of moving a weight by one step, as a share of what a rounding costs
WIDEST_LAYER = 4000  # inputs; the matrix of a wider layer is too large to factor

T = TypeVar("T")


def _grid(network: Network, scheme: Scheme) -> tuple[Array, Array]:
    """For each entry of the weights: the coarsest format, and whether it stays as wide as a bias."""
    coarsest, is_bias = np.zeros(network.weights.size, dtype=int), np.zeros(network.weights.size, dtype=bool)
    for matrix, own, marks in zip(network.matrices(), network.matrices(coarsest), network.matrices(is_bias)):
        if len(matrix):
            own[...], marks[:, -1] = scheme.coarsest(matrix[:, :-1]), True
    for i in find_cliffs(network):
        network.matrices(is_bias)[i][...] = True
    return coarsest, is_bias


def _rounded(network: Network, scheme: Scheme) -> Network:
    network, rates = network.unwarped()
    coarsest, is_bias = _grid(network, scheme)
    return network.with_weights(np.where(is_bias, network.weights, scheme.nearest(network.weights, coarsest))).warped(
        rates
    )


def rounded(head: Head, scheme: Scheme) -> Head:
    """The head with each weight rounded by itself."""
    return replace(head, members=tuple(replace(s, network=_rounded(s.network, scheme)) for s in stacks_of(head)))


def corrections(heads: Iterable[Head], x: Array, scheme: Scheme) -> Iterator[tuple[Head, ...]]:
    """Yield the heads with rounded weights that keep their outputs on the physical rows x, after more and more work.

    A small network needs only some of the rows, and takes the first.
    """
    return _abreast(_heads(head, x, scheme) for head in heads)


def _abreast(runs: Iterable[Iterator[T]]) -> Iterator[tuple[T, ...]]:
    """Advance all runs together. One that has ended keeps its last result."""
    latest: dict[int, T] = {}
    for results in zip_longest(*runs):
        latest |= {k: result for k, result in enumerate(results) if result is not None}
        yield tuple(latest.values())


def _heads(head: Head, x: Array, scheme: Scheme) -> Iterator[Head]:
    with np.errstate(all="ignore"):
        n = head.inputs.forward(x)
    n = n[np.isfinite(n).all(axis=1)]
    if not n.size:
        return iter([rounded(head, scheme)])
    runs = (_stacks(stack, n, scheme, WORK / len(head.members)) for stack in stacks_of(head))
    return (replace(head, members=stacks) for stacks in _abreast(runs))


def _stacks(stack: Stack, n: Array, scheme: Scheme, work: float) -> Iterator[Stack]:
    # The build may have seen rows further out than n. Leave as much room for them as they took then.
    before = Stack.measured(stack.network, n).peaks
    beyond = np.maximum(np.divide(stack.peaks, before, out=np.ones_like(before), where=before > 0), 1)
    plain, rates = stack.network.unwarped()
    for network in _networks(plain, warp(n, rates), scheme, work):
        after = Stack.measured(network.warped(rates), n)
        yield replace(after, peaks=after.peaks * beyond)


def _networks(network: Network, n: Array, scheme: Scheme, work: float) -> Iterator[Network]:
    """Yield the best so far: after a pass layer by layer, after one in stages, and after each shrinking."""
    best = _rounded(network, scheme)
    if not network.weights[~_grid(network, scheme)[1]].any():
        yield best
        return
    values = max(FEWEST_VALUES, VALUES_PER_WEIGHT * network.n_links)
    count = int(np.clip(values / network.outputs, *ROWS))
    n = np.vstack([n[:count], rows_between(n, max(count - len(n), 0), np.random.default_rng(0))])
    samples = Samples(n, network(n))

    @cache
    def loss(candidate: Network) -> float:
        """In integers, since large weights also magnify the rounding of the activations."""
        return float(np.sum((emulate(Stack.measured(candidate, n), n, scheme) - samples.y) ** 2))

    yield (best := min(best, _by_layer(network, n, scheme), key=loss))
    matrices = int(work / (samples.y.size * float(network.weights.size) ** 2))  # that the work pays for
    if matrices < MATRICES_IN_STAGES:
        return
    latest = _in_stages(network, samples, scheme)
    yield (best := min(best, latest, key=loss))
    for _ in range(min(SHRINKS, (matrices - MATRICES_IN_STAGES) // (STEPS_PER_SHRINK + MATRICES_IN_STAGES))):
        # If the loss from rounding goes with the squared weights, this is what they cost at the margin.
        added = max(loss(latest) - float(np.sum((network(n) - samples.y) ** 2)), loss(latest) / 10)
        trainer = LevenbergMarquardt(STEPS_PER_SHRINK, added / float(network.weights @ network.weights))
        *_, shrunk = trainer.resume(Progress(network, 0, damping=1e-3), samples)
        network = shrunk.network
        latest = _in_stages(network, samples, scheme)
        if loss(latest) >= loss(best):
            return
        yield (best := latest)


def _in_turn(weights: Array, coarsest: Array, count: int, inverse: Array, scheme: Scheme) -> Array:
    """Round the last `count` entries along the first axis, from the last on, and move those before to make up.

    `inverse` is L^-1, where L L^T is the matrix of the cost. Its row i is the cheapest move of the entries up to i
    that changes entry i.
    """
    weights = weights.copy()
    for i in range(len(weights) - 1, len(weights) - 1 - count, -1):
        nearest = scheme.nearest(weights[i], coarsest[i])
        weights[:i] += np.multiply.outer(inverse[i, :i] / inverse[i, i], nearest - weights[i])
        weights[i] = nearest
    return weights


def _in_stages(network: Network, samples: Samples, scheme: Scheme) -> Network:
    coarsest, is_bias = (part[network.mask] for part in _grid(network, scheme))
    room = np.where(is_bias, np.inf, np.ldexp(float(largest(scheme.bits)), -coarsest))
    here, w, free = Linearization(network, samples), network.weights[network.mask], np.arange(len(room))
    here.move(w)
    matrix, damping = _matrix(here, free), 1e-6
    for count in filter(None, map(len, np.array_split(np.flatnonzero(~is_bias), STAGES))):
        step = np.ldexp(1.0, -scheme.fractions(w, coarsest))
        step[is_bias] = np.median(step[~is_bias])
        harm = np.where(is_bias[free], -1.0, step[free] ** 2 * matrix.diagonal())
        order = np.argsort(harm, kind="stable")
        free, cost, trials = free[order], Curvature(matrix[np.ix_(order, order)]), []
        for restraint in RESTRAINTS:
            factor = cost.factor(restraint * harm[order[-count:]].mean() / step[free] ** 2 + 1e-12)
            trials.append(w.copy())
            trials[-1][free] = _in_turn(w[free], coarsest[free], count, factor.inverse_factor(), scheme)
        w, free = min((trial.clip(-room, room) for trial in trials), key=here.move), free[:-count]
        here.move(w)
        matrix = _matrix(here, free)  # it serves this descent, and the next stage's rounding
        w, damping = _descend(here, matrix, w, free, room, damping)
    here.move(w)
    return network.with_weights(here.weights)


def _matrix(here: Linearization, free: Array) -> Array:
    """J^T J of the free weights alone, which over all stages is a third of the work."""
    return np.asarray(sum(j @ j.T for j in (whole[free] for whole in here.jacobians())))


def _descend(
    here: Linearization, matrix: Array, w: Array, free: Array, room: Array, damping: float
) -> tuple[Array, float]:
    """A few damped steps of the free weights with one matrix. They stay within the room that their formats give."""
    loss, slope = here.move(w), here.gradient()
    inside = ~((np.abs(w) >= room) & (slope * w < 0))[free]
    if not inside.any():
        return w, damping
    moving, curvature, taken = free[inside], Curvature(matrix[np.ix_(inside, inside)]), 0
    for tried in damping * 5.0 ** np.arange(RETRIES):
        factor = curvature.factor(tried)
        while taken < STEPS_PER_STAGE:
            trial = w.copy()
            trial[moving] = (w[moving] - factor.solve(slope[moving])).clip(-room[moving], room[moving])
            if not (after := here.move(trial)) < loss:
                break
            w, loss, slope, taken = trial, after, here.gradient(), taken + 1
        if taken >= 2:
            return w, tried / 5
    return w, damping


def _by_layer(network: Network, n: Array, scheme: Scheme) -> Network:
    """For a large network: keep each layer's sums close. Its units share one small matrix, that of its inputs."""
    result, tape = _rounded(network, scheme), Tape(network.layers)
    for i, (layer, exact, mask) in enumerate(zip(network.layers, network.matrices(), network.matrices(network.mask))):
        if isinstance(layer, Dense) and layer.inputs <= WIDEST_LAYER and i not in find_cliffs(network):
            tape.forward(result.matrices(), inlet(n), slopes=False)
            matrix, coarsest = tape.inputs[i] @ tape.inputs[i].T, scheme.coarsest(exact[:, :-1]).T
            order = np.r_[layer.inputs, np.argsort(matrix.diagonal()[:-1], kind="stable")]
            for live in np.unique(mask[mask[:, :-1].any(axis=1)], axis=0):
                units, read = np.flatnonzero((mask == live).all(axis=1)), order[live[order]]
                own, cells = matrix[np.ix_(read, read)], np.ix_(units, read)
                inverse = Curvature(own).factor(RESTRAINTS[1] * own.diagonal().mean() + 1e-12).inverse_factor()
                formats = coarsest[:, units].repeat(len(read), axis=0)
                result.matrices()[i][cells] = _in_turn(exact[cells].T, formats, live[:-1].sum(), inverse, scheme).T
    return result
