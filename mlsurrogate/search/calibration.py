"""From the errors on rows that were left out to the widths of intervals."""

import numpy as np

from ..core.arrays import Array, rms
from ..data.geometry import firsts
from ..model import Calibration, Member, Polynomial
from ..model.parts import COVERAGES
from ..training import polynomial
from .ensemble import Ensemble
from .validation import Validator

ROWS = 5000
FEWEST_FOR_UNEVEN = 60
NOISE_TERMS = 8
NOISE_DEGREE = 2  # it is exponentiated, also beyond the ranges


def calibrate(validator: Validator, ensemble: Ensemble, features: Array) -> Calibration:
    """The floor that gives the narrowest intervals, and its quantiles. Uneven noise may follow these features."""
    problem, estimate = validator.problem, ensemble.estimate
    evidence = estimate.evidence
    known, rows = validator.known(evidence)
    rows, x = rows[:ROWS], problem.x[np.ix_(rows[:ROWS], features)]
    truth = problem.truth(evidence.target, rows)
    wrong = np.abs(evidence.predictions[0, known][:ROWS] - truth)
    variance = evidence.variances[0, known][:ROWS]
    noisy = problem.outputs == 1 and len(features) and estimate.at_rows > problem.tuning.rough / 10
    noise = _uneven_noise(x, wrong, variance) if noisy else None
    unevenness = 1.0 if noise is None else np.exp(noise(x))
    typical = rms(wrong / unevenness, axis=0) + 1e-300

    def width(floor: Array) -> float:
        spread = np.sqrt((floor * unevenness) ** 2 + variance)
        return float(np.mean(wrong / spread) * np.exp(np.mean(np.log(spread / typical))))

    natural = np.maximum(
        np.sqrt(np.median(evidence.probe_variances if len(evidence.probe_variances) else variance, axis=0)),
        1e-3 * typical,
    )
    floor = min([typical, *(natural * size for size in (0.3, 1, 2, 4))], key=width) if variance.any() else typical
    scores = wrong / np.sqrt((floor * unevenness) ** 2 + variance)
    # A finite sample covers a new row less often than its own rows, and the more so the fewer groups it has.
    groups = len(firsts(validator.layout.groups[rows]))
    levels = np.minimum(COVERAGES * (1 + 1 / len(rows)), 1)
    quantiles = (
        np.quantile(scores, levels) * max(evidence.optimism, 1) * (1 + problem.tuning.interval_margin / groups**0.5)
    )
    # What left-out groups cannot show, such as the error between the levels of a grid, raises the floor.
    extra = rms(wrong, axis=0) * evidence.optimism * validator.unseen(estimate)
    return Calibration(np.hypot(floor, 2.1 * extra / (np.interp(0.9, COVERAGES, quantiles) + 1e-300)), quantiles, noise)


def _uneven_noise(x: Array, wrong: Array, variance: Array) -> Member | None:
    """The log of the noise's size as a polynomial of a few terms, if noise makes most of the error and is uneven."""
    if len(x) < FEWEST_FOR_UNEVEN or variance.mean() > 0.5 * np.mean(wrong**2) or x.shape[1] > 40 or not wrong.any():
        return None
    centre, reach = polynomial.box(x)
    boxed, weight, rng = (x - centre) / reach, np.ones(len(x)), np.random.default_rng(0)
    shape = np.zeros_like(wrong)
    for _ in range(2):  # the offset that tames the log of a tiny error must follow the noise too
        scaled = wrong / np.exp(shape)
        logs = shape + np.log(scaled + 0.2 * np.median(scaled[scaled > 0]))
        found = polynomial.sparse(boxed, logs, weight, NOISE_TERMS, np.inf, 0, rng)
        degrees, clear = found.terms.sum(axis=1), np.abs(found.coefficients[:, 0]) > max(5 / np.sqrt(len(x)), 0.1)
        terms = found.terms[(degrees == 0) | (clear & (degrees <= NOISE_DEGREE))]
        if len(terms) == 1:
            return None
        fit = polynomial.least_squares(boxed, logs - logs.mean(), weight, terms, rng)
        member = Polynomial(centre, reach, fit.terms, fit.coefficients, fit.samples[:0], np.zeros(1))
        shape = member(x)
    return member


def calibrate_field(wrong: Array, variance: Array) -> Calibration:
    """For the normalized outputs of a field, from their errors and from the variance that its components give them."""
    floor = rms(wrong, axis=0) + 1e-300
    return Calibration(floor, np.quantile(np.abs(wrong) / np.sqrt(floor**2 + variance), COVERAGES))
