"""The whole search for one head, stage by stage."""

from dataclasses import replace

import numpy as np

from ..training import LevenbergMarquardt
from ..training.first_order import FirstOrder
from ..training.ridge import Ridge
from .backstop import train_backstop
from .blends import Blend
from .committee import convene
from .designed import train_design
from .fitting import Fit, Task
from .growth import MOST_LINKS, Growth
from .kriging import Kriging
from .outliers import reinstate, set_aside
from .plan import Part
from .probes import choose_maps, choose_shape, linear_fits
from .pruning import shrink
from .state import ALL_ROWS, ROUGH, Search, Stage
from .surgery import activations, with_inputs

FINAL = 0.1  # of the budget, for the final learning
COMMITTEE = 1.2  # of the budget, on top of what growth has left
PRUNING = 0.35  # of the budget, under a tight cap on links
FINAL_ROWS = 20_000
JOINT_OUTPUTS = 30  # beyond which one head's outputs are too many for Levenberg-Marquardt


def search_head(search: Search, part: Part, frozen: bool = False) -> Stage[None]:
    """Find the head's model, leave it in `search.best`, and name in `search.reason` why the search ended."""
    design = part.design
    if search.origin and (frozen or search.target is None):
        search.offer(_stored(search))
        yield []
    if frozen:
        search.reason = "frozen_structure"
    elif part.backstop:
        yield from train_backstop(search)
    elif design is not None:
        search.averages = False
        yield from train_design(search, design)
    else:
        weight = search.job.weight
        yield from _automatic(search)
        reinstate(search, weight)
    if search.meets_goal() and (search.target or (design is None and not frozen)):
        search.reason = "target_error" if search.target else "precise_enough"
    if search.settings.final_learning:
        yield from final_learning(search, design is not None and design.trainer is not None, frozen)


def _automatic(search: Search) -> Stage[None]:
    job, champion, search.reason = search.job, None, "no_further_gain"
    allowance, linear = search.budget, (yield from linear_fits(search))
    if search.meets_goal() or not len(job.features.subsets[0]):
        if search.target and not job.wide:
            yield from shrink(search, search.result.fits[0])
        return
    must_be_small = search.cap < 20_000 or search.target is not None
    suits_growth = (job.regression and search.outputs <= JOINT_OUTPUTS) or search.settings.trainer is not None
    if (must_be_small and search.settings.disconnect_inputs_if_possible) if job.wide else must_be_small or suits_growth:
        contenders, rivals = yield from _contenders(search, linear)
        champion = yield from Growth(search, FINAL + PRUNING * (search.cap < 1000), rivals).run(contenders)
        if champion.network.n_links > search.cap or (search.target and search.meets_goal(search.alone(champion))):
            yield from shrink(search, champion)
            return
    rough = search.result.score * search.job.split.flattery > ROUGH
    if not search.meets_goal() and (champion is None or job.wide or (rough and not search.minor)):
        budget = max(search.left, 0) + COMMITTEE * allowance
        search.budget = search.spent + budget / (1 - FINAL)
        yield from convene(search, champion, budget)


def _contenders(search: Search, linear: list[Fit]) -> Stage[tuple[list[Fit], list[Fit]]]:
    for fit in search.origin[:1]:
        network, first = fit.network, activations(fit.network)[0]
        fits_in = network.weights.size <= MOST_LINKS and network.n_links <= 3 * search.cap
        trained = len(fit.plain.layers) > 1 and not isinstance(fit.trainer, Ridge)
        if trained and fits_in and first == search.activation(first) and not search.job.wide:
            return [_reconnected(search, fit)], []
    probes, weight = (yield from choose_maps(search, linear)), search.job.weight
    if not search.minor and (yield from set_aside(search, probes[0])):
        _forget_scores(search)
        probes = yield from choose_maps(search, (yield from linear_fits(search)))
    if search.meets_goal(search.alone(probes[0])):
        return probes, []
    contenders = yield from choose_shape(search, probes)
    if reinstate(search, weight, probes[0]):
        _forget_scores(search)
    chance = 10 if search.job.split.unaudited else 1.35  # by which a probe may lose and yet have the better maps
    return contenders, [fit for fit in probes if fit.score < chance * probes[0].score]


def _forget_scores(search: Search) -> None:
    """They counted other rows than count now."""
    search.plane = None
    search.start_over(replace(search.result, score=np.inf))


def _reconnected(search: Search, fit: Fit) -> Fit:
    """A stored fit, free to use the inputs that it had left out, since new data may need them."""
    features = search.job.features.subsets[0]
    network = with_inputs(fit.network, fit.features, features)
    plain = network.unwarped()[0]
    plain.matrices(plain.mask)[0][:, len(fit.features) : -1] = True
    return replace(fit, features=features, progress=replace(fit.progress, network=network), score=np.inf)


def _stored(search: Search) -> Blend:
    """The stored stacks, scored on the new data. They may have trained on its rows, so their old error is a floor."""
    job, floor = search.job, search.origin[0].score
    tasks = [Task(job, replace(fit, fold=0), fit.trainer, ALL_ROWS, 0) for fit in search.origin]
    blend = Blend.of_folds(job, [task.assess(task.fit.progress, np) for task in tasks])
    if not job.regression:
        return replace(blend, floor=floor, score=max(blend.score, np.sqrt(1.5 * floor / search.outputs)))
    flattery = max(floor / (blend.error(job) + 1e-300), 1.0)
    return replace(blend, correction=flattery, score=blend.score * flattery)


def final_learning(search: Search, as_told: bool = False, frozen: bool = False, brief: bool = False) -> Stage[None]:
    """Train each member a little more, on every row."""
    blend, tasks = search.result, []
    # On all rows the folds' Gaussian processes would be one and the same, and their mean has seen every row already.
    one_fold = len({fit.fold for fit in blend.fits}) == 1
    pupils = [fit for fit in blend.fits if one_fold or not isinstance(fit.trainer, Kriging)]
    for fit in pupils:
        trainer, done = fit.trainer, fit.progress.steps
        work, rows, steps = np.inf, ALL_ROWS, max(done // 10, 10)
        if isinstance(trainer, FirstOrder):
            steps = steps if as_told else done // 4 or 500
            fit = replace(fit, trainer=replace(trainer, step_size=trainer.step_size * (0.3 if trainer.anneals else 1)))
        elif isinstance(trainer, LevenbergMarquardt) and not as_told:
            work, rows = max((0.5 if frozen else FINAL) * search.budget, search.left) / len(blend.fits), FINAL_ROWS
            steps = 15 if brief or search.meets_goal() else 100 if fit.fold is not None else 300
        tasks.append(search.task(fit, work, rows, steps, final=True))
    taught = dict(zip(pupils, (yield from search.run(tasks))))
    fits = [taught.get(fit, fit) for fit in blend.fits]
    # Where leave-one-out can still judge the result, it catches a network that has gone astray.
    kept = [old if old.fold is None and not new.score < 3 * old.score else new for old, new in zip(blend.fits, fits)]
    final, search.learned = blend.retrained(search.job, kept), True
    misses_target = search.target is not None and search.meets_goal() and not search.meets_goal(final)
    if not misses_target and final.links <= max(search.cap, blend.links):
        search.best = final
