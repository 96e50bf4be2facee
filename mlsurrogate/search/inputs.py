"""Which inputs a fit needs."""

import numpy as np

from ..core.arrays import Array
from .fitting import Fit
from .job import Job
from .state import GOOD_ENOUGH, Search, Stage
from .surgery import with_inputs

ROWS = 1000
ROUNDS = 3


def effects(job: Job, fit: Fit) -> Array:
    """How far the fit's output moves, in units of the score, when each of its features is shuffled."""
    rows = np.arange(min(len(job), ROWS))
    x = job.x[np.ix_(rows, fit.features)]

    def response(x: Array) -> Array:
        z = fit.network(x)
        return job.residuals(z, fit.target, rows) if job.regression else job.probabilities(z)

    usual, columns = response(x), np.arange(x.shape[1])
    shuffled = (np.where(columns == j, np.roll(x, 1, axis=0), x) for j in columns)
    return np.array([np.sqrt(np.mean((response(moved) - usual) ** 2)) for moved in shuffled])


def disconnect(search: Search, fit: Fit, work: float, rows: int) -> Stage[Fit]:
    """Retrain without the features that matter less than the error, and keep that for as long as it is no worse."""
    for _ in range(ROUNDS * search.settings.disconnect_inputs_if_possible):
        effect, starts = effects(search.job, fit), []
        for count in sorted({int((effect > share * fit.score).sum()) for share in (1.0, 0.5, 0.2)} - {0, len(effect)}):
            kept = np.sort(np.argsort(-effect)[:count])
            starts.append(fit.reshaped(with_inputs(fit.plain, np.arange(len(effect)), kept), kept))
        for trimmed in (yield from search.train(starts, work / len(starts) ** 0.5, rows)) if starts else ():
            # Each idle input is one more way to bend to noise, which leave-one-out takes for skill.
            slack = 1.03 + min(0.01 * (len(effect) - len(trimmed.features)), 0.1)
            if trimmed.score < max(slack * fit.score, GOOD_ENOUGH / 2):
                best = min(blend.score for blend in search.pool or [search.result])  # a single fit, where there is one
                if trimmed.network.n_links <= search.cap and trimmed.score < max(1.1 * slack * best, GOOD_ENOUGH / 2):
                    search.start_over(search.alone(trimmed))
                fit = trimmed
                break
        else:
            break
    return fit
