"""Levels of fidelity, built from the coarsest up. Each level's heads may read the model of the level below.

That model is one more feature, and a process also takes it as a trend (Kennedy and O'Hagan, 2000; Perdikaris and
others, 2017). Fits with and without the feature race each other, so a level that does not help goes unused.
"""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..core import Ranges
from ..core.arrays import Array, rms
from ..core.text import listing
from ..data.curves import Curves
from ..data.dataset import Dataset
from ..data.settings import RunOptions, Settings
from ..model import Chain, Head, Model
from .assembly import head_of
from .build import Build, Round
from .coarse import Coarse, Source
from .curves import FieldBuild
from .state import Search

USELESS = 0.8  # the error from which a coarse head tells nothing


class LevelBuild:
    """Like `Build`. Its rounds and models are those of the finest level."""

    def __init__(
        self, levels: dict[float, Dataset], curves: Curves | None, settings: Settings, options: RunOptions
    ) -> None:
        self.started = time.monotonic()
        self.levels = levels
        self.curves = curves
        self.settings = settings
        self.options = options
        self.coarser = list[Dataset]()  # without their failed runs
        self.finest: FieldBuild | None = None

    @property
    def ready(self) -> bool:
        return self.finest is not None and self.finest.ready

    def share_done(self) -> float:
        return (len(self.coarser) + (self.finest.share_done() if self.finest else 0.0)) / len(self.levels)

    def rounds(self) -> Generator[Round, None, None]:
        *coarser, finest = self.levels.values()
        coarse = None
        for data in coarser:
            settings = replace(self._settings(coarse), target_error=None, valid_percentage=None)
            build = Build(self._on(data, coarse), settings, self.options)
            with closing(build.rounds()) as rounds:
                for _ in rounds:
                    pass
            coarse = _sources(build)
            self.coarser.append(build.plan.data)
        self.finest = FieldBuild(self._on(finest, coarse), self.curves, self._settings(coarse), self.options)
        yield from self.finest.rounds()

    def _settings(self, coarse: Coarse | None) -> Settings:
        """For the next level, with an even share of the time and the links that are left."""
        settings, waiting = self.settings, len(self.levels) - len(self.coarser)
        if settings.time_limit:
            left = settings.time_limit - (time.monotonic() - self.started)
            settings = replace(settings, time_limit=max(left / waiting, 1e-3))
        if settings.links_maximum_number:
            used = sum(source.head.n_links for source in coarse.sources.values()) if coarse else 0
            settings = replace(settings, links_maximum_number=max((settings.links_maximum_number - used) // waiting, 1))
        return settings

    def _on(self, data: Dataset, coarse: Coarse | None) -> Dataset:
        if coarse is None:
            return data
        return replace(data, coarse=coarse, inputs=_extended(data.inputs, self.coarser[-1].inputs))

    def checkpoint(self) -> Model | None:
        model = self.finest.checkpoint() if self.finest else None
        return None if model is None else self._told(model)

    def model(self) -> Model:
        assert self.finest is not None
        return self._told(self.finest.model())

    def _told(self, model: Model) -> Model:
        report, (*_, (level, finest)) = model.report, self.levels.items()
        helped = [told.serves for told, head in zip(report.heads, model.heads) if isinstance(head.members[0], Chain)]
        runs = sum(len(data.x) for data in self.coarser)
        note = f"The errors are those at fidelity {level:g}, which has {len(finest.x)} runs. The {runs} coarser runs "
        note += f"helped {listing(helped)}." if helped else "did not help."
        report = replace(
            report,
            seconds=time.monotonic() - self.started,
            suspect_rows=tuple(sorted(sum((data.suspects for data in self.coarser), report.suspect_rows))),
            derivatives=report.derivatives + sum(data.derivatives for data in self.coarser),
            notes=(
                *(f"At a coarser level: {note}" for data in self.coarser for note in data.notes),
                *report.notes,
                note,
            ),
        )
        return replace(model, report=report)


def _extended(fine: Ranges, coarse: Ranges) -> Ranges:
    """A few fine runs fall short of the ends by chance. So far, and no further, the coarse ones extend the ranges."""
    plain = np.array([j not in fine.kinds for j in range(len(fine))])
    low = np.where(plain, coarse.low.clip(fine.quiet_low, fine.low), fine.low)
    high = np.where(plain, coarse.high.clip(fine.high, fine.quiet_high), fine.high)
    return replace(fine, low=low, high=high)


def _sources(build: Build) -> Coarse | None:
    """The heads of a finished build that tell something. For the other slots, those of the level below stay."""
    plan = build.plan
    sources = dict(plan.coarse.sources) if plan.coarse else {}
    for part, search in zip(plan.parts, build.searches):
        estimate = search.result.estimate
        if search.problem.regression and len(part.slots) == 1 and max(estimate.at_rows, estimate.error) < USELESS:
            head = head_of(plan, part, search)
            if len(head.inputs):
                sources[int(part.slots[0])] = _source(search, head, plan.data.x[part.rows])
    if not sources:
        return None
    return Coarse(sources, plan.basis, plan.region.boundaries)


def _source(search: Search, head: Head, x: Array) -> Source:
    validator, problem, evidence = search.validator, search.problem, search.result.estimate.evidence
    known, rows = validator.known(evidence)
    gain = (rms(validator.standardized(evidence)[known]) * evidence.optimism) ** 2
    misses, variances = np.full((2, len(problem)), np.nan)
    fitted = head.mixture(head.inputs.forward(x[rows]))
    misses[rows] = (evidence.predictions[0, known] - fitted)[:, 0] * evidence.optimism
    variances[rows] = evidence.variances[0, known, 0]
    return Source(head, x, problem.y[:, 0], float(gain), validator.layout, misses, variances)
