"""The candidate that only a finer level of fidelity has. `training/correction.py` has the method."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..model import Polynomial
from ..training import Samples, correction, polynomial
from ..training.smoother import Smoother
from . import work as costs
from .fitting import Candidate
from .recipes import FIRST_ROWS, Lesson, Outcome, Recipe, solve_balanced
from .state import Search

MOST_TERMS = 200
MOST_INPUTS = 40


def corrections(search: Search) -> list[Candidate]:
    """One under each choice of maps that reads a coarser level."""
    feed = search.problem.feed
    if feed is None:
        return []
    fed = [maps for maps in search.problem.maps if maps[0][-1] >= feed.first and 1 < len(maps[0]) <= MOST_INPUTS + 1]
    return [search.candidate("correction", Correction(), *maps) for maps in fed]


@dataclass(frozen=True, eq=False)
class Correction(Recipe):
    """For inputs of which the last is the coarse level's prediction."""

    has_coarse_prior: ClassVar[bool] = True

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        return costs.operations(100 * MOST_TERMS**3)

    def train(self, lesson: Lesson) -> Outcome:
        samples, runs = lesson.samples.first(FIRST_ROWS), lesson.coarse_runs
        assert runs is not None
        centre, reach = polynomial.box(np.vstack([runs, samples.x]))
        boxed = (runs - centre) / reach
        count = int(max(min(MOST_TERMS, 3 * len(runs), lesson.cap - 1), 2))
        coarse = polynomial.decaying(boxed[:, :-1], boxed[:, -1:], np.ones(len(runs)), count, lesson.rng)
        terms = np.pad(coarse.terms, [(0, 1), (0, 1)])
        terms[-1, -1] = 1
        columns = polynomial.basis((samples.points - centre) / reach, terms).T
        priors = correction.priors(coarse)
        fits = []

        def solved(samples: Samples) -> Smoother:
            fits.append(correction.corrected(terms, columns, samples.targets, samples.weights, priors, lesson.rng))
            return fits[-1].smoother

        solve_balanced(solved, samples)
        fit = fits[-1]
        member = Polynomial(centre, reach, terms, fit.coefficients, fit.samples, fit.smoother.noise)
        work = costs.operations(coarse.operations + len(fits) * fit.operations)
        smoother = fit.smoother.by_row(samples.slopes)
        return Outcome(member, self, samples.observations, work, "solved", smoother, fit.choices)
