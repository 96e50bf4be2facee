"""The loop that advances every head's search in rounds, so that there is always a whole model.

A field's components share their work, so they advance together, in one lane. Every other head is a lane of its own.
With workers a lane runs ahead of the others. Round n is still made of each lane's n-th state, so the history and the
checkpoints are those of a serial build.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ..core.devices import device
from ..data.dataset import Dataset
from ..data.settings import RunOptions, Settings
from ..model import Model
from .assembly import assemble
from .budget import Budget
from .failures import failed_runs
from .fitting import Task
from .head import search_head
from .learning import final_learning
from .plan import Plan
from .resuming import add_stored_heads, with_old_skill
from .state import Search, Stage
from .tuning import Tuning
from .workers import Lane, in_turn, running_ahead, workers_for

Round = tuple[int, float]  # links and overall error
Searches = dict[int, Search]  # some heads' searches, as they stood at one moment

WAY_ON = (
    "The best model so far is kept; with a checkpoint_address, go on from it on a new executor with "
    "checkpoint_to_start_build_from"
)


class Build:
    """Iterate over `rounds()` to build. After the first, `model()` gives the best model so far."""

    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        options: RunOptions,
        origin: Model | None = None,
        frozen: bool = False,
        tuning: Tuning | None = None,
    ) -> None:
        self.started = time.monotonic()
        self.options = options
        self.frozen = frozen
        self.finished = False
        self.deadline = self.started + (settings.time_limit or np.inf)
        gpu_id = options.gpu_id if options.use_gpu else None
        with device(gpu_id):  # fails here, and not in the middle, if there is no card
            pass
        if settings.screen_failed_runs and data.classes is None and not (settings.layers and settings.trainer):
            data = data.without(failed_runs(data), settings, None if origin is None else origin.outputs)
        if origin is not None:
            data = with_old_skill(data, origin, np.random.default_rng(settings.seed))
        self.plan = Plan(data, settings, gpu_id)
        self.plan.tuning = tuning or self.plan.tuning
        if origin is None:
            self.plan.add_fresh_heads()
        else:
            add_stored_heads(self.plan, origin, frozen)
        self.budget = Budget(self.plan, self.deadline)
        self.searches, self.history = self.budget.searches, list[Round]()
        self.share = 0.0
        self.last_round = copy(self.budget)  # with the searches as that round left them
        self.last_round.searches = [copy(search) for search in self.searches]

    @property
    def ready(self) -> bool:
        return all(search.best is not None for search in self.searches)

    def model(self) -> Model:
        return assemble(self.plan, self.searches, time.monotonic() - self.started, self.history, self.finished)

    def checkpoint(self) -> Model | None:
        """The model of the last round, unless that was the final learning of the last head."""
        searches = self.last_round.searches
        if len(self.history) > 1 and all(search.learned for search in searches):
            return None
        return self.of_last_round()

    def of_last_round(self) -> Model:
        return assemble(self.plan, self.last_round.searches, time.monotonic() - self.started, self.history, False)

    def share_done(self) -> float:
        shares = [1.0 if s.learned else min(s.spent / s.budget, 0.99) for s in self.searches]
        self.share = max(self.share, float(np.mean(shares or [1.0])))
        return self.share

    def rounds(self) -> Generator[Round, None, None]:
        """Yield the links and the overall error after each round that changed the model."""
        components = self.budget.components
        lanes = [self._lane([i], list) for i in range(len(self.searches)) if i not in components]
        lanes += [self._lane(components, self.budget.deserving)] if components else []
        with ExitStack() as stack:
            if self.options.serial:
                courses = [in_turn(lane, self.deadline) for lane in lanes]
            else:
                validators = [search.validator for search in self.searches]
                workers = stack.enter_context(workers_for(self.options, validators, brief=True, way_on=WAY_ON))
                courses = running_ahead(lanes, workers, self.deadline)
            for states in zip_longest(*courses, fillvalue=Searches()):
                yield from self._record({i: search for state in states for i, search in state.items()})
        self.finished = True

    def _record(self, advanced: Searches) -> Iterator[Round]:
        before = self.last_round.searches
        after = self.last_round.searches = [advanced.get(i, search) for i, search in enumerate(before)]
        if all(new.best is not None for new in after) and any(new.best != old.best for new, old in zip(after, before)):
            self.history.append((sum(search.result.links for search in after), self.last_round.error()))
            yield self.history[-1]

    def _lane(self, heads: list[int], choose: Callable[[list[int]], list[int]]) -> Lane[Searches]:
        """The whole course of these heads. `choose` picks those that take part in a round."""
        searches, parts = self.searches, self.plan.parts
        stages = {i: search_head(searches[i], parts[i], self.frozen) for i in heads}
        left = yield from self._advance(stages, choose)
        late = time.monotonic() > self.deadline
        for i in heads:
            if (i in left and late) or (self.budget.hurry < 1 and searches[i].reason == "work_budget"):
                searches[i].reason = "time_limit"
            elif i in left:
                searches[i].reason = "negligible"
        if left and not late and self.plan.settings.final_learning:
            yield from self._advance({i: final_learning(searches[i], brief=True) for i in left}, list)

    def _advance(
        self, stages: dict[int, Stage[None]], choose: Callable[[list[int]], list[int]]
    ) -> Generator[tuple[Searches, list[Task]], Any, list[int]]:
        """Run the stages until they end, time is up or none is chosen. Return the heads that did not end."""
        waiting: dict[int, list[Task]] = {}
        results: dict[int, Any] = dict.fromkeys(stages)
        while results:
            for i, fits in results.items():
                try:
                    waiting[i] = stages[i].send(fits)
                except StopIteration:
                    waiting.pop(i, None)
            owed = [i for i in waiting if self.searches[i].best is None]  # a first model, however late
            active = owed or choose(list(waiting))
            tasks = [replace(task, owed=bool(owed)) for i in active for task in waiting[i]]
            done = iter((yield {i: copy(self.searches[i]) for i in results}, tasks))
            results = {i: [next(done) for _ in waiting[i]] for i in active}
            if not owed and time.monotonic() > self.deadline:  # keep only what was trained in time
                results = {i: fits for i, fits in results.items() if fits and all(fit is not None for fit in fits)}
        return list(waiting)
