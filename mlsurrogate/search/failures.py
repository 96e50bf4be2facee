"""Failed runs: values that the rows around them contradict. They are set aside before the search begins.

A *code* is a number that a simulator writes when it fails, such as -999 or 0. It is suspected because it repeats. Any
other value is suspected because a Gaussian process that leaves it out misses it by far. A suspect is a failure only if
the process, fitted without all suspects, predicts the rows around it well and still misses it. So a real peak, an edge,
or a regime in which several rows deviate together stays in the data.
"""

from typing import NamedTuple

import numpy as np

from ..core import Normalizer, natural_scale
from ..core.arrays import Array, rms
from ..core.maps import Direct, Log
from ..data.dataset import Dataset
from ..data.geometry import nearest
from ..model import Process
from ..training import process
from ..training.process import Covariance
from .fields import FEWEST_OUTPUTS, field_scale

FEWEST_ROWS = 12
FEWEST_FOR_OUTLIERS = 25
MOST_INPUTS = 40
TUNING_ROWS = 150
CENTRES = 500
MOST_CODES = 0.4  # of the rows
MOST_OUTLIERS = 0.15
GROSS = 0.05  # of the output's own spread; a smaller miss is never a failure
FAR = 6.0  # times the misses of the neighbours
FAR_FROM_ALL = 10.0  # times the RMS miss of all other rows, for a value that is no code
NEIGHBOURS = 6


def failed_runs(data: Dataset) -> Array:
    """Mark the values (n, m) that come from failed runs."""
    failed, x = np.zeros(data.y.shape, dtype=bool), data.layout.unit
    if not 0 < x.shape[1] <= MOST_INPUTS:
        return failed
    x = Normalizer.fit(x).transform(x)
    if data.y.shape[1] >= FEWEST_OUTPUTS:  # a run fails as a whole, which its median shows
        some = data.y[:, :: data.y.shape[1] // 200 + 1]
        rows = np.flatnonzero(~np.isnan(some).any(axis=1))
        level = np.where(np.ptp(some[rows], axis=1) == 0, some[rows, 0], _typical_size(some[rows]))
        failed[rows] = _failed(x[rows], level)[:, None]
        return failed
    for j, column in enumerate(data.y.T):
        rows, given = np.flatnonzero(~np.isnan(column)), data.given_outputs.get(j)
        if given is None or given.maptype not in ("abs_log", "sign"):  # which have real, needle-like dips
            failed[rows, j] = _failed(x[rows], column[rows])
    return failed


def _typical_size(y: Array) -> Array:
    if not y.size:
        return np.empty(0)
    scale = field_scale(y)
    return scale.inverse(scale.forward(y).mean(axis=1))


def _failed(x: Array, p: Array) -> Array:
    failed = np.zeros(len(p), dtype=bool)
    if len(p) < FEWEST_ROWS or len(np.unique(p[:1000])) < 8:
        return failed
    codes = _suspected_codes(p)
    for code in codes:
        if _is_code(x, p, p == code, np.isin(p, codes)):
            failed |= p == code
    if (~failed).sum() >= FEWEST_FOR_OUTLIERS:
        failed[~failed] = _outliers(x[~failed], p[~failed])
    return failed


def _suspected_codes(p: Array) -> list[float]:
    """Up to two values that repeat more than is usual here, or are whole and stand apart from numbers that are not."""
    values, counts = np.unique(p, return_counts=True)
    whole = values == values.round()
    at_an_end = np.isin(np.arange(len(values)), [0, len(values) - 1])
    odd = (counts >= 2 * np.quantile(counts, 0.9)) & ((counts >= 3) | whole) | (
        whole & at_an_end & (whole.mean() < 0.2)
    )
    odd &= counts <= MOST_CODES * len(p)
    return [float(values[i]) for i in np.argsort(-counts, kind="stable") if odd[i]][:2]


def _is_code(x: Array, p: Array, suspects: Array, ignored: Array) -> bool:
    others, code = p[~ignored], p[suspects][0]
    if len(np.unique(others)) < 8:
        return False
    spread = _spread(others - np.median(others))
    gap = max(others.min() - code, code - others.max())
    if gap > 10 * np.ptp(others):
        return True
    if _fill_a_face(x, suspects):
        return False
    scale = _scale(others)
    t = scale.forward(np.where(ignored, others[0], p))
    misses, _, scaled = _misses(x, t, ~ignored)
    predicted = scale.inverse(t + misses)
    # A response that is clamped to the value runs on beyond it in the process, which is no miss.
    limits = (code if code <= others.min() else -np.inf, code if code >= others.max() else np.inf)
    misses = np.abs(np.where(suspects, predicted.clip(*limits), predicted) - p)
    rows, good = np.flatnonzero(suspects)[:300], np.flatnonzero(~ignored)
    around = misses[good[nearest(scaled[rows], scaled[good], NEIGHBOURS)[0]]]
    step = float(np.median(np.diff(np.unique(others))))  # of an output that was rounded
    far = misses[rows] > np.maximum(FAR * np.median(around, axis=1), max(GROSS * spread, 3 * step))
    if not np.median(misses[rows]) > (2 if len(rows) > 2 else FAR) * rms(misses[good]):
        return False
    neighbours = nearest(scaled[rows], scaled, NEIGHBOURS, apart=(rows, np.arange(len(p))))[0]
    if suspects[neighbours].mean() < suspects.mean() + 0.2 * (1 - suspects.mean()):
        return bool(far.mean() > 0.6)
    # Rows with one value side by side may be a real plateau, but the other values would then run into it.
    return bool(gap > max(0.2 * spread, 5 * step) and far.mean() > 0.9)


def _fill_a_face(x: Array, rows: Array) -> bool:
    """Whether these are the rows at one end of an input, where an initial or a boundary condition fixes the value."""
    faces = np.hstack([x <= x.min(axis=0) + 1e-9, x >= x.max(axis=0) - 1e-9])
    filled = faces[rows].sum(axis=0) >= 0.8 * faces.sum(axis=0)
    return bool(filled.any() and faces[rows][:, filled].any(axis=1).mean() >= 0.8)


def _outliers(x: Array, p: Array) -> Array:
    t = _scale(p).forward(p)
    centred = t - np.median(t)
    gross = max(GROSS, FEWEST_FOR_OUTLIERS / len(p)) * _spread(centred)  # few rows leave wide corners unseen
    suspects = np.zeros(len(p), dtype=bool)
    misses, deviations, scaled = _misses(x, centred.clip(*10 * _spread(centred) * np.array([-1, 1])), ~suspects)
    for _ in range(3):  # a fit bends towards a wild value, and so hides the lesser ones
        found = np.abs(misses) > max(3.5 * _spread(misses), gross, np.quantile(np.abs(misses), 1 - MOST_OUTLIERS))
        if (found == suspects).all():
            break
        suspects = found
        misses, deviations, scaled = _misses(x, t, ~suspects)
    if not suspects.any():
        return suspects
    sizes = np.abs(misses)
    failed = suspects & (sizes > max(FAR_FROM_ALL * rms(sizes[~suspects]), gross)) & (sizes > FAR_FROM_ALL * deviations)
    # Where the other rows point to an extreme, a value that goes somewhat further is its peak.
    towards = -np.sign(misses) * (centred + misses)
    failed &= (towards < 1.3 * _spread(centred)) | (sizes > 3 * towards)
    rows, everywhere = np.flatnonzero(failed), np.arange(min(len(p), 20_000))
    around = nearest(scaled[rows], scaled[everywhere], NEIGHBOURS, apart=(rows, everywhere))[0]
    # At a real peak or edge the nearest rows are missed too, and in a regime they are missed alike.
    alike = np.abs(misses[around] / misses[rows, None] - 1) < 0.5
    well_met = np.where(failed[around] & ~alike, 0, sizes[around]) < sizes[rows, None] / FAR
    failed[rows] = well_met.sum(axis=1) >= NEIGHBOURS - 1
    # A hard spot leaves a tail of lesser misses, and failures do not.
    lesser = (sizes > sizes[failed].min(initial=np.inf) / 4) & ~failed
    return failed & (lesser.sum() < 0.7 * failed.sum()) & (not _share_an_edge(x, failed))


def _share_an_edge(x: Array, rows: Array) -> bool:
    """Whether these rows are nearly all of those beyond some plane, which makes them a regime."""
    if rows.sum() < 2:
        return x.shape[1] == 1 and _fill_a_face(x, rows)
    x = np.column_stack([x, x @ x[rows].mean(axis=0)])
    beyond = np.minimum((x >= x[rows].min(axis=0)).sum(axis=0), (x <= x[rows].max(axis=0)).sum(axis=0))
    return bool(beyond.min() <= 1.5 * rows.sum())


def _scale(p: Array) -> Direct:
    scale = natural_scale(p)
    return Log() if isinstance(scale, Direct) and 0 < 30 * p.min() < p.max() > 5 * np.median(p) else scale  # type: ignore[return-value]


def _spread(values: Array) -> float:
    """A standard deviation about zero that a few wild values do not move."""
    return 1.5 * float(np.median(np.abs(values))) or float(rms(values)) or 1.0


class _Misses(NamedTuple):
    values: Array  # (n,): predicted less true, with the row itself left out
    deviations: Array  # (n,): what the process expects of them
    scaled: Array  # (n, d): the rows, in units of its length scales


def _misses(x: Array, t: Array, trusted: Array) -> _Misses:
    """By how much a process on the trusted rows misses each row."""
    rows = np.flatnonzero(trusted)[:CENTRES]
    shift, size = t[rows].mean(), rms(t[rows] - t[rows].mean()) or 1.0
    y, ones = (t[rows, None] - shift) / size, np.ones((len(rows), 1))
    few = slice(TUNING_ROWS)
    guess = Covariance.first_guess("matern52", x.shape[1], product=False)
    covariance = process.tune(guess, x[rows[few]], y[few], ones[few, 0], ones[few], 20)[0]
    solution = process.solve(covariance, x[rows], y, ones[:, 0], ones)
    member = Process.solved(covariance, x[rows], solution)
    values, variances = np.empty((2, len(x)))
    others = np.setdiff1d(np.arange(len(x)), rows)
    values[others] = member(x[others])[:, 0] - (t[others] - shift) / size
    # Only a large miss is ever compared with its deviation, which costs far more than the mean.
    largest = others[np.argsort(-np.abs(values[others]))[: int(MOST_OUTLIERS * len(x)) + 1][:2000]]
    variances[others] = 0
    variances[largest] = member.moments(x[largest])[1][:, 0]
    values[rows], variances[rows] = (part[:, 0] for part in solution.smoother.left_out(np.arange(len(rows))))
    deviations = np.sqrt(variances + solution.smoother.noise)
    deviations *= max(rms(values[rows] / deviations[rows]), 1.0)
    return _Misses(values * size, deviations * size, covariance.scaled(x))
