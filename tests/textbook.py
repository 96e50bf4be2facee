"""Universal kriging with dense matrices, as in Rasmussen and Williams (2006), sections 2.7, 4.2 and 5.4."""

from itertools import product

import numpy as np

from mlsurrogate.training.process import Covariance

CORRELATIONS = {
    "gaussian": lambda r: np.exp(-(r**2)),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
}

# Each kernel with and without a product and a warp, for three inputs.
COVARIANCES = {
    " ".join(filter(None, [kernel, form, warp])): Covariance(
        kernel,
        scales=np.array([0.9, 0.5, 0.3]),
        rates=np.array([0.3, 0.0, -0.2]) * bool(warp),
        shares=np.array([0.8, 0.4, 0.6]) if form else None,
        nugget=1e-3,
    )
    for kernel, form, warp in product(CORRELATIONS, ["", "product"], ["", "warp"])
}


def kernel(covariance, a, b):
    def warped(x):
        return np.column_stack([(np.exp(rate * v) - 1) / rate if rate else v for rate, v in zip(covariance.rates, x.T)])

    steps = (warped(a)[:, None] - warped(b)) * covariance.scales
    correlation = CORRELATIONS[covariance.kernel]
    if covariance.shares is None:
        return correlation(np.linalg.norm(steps, axis=2))
    return (1 - covariance.shares + covariance.shares * correlation(np.abs(steps))).prod(axis=2)


def trend(x, linear):
    return np.column_stack([np.ones(len(x)), x][: 1 + linear])


def kriging(covariance, x, y, nuggets, linear, new):
    """The mean (m, k) at new rows, and the variance (m,) as a share of the process's own."""
    f = trend(x, linear)
    system = np.block([[kernel(covariance, x, x) + np.diag(nuggets), f], [f.T, np.zeros((f.shape[1],) * 2)]])
    right = np.vstack([kernel(covariance, x, new), trend(new, linear).T])
    solved = np.linalg.solve(system, right)
    return solved[: len(x)].T @ y, 1 - (right * solved).sum(axis=0)


def restricted_likelihood(covariance, x, y, nuggets, linear):
    """Each output's likeliest variance, and the negative log likelihood of an average output but for a constant."""
    f, matrix = trend(x, linear), kernel(covariance, x, x) + np.diag(nuggets)
    inverse, freedom = np.linalg.inv(matrix), len(x) - f.shape[1]
    information = f.T @ inverse @ f
    rest = y - f @ np.linalg.solve(information, f.T @ inverse @ y)
    variance = (rest * (inverse @ rest)).sum(axis=0) / freedom
    determinants = np.linalg.slogdet(matrix)[1] + np.linalg.slogdet(information)[1]
    return variance, (freedom * np.log(variance).mean() + determinants) / 2


def central_differences(function, point, step=1e-5):
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))])
