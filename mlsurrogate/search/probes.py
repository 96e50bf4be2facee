"""The opening stages: linear fits, then short trainings that choose the maps and the kind of network."""

import numpy as np

from ..core.arrays import Array
from ..core.maps import Asinh
from ..training.ridge import Ridge, linear_network, screen
from .fitting import Fit
from .state import Search, Stage
from .surgery import CLIFF, activations, width_for

LINEAR_ROWS = 5000
PROBE_ROWS = 600
PROBE_STEPS = 36
SHAPE_ROWS = 1500
MANY_INPUTS = 12
BOLD_HANDICAP = 1.6  # by which the log of a shifted input must win, since it magnifies one end
SCREENED = 24  # inputs that a small network reads when there are too many
SOFT, TANH, SINE = "squareplus", "tanh", "sin"
# Each hidden layer's activation, and which of the best sets of maps, most promising first.
SHAPES = [
    ((SOFT, SOFT, SOFT), 0),
    ((SOFT, SINE, SOFT), 0),
    ((SOFT, SOFT, SOFT, SOFT, SOFT), 0),
    ((TANH, TANH, TANH), 0),
    ((SINE, SOFT, SOFT), 0),
    ((SOFT, SOFT, SOFT, TANH), 1),
]


def screened(search: Search, features: Array, count: int, fold: int = 0, greedy: bool = True) -> Array:
    """The `count` most telling of these features, judged without the rows of this fold."""
    job = search.job
    rows = np.flatnonzero(~job.split.folds[fold] & ~job.split.audit & (job.weight > 0))[:LINEAR_ROWS]
    samples = job.samples(features, 0, rows)
    return features[screen(samples.x, samples.y, count, greedy)]


def linear_fits(search: Search) -> Stage[list[Fit]]:
    """Fit a plane under each choice of maps. Whatever the cap on links, this gives the search a model."""
    job, outputs = search.job, search.job.y.shape[1]
    subsets = list(job.features.subsets)
    if (len(subsets[0]) + 1) * outputs > search.cap:
        subsets.append(screened(search, subsets[0], int(search.cap // outputs) - 1))
    starts = [
        search.start(linear_network(len(subset), outputs), subset, target, Ridge())
        for subset in subsets
        for target in range(len(job.targets))
    ]
    fits = yield from search.train(starts, 0, LINEAR_ROWS)
    return fits[: len(job.features.subsets) * len(job.targets)]


def choose_maps(search: Search, linear: list[Fit]) -> Stage[list[Fit]]:
    """Train one small network under each choice of maps that the budget affords. Return them, best first."""
    job = search.job

    def handicapped(fit: Fit) -> float:
        return search.merit(fit) * (BOLD_HANDICAP if job.features.bold[fit.features].any() else 1)

    starts = []
    for fit in sorted(linear, key=handicapped):
        features = (
            fit.features if not job.wide or len(fit.features) <= SCREENED else screened(search, fit.features, SCREENED)
        )
        width = int(np.clip(width_for(len(features), search.outputs, 2, search.weights_supported), 2, 7))
        starts.append(search.fresh(features, fit.target, [width] * 2, [SOFT] * 2))
    rows = max(PROBE_ROWS, 4 * starts[0].network.n_links)
    work = 0.015 * search.usual
    if search.settings.trainer is None:
        steps = PROBE_STEPS * (2.5 if search.job.split.unaudited else 1)  # few rows have a long warm-up
        work = min(steps * search.step_cost(starts[0], rows), 0.1 * search.usual)
    probes = yield from search.train(starts[: max(1, int(0.17 * search.usual / work))], work, rows)
    probes.sort(key=handicapped)
    close = [fit for fit in probes[:4] if fit.score < 3 * probes[0].score]
    if len(close) > 1 and work < 0.015 * search.usual * (3 if job.split.unaudited else 1) and not search.meets_goal():
        probes[: len(close)] = yield from search.train(close, 2 * work, 2 * rows)
    return sorted(probes, key=handicapped)


def choose_shape(search: Search, probes: list[Fit]) -> Stage[list[Fit]]:
    """Race networks of several depths and activations. Return the contenders, best first."""
    job, starts = search.job, {}
    links = min(search.weights_supported, 280 * (1 if search.job.split.leave_one_out else 1.5))
    links = min(links, 100 + 200 * search.usual)
    for names, rank in SHAPES:
        probe, depth = probes[min(rank, len(probes) - 1)], len(names)
        inputs = len(probe.features)
        size = max(links, min(8 * (inputs + job.y.shape[1]), search.weights_supported))
        while depth > 1 and width_for(inputs, job.y.shape[1], depth, size) < 4:
            depth -= 1
        widths = [max(width_for(inputs, job.y.shape[1], depth, size), 2)] * depth
        probe = probe if probe.score < 2 * probes[0].score else probes[0]
        fit = search.fresh(probe.features, probe.target, widths, names[:depth])
        starts[tuple(activations(fit.network)), id(probe)] = fit
    fits = list(starts.values())
    if (inputs := len(probes[0].features)) >= MANY_INPUTS:  # each direction in which they act needs a unit of its own
        width = width_for(inputs, search.outputs, 1, min(2 * links, search.weights_supported))
        fits[2:3] = [search.fresh(probes[0].features, probes[0].target, [width], [SOFT])]
    signed = [probe for probe in probes if isinstance(job.targets[probe.target].maps[0], Asinh)]
    if search.outputs == 1 and search.settings.activation is None and search.settings.trainer is None:
        for probe in [probe for probe in signed if probe.score < 3 * signed[0].score][:2] * 2:
            widths = [max(width_for(len(probe.features), 2, 2, 0.6 * links), 2)] * 2
            fits.insert(1, search.fresh(probe.features, probe.target, [*widths, *CLIFF.values()], [SOFT, SOFT, *CLIFF]))
    work = min(max(0.035 * search.usual, 30 * search.step_cost(fits[0], SHAPE_ROWS)), 0.15 * search.usual)
    fits = yield from search.train(fits[: max(2, int(0.22 * search.usual / work))], work, SHAPE_ROWS)
    return sorted([*fits, probes[0]], key=lambda fit: fit.score)
