"""What is tried, most promising first. A row of a table is a name, what to make, and when it is worth making."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import Array
from ..core.maps import Asinh
from ..model import Polynomial
from .fitting import Candidate, Fit
from .race import Entry
from .recipes import Expansion, Kriging, Linear, Recipe
from .state import Search

Maps = tuple[Array, int]  # features and target

SOFT, TANH, SINE = "squareplus", "tanh", "sin"
SCREENED = 24  # inputs that a small stack reads when there are too many
MANY_INPUTS = 12
FEW_INPUTS = 8
TREND_DEGREE = 8
LITTLE_WORK = 1.5
SMALL_CAP = 20_000  # links, below which a model is meant for a small device

# Recipes that are solved outright, and the most inputs for which each is tried.
SOLVED: dict[str, tuple[Recipe, int]] = {
    "linear": (Linear(), 10**9),
    "sparse": (Expansion(), 40),
    "decaying": (Expansion(decaying=True), FEW_INPUTS),
    "gaussian": (Kriging("gaussian"), 120),
    "matern52": (Kriging("matern52"), 120),
    "gaussian product": (Kriging("gaussian", product=True), 24),
    "matern52 product": (Kriging("matern52", product=True), 24),
    "matern32": (Kriging("matern32"), 120),
    "matern32 product": (Kriging("matern32", product=True), 24),
}
OTHER_KERNELS = ("matern52", "gaussian product", "matern52 product", "matern32", "matern32 product")

# The activations of the hidden layers.
SHAPES = {
    "soft": (SOFT,) * 4,
    "deep": (SOFT,) * 7,
    "sine inside": (SOFT, SINE, SOFT, SOFT),
    "sine first": (SINE, SOFT, SOFT),
    "tanh": (TANH, TANH, TANH),
}

# Wide stacks for rough data: the arguments of `Starts.wide`.
WIDE: dict[str, dict] = {
    "wide": {"activation": "silu", "decay": 0.05},
    "wide waves relu": {"activation": "relu", "decay": 0.2, "waves": 2.5},
    "wide adam": {"activation": "silu", "decay": 0.1, "adam": True},
    "wide waves": {"activation": "silu", "decay": 0.1, "waves": 2.5},
    "wide relu": {"activation": "relu", "decay": 0.15},
    "wide decayed": {"activation": "silu", "decay": 0.3},
}


def best_maps(fits: Sequence[Fit]) -> list[Maps]:
    """The maps of these fits in their order, each once."""
    candidates = {(fit.candidate.features.tobytes(), fit.candidate.target): fit.candidate for fit in reversed(fits)}
    order = dict.fromkeys((fit.candidate.features.tobytes(), fit.candidate.target) for fit in fits)
    return [(candidates[key].features, candidates[key].target) for key in order]


def solved(search: Search, names: Sequence[str], maps: Sequence[Maps]) -> list[Candidate]:
    """These recipes under each of these maps, where they suit."""
    found = []
    for features, target in maps:
        for name in names:
            recipe, most_inputs = SOLVED[name]
            needless = isinstance(recipe, Kriging) and recipe.product and len(features) < 2
            if len(features) <= most_inputs and not needless:
                found.append(search.candidate(name, recipe, features, target))
    return found


def linear(search: Search) -> list[Candidate]:
    """A linear model under each choice of maps. Whatever the cap on links, one of them is within it."""
    found = solved(search, ["linear"], search.problem.maps)
    most = int(min(search.cap / search.problem.outputs - 1, len(found[0].features)))
    return [replace(found[0], screen=most), *found] if most < len(found[0].features) else found


def other_kernels(search: Search, maps: Sequence[Maps]) -> list[Candidate]:
    """Each kernel under the best maps, and a product under each other target: a log turns a product into a sum."""
    targets = {target: (features, target) for features, target in reversed(maps)}
    others = [each for each in maps if each is not maps[0] and targets[each[1]][0] is each[0] and each[1] != maps[0][1]]
    first = solved(search, OTHER_KERNELS, maps[:1])
    return [
        *first[:3],
        *solved(search, ["matern52 product"], others[:2]),
        *first[3:],
        *solved(search, OTHER_KERNELS[:2], maps[1:2]),
    ]


def refined_processes(search: Search, fit: Fit) -> list[Candidate]:
    """A tuned process with an input warp, with a linear trend, and on the residual of a sparse polynomial."""
    start, recipe = fit.candidate, fit.candidate.recipe
    if not isinstance(recipe, Kriging):
        return []
    changes = {"warp": replace(recipe, warp=True)}
    if search.validator.groups >= 3 * (len(start.features) + 1):  # a trend must leave rows to check it
        changes["trend"] = replace(recipe, trend=True)
    for polynomial in search.pool:
        own, (member, *_) = polynomial.candidate, polynomial.members
        alike = own.name == "sparse" and own.target == start.target and np.array_equal(own.features, start.features)
        if alike and isinstance(member, Polynomial) and _is_a_trend(search, member, polynomial.estimate.at_rows):
            changes["residual"] = replace(recipe, base=member, choices=polynomial.choices)
    return [replace(start, name=name, recipe=changed) for name, changed in changes.items()]


def _is_a_trend(search: Search, member: Polynomial, error: float) -> bool:
    """A polynomial that all but interpolates leaves a process no residual from which to learn how unsure to be."""
    simple = 1 < len(member.terms) < search.validator.groups / 5 and member.terms.max() <= TREND_DEGREE
    return simple and error > 1e-4 and not search.validator.layout.axes


def stack(
    search: Search, name: str, hidden: tuple[str, ...], links: float, maps: Maps, cliff: bool = False
) -> Candidate:
    features, target = maps
    problem = search.problem
    screen = SCREENED if problem.features.wide else 0
    warps = problem.features.warps[features][: screen or None]
    ending = problem.targets[target].normalizer if cliff else None
    recipe = search.starts.small(warps, hidden, links, ending, _skips(search))
    return replace(search.candidate(name, recipe, features, target), screen=screen)


def map_probes(search: Search, maps: Sequence[Maps]) -> list[Candidate]:
    """A tiny stack under each choice of maps."""
    inputs = min(len(maps[0][0]), SCREENED if search.problem.features.wide else 10**9)
    links = min(search.links_supported, 7 * (inputs + 9 + search.problem.outputs))
    return [stack(search, "probe", (SOFT, SOFT, SOFT), links, each) for each in maps]


def shapes(search: Search, maps: Sequence[Maps]) -> list[Candidate]:
    """Stacks of each shape under the first of these maps, and one under others."""
    problem, (features, _) = search.problem, maps[0]
    inputs = SCREENED if problem.features.wide else len(features)
    links = min(search.tuning.first_links, 100 + 200 * search.usual)
    links = min(max(links, 8 * (inputs + problem.outputs)), search.links_supported)
    found = [stack(search, name, hidden, links, maps[0]) for name, hidden in SHAPES.items()]
    found.insert(2, stack(search, "other maps", SHAPES["soft"], links, _other_maps(search, maps)))
    if inputs >= MANY_INPUTS:  # each direction in which they act needs a unit of its own
        found.insert(2, stack(search, "shallow", (SOFT,), min(2 * links, search.links_supported), maps[0]))
    signed = [each for each in maps[:3] if isinstance(problem.targets[each[1]].maps[0], Asinh)]
    if signed and problem.outputs == 1 and free(search):
        # No other candidate can follow a cliff, so what they say of the inputs' maps is half luck.
        for each in [signed[0], (problem.features.subsets[0], signed[0][1])] * 2:
            found.insert(1, stack(search, "cliff", (SOFT, SOFT), 0.6 * links, each, cliff=True))
    return found


def _other_maps(search: Search, maps: Sequence[Maps]) -> Maps:
    """Every input both with and without a log, which only a larger stack can make use of; or else the second best."""
    (features, target), offered = maps[0], search.problem.features
    most = offered.on_columns_of(max(offered.subsets, key=len), features)
    return (most, target) if len(most) > len(features) else maps[min(1, len(maps) - 1)]


def crossed(search: Search, maps: Maps, work: float) -> list[Entry]:
    """For rough or wide data and for classes, with about this much work a fold."""
    problem, (features, target) = search.problem, maps

    def wide(name: str, screen: int = 0) -> Candidate:
        recipe = search.starts.wide(screen or len(features), search.cap, **WIDE[name])
        return Candidate(name, recipe, features, target, screen=screen, greedy=False)

    def small(name: str, hidden: tuple[str, ...], links: float, screen: int = 0) -> Candidate:
        straight = 0 * problem.features.warps[features][: screen or None] > 0  # a warp would magnify a far-out row
        start = search.starts.small(straight, hidden, links, skips=_skips(search) and len(hidden) > 2)
        recipe = replace(start, rows=12_000)
        return Candidate(
            name,
            replace(recipe, most_steps=80) if search.settings.trainer is None else recipe,
            features,
            target,
            screen=screen,
        )

    def linear_model(screen: int, greedy: bool = True) -> Candidate:
        return Candidate("linear", Linear(), features, target, screen=screen, greedy=greedy)

    def size(width: int, depth: int, inputs: int, share: float) -> float:
        return min(
            share * search.links_supported,
            search.cap,
            width * (inputs + (depth - 1) * width + depth + problem.outputs) + problem.outputs,
        )

    ours = search.settings.trainer is None
    found: list[Callable[[], Candidate]]
    if problem.features.wide:
        found = [partial(linear_model, 0)]
        if search.settings.disconnect_inputs_if_possible:
            found += [partial(linear_model, SCREENED), partial(linear_model, 6)]
            found += [partial(small, "small", (TANH, TANH), size(14, 2, count, 0.5), count) for count in (SCREENED, 8)]
            found += [partial(linear_model, count, False) for count in (40, 160, 640) if 2 * count < len(features)]
            found += [partial(wide, "wide decayed", 40)] if ours else []
        return found + ([partial(wide, "wide decayed")] if ours and len(features) < len(problem) else [])
    two = partial(small, "small", (TANH, TANH), min(size(14, 2, len(features), 0.5), 400))
    one = partial(small, "shallow", (SOFT,), size(10, 1, len(features), 0.33))
    deep = partial(small, "deep", SHAPES["soft"], min(0.5 * search.links_supported, 300))
    if not ours or len(problem) < 40:
        return [one, two]
    found = [partial(wide, name) for name in WIDE]
    if 0.7 * search.cost(two()) < work:
        found[1:1] = [one, two]
    # Little work admits just the first two, and on noisy values a shallow stack is the safer.
    found.insert(2 if problem.regression and search.usual < LITTLE_WORK else 1, deep)
    return found


def free(search: Search) -> bool:
    """Whether the user has left the kind of member to the search."""
    return search.settings.activation is None and search.settings.trainer is None


def _skips(search: Search) -> bool:
    """A small device is likely to run the model in integers, which needs a plain stack."""
    return free(search) and search.cap >= SMALL_CAP
