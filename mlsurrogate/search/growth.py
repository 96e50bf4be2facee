"""The long stage for smooth data: follow one network while it gains, grow it, then try others and average."""

from dataclasses import replace

import numpy as np

from .blends import consensus
from .fitting import Fit
from .inputs import disconnect
from .probes import SHAPE_ROWS
from .recipes import Small
from .state import MOST_MEMBERS, ROUGH, Search, Stage
from .surgery import CLIFF, activations, ends_in_cliff, hidden_widths, widened

ROUND = 0.06  # of the budget
MOST_LINKS = 2500
MOST_ROWS = 30_000
OVERTIME = 1.7
HARD = 0.1  # a score above this after the first rounds
START_STEPS = 110
STARVED = 6  # a fit this many times better on its own rows than on others lacks rows, not units or training


class Growth:
    """Spends the search's budget, all but `reserve` of it, on fits that it trains one after another."""

    def __init__(self, search: Search, reserve: float, rivals: list[Fit]) -> None:
        self.search, self.reserve, self.rivals = search, reserve, rivals
        self.round = ROUND * search.usual
        # Long data, or a small budget, gives more rows only once a fit shows that it needs them.
        self.rows = 4 * SHAPE_ROWS if search.training_rows <= 4 * SHAPE_ROWS else 2 * SHAPE_ROWS
        self.finished: list[Fit] = []
        self.may_extend = search.cap == np.inf and not search.minor

    @property
    def left(self) -> float:
        return self.search.left - self.reserve * self.search.budget

    @property
    def champion(self) -> Fit:
        return min(self.finished, key=lambda fit: fit.score)

    def done(self, fit: Fit) -> bool:
        return self.left < self.round / 2 or self.search.meets_goal() or self.search.meets_goal(self.search.alone(fit))

    def run(self, contenders: list[Fit]) -> Stage[Fit]:
        """Return the best single fit. The search's best may be a mean of several."""
        search = self.search
        if 100 * search.step_cost(contenders[0], self.rows) > self.left:
            self.rows = SHAPE_ROWS
        contenders = yield from self._race(contenders)
        first = yield from self._follow(contenders.pop(0))
        self.finished = [(yield from disconnect(search, first, self.round / 2, self.rows))]
        if search.job.split.unaudited and first.score < ROUGH:
            yield from self._audit()
        stalled = yield from self._challenge(contenders)
        search.reason = "no_further_gain" if stalled else "work_budget"
        small_enough = [blend for blend in search.pool if blend.links <= search.cap]
        if search.job.split.unaudited and small_enough and not search.result.planes:
            search.best = consensus(search.job, small_enough, MOST_MEMBERS, search.cap)
        return self.champion

    def _race(self, contenders: list[Fit]) -> Stage[list[Fit]]:
        """Give the best of each activation, shallow and deep, another round, since a slow starter may end ahead."""
        contenders = sorted(contenders, key=self._promise)
        leaders = {tuple(activations(fit.network)): fit for fit in reversed(contenders)}
        racing = [fit for fit in contenders if fit in leaders.values() and fit.score < 5 * contenders[0].score][:3]
        affordable = self.left >= 4 * self.round >= 32 * self.search.step_cost(contenders[0], SHAPE_ROWS)
        if len(racing) < 2 or not affordable or self.done(contenders[0]):
            return contenders
        work, rows = (1.2, min(self.rows, 2 * SHAPE_ROWS)) if contenders[0].score > HARD else (0.7, self.rows)
        raced = yield from self.search.train(racing, work * self.round, rows)
        return sorted([*raced, *(fit for fit in contenders if fit not in racing)], key=self._promise)

    def _promise(self, fit: Fit) -> float:
        """The merit, allowing for what is to come: on a hard problem, bounded units start slower and stall later."""
        hard = any(HARD < fit.score < 0.85 * probe.score for probe in self.rivals[:1])  # noise would stop both alike
        return self.search.merit(fit) * (0.7 if hard and "tanh" in activations(fit.network) else 1)

    def _challenge(self, contenders: list[Fit]) -> Stage[bool]:
        """Follow other starts, since each goes astray in other places. Return whether gains ran out before work."""
        search, failures = self.search, 0
        while not self.done(self.champion):
            if (self.champion.score >= ROUGH and not search.minor) or failures >= 4 * search.stretch**0.5:
                return True
            before, challenger = search.result.score, (yield from self._challenger(contenders))
            if challenger is None:
                break
            self.finished.append((yield from self._follow(challenger)))
            failures = 0 if search.result.score < 0.95 * before else failures + 1
        return False

    def _challenger(self, contenders: list[Fit]) -> Stage[Fit | None]:
        """A contender that was close, since it has a head start, or else a new start if it has time to catch up."""
        search, champion = self.search, self.champion
        recipe, work = Small.like(champion, bends=True), START_STEPS * search.step_cost(champion, self.rows)
        if (count := int(min(3 * self.round, self.left) / work)) >= 3:  # starts are cheap, so take the best of several
            offered = search.job.features
            others = [offered.on_columns_of(subset, champion.features) for subset in offered.subsets[:3]]
            maps = [champion.features, champion.features, *others]  # one short probe each was a noisy way to choose
            recipes = [
                replace(recipe, hidden=("squareplus",) * len(recipe.widths)) if k % 3 else recipe
                for k in range(min(count, 6))
            ]
            recipes[1] = replace(recipes[1], target=(champion.target + 1) % len(search.job.targets))
            starts = [recipe.start(search, maps[search.rng.integers(len(maps))])[0] for recipe in recipes]
            return min((yield from search.train(starts, work, self.rows)), key=lambda fit: fit.score)
        for fit in contenders if self.left > 3 * self.round else ():
            close = fit.score < 8 * champion.score and len(fit.plain.layers) > 3
            if close and fit.target == champion.target and len(fit.features) <= len(champion.features):
                contenders.remove(fit)
                return fit
        return recipe.start(search, champion.features)[0] if self.left > 1.5 * work else None

    def _follow(self, fit: Fit) -> Stage[Fit]:
        """Train one network, with more rows or units as it needs them, until it stops gaining."""
        search, best, idle, grew, scores = self.search, fit, 0, False, [fit.score]
        while idle < 2 and not (best.unseen is not None and self.done(best)):
            rough, lacks_rows = fit.score > ROUGH, self.rows < min(search.training_rows, MOST_ROWS)
            overfits = fit.score > (1.4 if rough else 3) * fit.fitted
            if lacks_rows and (overfits or idle) and 50 * search.step_cost(fit, 2 * self.rows) < self.left:
                self.rows *= 2
            grew = fit.unseen is not None and not (overfits or grew)
            start = self._grown(fit) if grew else fit
            work = min(max(self.round, 25 * search.step_cost(start, self.rows)), max(self.left, self.round / 2))
            (fit,) = yield from search.train([start], work, self.rows, most=150)
            if self.rivals and fit.score > 0.75 * best.score and (fit.score > ROUGH or search.job.split.unaudited):
                fit = yield from self._remap(fit, work)
            gained = fit.score < (0.96 if rough else 0.85) * best.score
            hard = ROUGH < fit.score < 0.8 * scores[0]  # and not noisy, since it is still learning
            if hard and self.left < self.round and self.may_extend and not self.finished:
                search.budget, self.may_extend = OVERTIME * search.budget, False
            scores = [*scores[-2:], fit.score]
            starved = fit.score > STARVED * fit.fitted and not lacks_rows
            hopeless = bool(self.finished) and fit.score > 20 * self.champion.score and fit.progress.steps > 100
            idle = 0 if gained else 1 if lacks_rows and not rough else idle + 1 + starved
            best = min(fit, best, key=lambda fit: fit.score)
            if hopeless or (fit.progress.reason in ("exact", "diverged") and not lacks_rows):
                break
        return best

    def _remap(self, fit: Fit, work: float) -> Stage[Fit]:
        """Try the trained network under the maps that the probes were too coarse to tell from its own."""
        offered, rivals, self.rivals = self.search.job.features, self.rivals, []
        subsets = [offered.on_columns_of(rival.features, fit.features) for rival in rivals]
        maps = {(tuple(subset), fit.target) for subset in subsets if len(subset) == len(fit.features)}
        maps |= {(tuple(fit.features), rival.target) for rival in rivals}
        starts = [
            fit.remapped(self.search.job, np.array(a), b) for a, b in sorted(maps - {(tuple(fit.features), fit.target)})
        ]
        if not starts or work * len(starts) > self.left:
            return fit
        return min([fit, *(yield from self.search.train(starts, work, self.rows))], key=self.search.merit)

    def _grown(self, fit: Fit) -> Fit:
        """The fit with about half as many links again, if the rows and the work that is left support them."""
        search, widths = self.search, [max(width + 1, round(1.25 * width)) for width in hidden_widths(fit.network)]
        if ends_in_cliff(fit.network):
            widths[-2:] = CLIFF.values()
        larger = fit.reshaped(widened(fit.plain, widths, search.rng), np.arange(len(fit.features)))
        most = min(search.weights_supported, MOST_LINKS * (1 if search.job.gpu_id is None else 3))
        return (
            larger if larger.network.n_links <= most and 60 * search.step_cost(larger, self.rows) < self.left else fit
        )

    def _audit(self) -> Stage[None]:
        """With too few rows to set any aside, measure by real folds how much leave-one-out flatters."""
        search, job, champion = self.search, self.search.job, self.champion
        recipe, folds = Small.like(champion, START_STEPS, bends=True), job.split.folds
        fits = yield from search.run([recipe.task(search, k, self.round) for k in range(len(folds))])
        # These fits are single starts on fewer rows, so the better ones are the fair match for the champion.
        flattery = 0.7 * float(np.quantile([fit.score for fit in fits], 0.25)) / champion.score
        search.job = replace(job, split=replace(job.split, flattery=max(flattery, 1.0)))
