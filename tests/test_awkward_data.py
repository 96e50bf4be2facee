"""Tables that are legal but awkward give a model, no numerical warning, and a report that holds."""

import numpy as np
import pytest
from toys import NEW, error, front, inputs, truth

import mlsurrogate as ms

X = inputs(60)


def fast(x, y, **keywords):
    return ms.Regressor(effort="fast", out_of_sample="ignore").fit(x, y, **keywords)


@pytest.mark.parametrize(("rows", "columns", "seed"), [(3, 1, 0), (4, 3, 3), (4, 10, 1), (6, 6, 1), (12, 10, 0)])
def test_a_handful_of_rows_promise_no_miracle(rows, columns, seed):
    def function(x):
        return np.sin(3 * x[:, 0]) + x[:, -1] ** 2

    rng = np.random.default_rng(seed)
    x = rng.random((rows, columns))
    model, new = fast(x, function(x)), rng.uniform(x.min(axis=0), x.max(axis=0), (500, columns))
    assert error(model.predict(new), function(new)) < 10 * model.report_.overall


def test_inputs_that_never_change_give_the_mean():
    y = np.random.default_rng(0).normal(5, 1, 30)
    model = fast(np.ones((30, 2)), y)
    assert model.predict([1, 1]) == pytest.approx(y.mean())
    assert model.report_.overall == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("switches", [1, 2, 8])
def test_switches_are_met_exactly_by_a_small_model(switches):
    x, new = np.random.default_rng(0).integers(2, size=(2, 60, switches))
    model = fast(x, np.exp(x[:, 0] * x[:, -1] + x.mean(axis=1)))
    assert error(model.predict(new), np.exp(new[:, 0] * new[:, -1] + new.mean(axis=1))) < 1e-6
    assert model.n_links_ <= 10 * switches


@pytest.mark.parametrize("decades", [6, 24])
def test_weights_over_many_decades(decades):
    weight = 10 ** np.random.default_rng(0).uniform(0, decades, len(X))
    assert error(fast(X, truth(X), sample_weight=weight).predict(NEW), truth(NEW)) < 1e-3


@pytest.mark.parametrize("groups", [np.arange(60) // 2, np.arange(60) % 2], ids=["of two", "two"])
def test_the_smallest_and_the_fewest_groups(groups):
    model = fast(X, front(X), groups=groups)
    assert error(model.predict(NEW), front(NEW)) < 3 * model.report_.overall < 0.3


def test_outputs_that_no_run_has_together():
    y = np.column_stack([truth(X), X[:, 0] * X[:, 2]])
    y[::2, 0] = y[1::2, 1] = np.nan
    model = fast(X, y, missing="drop")
    assert error(model.predict(NEW), np.column_stack([truth(NEW), NEW[:, 0] * NEW[:, 2]])) < 1e-3
    assert not model.out_of_sample(NEW[np.abs(NEW - 0.5).max(axis=1) < 0.3]).inputs.any()


def test_a_small_hold_out_does_not_flatter_the_fit_that_was_chosen_on_it():
    models = [fast(X, front(X), valid_percentage=10, seed=seed) for seed in range(3)]
    new = np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (1000, 3))
    assert max(error(model.predict(new), front(new)) / model.report_.overall for model in models) < 10


def test_two_inputs_that_matter_among_a_hundred():
    x, new = np.split(np.random.default_rng(0).uniform(0.1, 0.9, (600, 100)), [100])
    model = fast(x, front(x))
    assert len(model.report_.disconnected) > 90
    assert error(model.predict(new), front(new)) < 0.01
