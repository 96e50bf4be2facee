"""Rounding weights so that the network, and not each weight, stays close to what it was.

With J the Jacobian over some rows, a change d of the weights costs about d^T J^T J d / 2. So once a weight is rounded,
those that are still free can move to make up for it (Hassibi and Stork, 1993; Babai, 1986). The weights that matter
most go first, while many are free. As the cost is only roughly quadratic, they are rounded in stages, and the free ones
are retrained in between. Biases keep the width of the sums, so they stay free to the end.

What is left grows with the steps of the formats, and so with the largest weights. A precise fit often has large ones
that cancel. So the network is also retrained under a few penalties on their size, and the best outcome is kept.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from ...core import Dense, Network, Tape, inlet
from ...core.arrays import Array
from ...model import Head, Stack
from ...training import LevenbergMarquardt
from ...training.base import Progress, Samples
from ...training.gauss_newton import Curvature, Linearization
from .formats import Scheme, largest
from .integers import emulate

WORK = 1e12  # multiplications that one head may spend on Gauss-Newton matrices
ROWS, ROWS_PER_WEIGHT = 2500, 6
STAGES, STEPS_PER_STAGE = 16, 3
SHRINKS, STEPS_PER_SHRINK = 3, 60
RESTRAINTS = (1e-6, 1e-4, 1e-2)  # the price of moving a weight by one step, as a share of what a rounding costs
WIDEST_LAYER = 4000  # inputs; the matrix of a wider layer is too large to factor


def _grid(network: Network, scheme: Scheme) -> tuple[Array, Array]:
    """For each entry of the weights: the coarsest format, and whether it is a bias."""
    coarsest, is_bias = np.zeros(network.weights.size, dtype=int), np.zeros(network.weights.size, dtype=bool)
    for matrix, own, marks in zip(network.matrices(), network.matrices(coarsest), network.matrices(is_bias)):
        if len(matrix):
            own[...], marks[:, -1] = scheme.coarsest(matrix[:, :-1]), True
    return coarsest, is_bias


def _rounded(network: Network, scheme: Scheme) -> Network:
    coarsest, is_bias = _grid(network, scheme)
    return network.with_weights(np.where(is_bias, network.weights, scheme.nearest(network.weights, coarsest)))


def rounded(head: Head, scheme: Scheme) -> Head:
    """The head with each weight rounded by itself."""
    return replace(head, stacks=tuple(replace(s, network=_rounded(s.network, scheme)) for s in head.stacks))


def corrected(head: Head, x: Array, scheme: Scheme) -> Head:
    """The head with rounded weights, chosen to keep its outputs on the physical rows x."""
    with np.errstate(all="ignore"):
        n = head.inputs.forward(x)
    n, stacks = n[np.isfinite(n).all(axis=1)], []
    if not n.size:
        return rounded(head, scheme)
    for stack in head.stacks:
        before = Stack.measured(stack.network, n).peaks
        after = Stack.measured(_corrected(stack.network, n, scheme, WORK / len(head.stacks)), n)
        # The build may have seen rows further out than x. Leave as much room for them as they took then.
        beyond = np.divide(stack.peaks, before, out=np.ones_like(before), where=before > 0)
        stacks.append(replace(after, peaks=after.peaks * np.maximum(beyond, 1)))
    return replace(head, stacks=tuple(stacks))


def _corrected(network: Network, n: Array, scheme: Scheme, work: float) -> Network:
    best, links = _rounded(network, scheme), network.n_links
    if not network.weights[~_grid(network, scheme)[1]].any():
        return best
    n = _resampled(n, int(np.clip(ROWS_PER_WEIGHT * links / network.outputs, ROWS, 5 * ROWS)))
    samples = Samples(n, network(n))

    @cache
    def loss(candidate: Network) -> float:
        """In integers, since large weights also magnify the rounding of the activations."""
        return float(np.sum((emulate(Stack.measured(candidate, n), n, scheme) - samples.y) ** 2))

    matrices = int(work / (samples.y.size * float(network.weights.size) ** 2))  # that the work pays for
    stages = min(STAGES, matrices // (STEPS_PER_STAGE + 1))
    latest = _in_stages(network, samples, scheme, stages) if stages >= 4 else _by_layer(network, n, scheme)
    for _ in range(min(SHRINKS, matrices // (STEPS_PER_SHRINK + STAGES * (STEPS_PER_STAGE + 1)) - 1)):
        best = min(best, latest, key=loss)
        # If the loss from rounding goes with the squared weights, this is what they cost at the margin.
        added = max(loss(latest) - float(np.sum((network(n) - samples.y) ** 2)), loss(latest) / 10)
        trainer = LevenbergMarquardt(STEPS_PER_SHRINK, added / float(network.weights @ network.weights))
        *_, shrunk = trainer.resume(Progress(network, 0, damping=1e-3), samples)
        network = shrunk.network
        latest = _in_stages(network, samples, scheme, STAGES)
    return min(best, latest, key=loss)


def _resampled(n: Array, count: int) -> Array:
    """`count` of the rows. If they are too few to pin the weights down, add rows between and around them."""
    rng = np.random.default_rng(0)
    n = n[rng.permutation(len(n))[:count]]
    start, end = n[rng.integers(len(n), size=(2, count - len(n)))]
    added = start + rng.uniform(-0.2, 0.4, start.shape) * (end - start)
    return np.vstack([n, added.clip(n.min(axis=0), n.max(axis=0))])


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


def _in_stages(network: Network, samples: Samples, scheme: Scheme, stages: int) -> Network:
    coarsest, is_bias = (part[network.mask] for part in _grid(network, scheme))
    room = np.where(is_bias, np.inf, np.ldexp(float(largest(scheme.bits)), -coarsest))
    here, w, free = Linearization(network, samples), network.weights[network.mask], np.ones(len(room), dtype=bool)
    damping = 1e-6
    for count in filter(None, map(len, np.array_split(np.flatnonzero(~is_bias), stages))):
        here.move(w)
        matrix, step = here.curvature().matrix, np.ldexp(1.0, -scheme.fractions(w, coarsest))
        step[is_bias] = np.median(step[~is_bias])
        harm = np.where(is_bias, -1.0, step**2 * matrix.diagonal())
        order = np.flatnonzero(free)[np.argsort(harm[free], kind="stable")]
        cost, trials = Curvature(matrix[np.ix_(order, order)]), []
        for restraint in RESTRAINTS:
            factor = cost.factor(restraint * harm[order[-count:]].mean() / step[order] ** 2 + 1e-12)
            trials.append(w.copy())
            trials[-1][order] = _in_turn(w[order], coarsest[order], count, factor.inverse_factor(), scheme)
        w, free[order[-count:]] = min((trial.clip(-room, room) for trial in trials), key=here.move), False
        for _ in range(STEPS_PER_STAGE):
            w, damping = _descend(here, w, free, room, damping)
    here.move(w)
    return network.with_weights(here.weights)


def _descend(here: Linearization, w: Array, free: Array, room: Array, damping: float) -> tuple[Array, float]:
    """One Levenberg-Marquardt step of the free weights, which stay within the room that their formats give them."""
    loss, slope = here.move(w), here.gradient()
    moving = free & ~((np.abs(w) >= room) & (slope * w < 0))
    if moving.any():
        curvature = Curvature(here.curvature().matrix[np.ix_(moving, moving)])
        for tried in damping * 5.0 ** np.arange(12):
            trial = w.copy()
            trial[moving] -= curvature.factor(tried).solve(slope[moving])
            if here.move(trial := trial.clip(-room, room)) < loss:
                return trial, tried / 5
    return w, damping


def _by_layer(network: Network, n: Array, scheme: Scheme) -> Network:
    """For a large network: keep each layer's sums close. Its units share one small matrix, that of its inputs."""
    result, tape = _rounded(network, scheme), Tape(network.layers)
    for i, (layer, exact, mask) in enumerate(zip(network.layers, network.matrices(), network.matrices(network.mask))):
        if isinstance(layer, Dense) and layer.inputs <= WIDEST_LAYER:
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
