"""The one race: successive halving (Jamieson and Talwalkar, 2016).

All candidates get a little work, the better half gets more, and so on. For a stack or a process more work is more
training; for a candidate that is cross-validated, it is another fold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .fitting import Candidate, Fit
from .state import Search, Stage

Entry = Callable[[], Candidate]  # makes a new start of one candidate
OUT_OF_REACH = 30  # times the leader's error, from which a candidate gets no second round


def race(search: Search, candidates: Sequence[Candidate], work: float, rounds: int = 2) -> Stage[list[Fit]]:
    """Spend about this much work. Candidates come most promising first, and fits are returned best first."""
    share = work / rounds
    admitted = _admitted(search, candidates, share)
    if not admitted:
        return []
    fits = yield from search.run([search.task(candidate, share / len(admitted)) for candidate in admitted])
    search.offer(fits)
    fits = search.ranked(fits)
    for done in range(1, rounds):
        leaders = fits[: -(-len(fits) // 2**done)]
        going = [fit for fit in leaders if not fit.reason and fit.score < OUT_OF_REACH * fits[0].score]
        if not going or search.meets_goal():
            break
        trained = yield from search.advance(going, share / len(going))
        fits = search.ranked([*trained, *(fit for fit in fits if fit not in going)])
    return fits


def _admitted(search: Search, candidates: Sequence[Candidate], work: float) -> list[Candidate]:
    """As many as the work gives a telling fit, and at least one."""
    wanted = [candidate for candidate in candidates if candidate.name not in search.tuning.without]
    costs = np.cumsum([search.cost(candidate) for candidate in wanted])
    return wanted[: max(1, int((costs <= work).sum()))]


@dataclass(frozen=True, eq=False)
class Crossed:
    """A candidate under cross-validation, with its fits so far: one from a new start for each fold."""

    entry: Entry
    fits: tuple[Fit, ...] = ()

    def mean(self, search: Search) -> Fit:
        return Fit.of_folds(search.validator, list(self.fits), search.result.estimate.evidence)


def cross(search: Search, entries: Sequence[Crossed], folds: int, work: float) -> Stage[list[Crossed]]:
    """Bring each entry up to so many folds, with this much work for each. Return them best first."""
    wanted = [range(len(entry.fits), folds) for entry in entries]
    starts = [replace(entry.entry(), fold=fold) for entry, own in zip(entries, wanted) for fold in own]
    fits = iter((yield from search.run([search.task(start, work) for start in starts])))
    grown = [Crossed(entry.entry, (*entry.fits, *(next(fits) for _ in own))) for entry, own in zip(entries, wanted)]
    means = {entry.mean(search): entry for entry in grown}
    return [means[mean] for mean in search.ranked(list(means))]
