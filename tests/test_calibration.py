"""The intervals of a built model hold where noise is uneven, and widen where there are no runs."""

import numpy as np
import pytest
from toys import front, inputs, truth

import mlsurrogate as ms


def fast(x, y):
    return ms.Regressor(effort="fast", out_of_sample="ignore").fit(x, y)


def coverage(model, x, y):
    low, high = model.predict_interval(x, 0.9)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("column", [0, 2], ids=["an input of the mean", "an input of its own"])
def test_intervals_follow_uneven_noise(column):
    def noisy(x, seed):
        return truth(x) + np.random.default_rng(seed).normal(0, 0.01 + 0.3 * x[:, column] ** 2)

    x, new = inputs(500), inputs(6000, 1)
    model, y = fast(x, noisy(x, 0)), noisy(new, 1)
    for middle in (0.2, 0.5, 0.8):
        part = np.abs(new[:, column] - middle) < 0.1
        assert 0.8 < coverage(model, new[part], y[part]) < 0.99


@pytest.mark.parametrize(
    "function", [truth, front, lambda x: np.abs(x - 0.5).sum(axis=1)], ids=["smooth", "front", "creases"]
)
def test_intervals_cover_new_rows_and_widen_away_from_the_runs(function):
    x = inputs(80)
    model, new = fast(x, function(x)), inputs(2000, 1)
    assert coverage(model, new, function(new)) > 0.8
    inside, beyond, far = (np.median(np.diff(model.predict_interval(new + step), axis=0)) for step in (0, 0.5, 1))
    assert 2 * inside < beyond < far < 1000
