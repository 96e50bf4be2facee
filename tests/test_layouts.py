"""However the runs were laid out, the report and the intervals hold for every row that is not flagged."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlsurrogate as ms
from mlsurrogate.data.dataset import Dataset


def response(x):
    """Of inputs from 0 to 1. A few dozen runs do not resolve it, so a validation that flatters shows."""
    return np.sqrt(0.05 + (x[:, 0] - 0.4) ** 2 + x[:, 1] ** 2 / 3) + np.sin(5 * x[:, -1] + 2 * x[:, 0] * x[:, 1]) / 3


def uniform(rows, columns=3, seed=0):
    return np.random.default_rng(seed).random((rows, columns))


def grid(*levels):
    return np.array(list(product(*(np.linspace(0, 1, count) for count in levels))))


def fast(x, y=None, **settings):
    return ms.Regressor(effort="fast", **{"out_of_sample": "ignore", **settings}).fit(
        x, response(x) if y is None else y
    )


def flagged(model, x):
    return model.out_of_sample(x).inputs.any(axis=1)


def within(x, rows=2000):
    return x.min(axis=0) + np.ptp(x, axis=0) * uniform(rows, x.shape[1], seed=9)


def assert_honest(model, x, new, truth=response):
    new = new[~flagged(model, new)]
    assert len(new) >= 50
    missed = np.sqrt(np.mean((model.predict(new) - truth(new)) ** 2)) / truth(x).std()
    assert missed / 4 < model.report_.overall < min(30 * missed, 1.5)
    low, high = model.predict_interval(new, 0.9)
    assert np.mean((low <= truth(new)) & (truth(new) <= high)) > 0.75


def time_series():
    return np.column_stack([uniform(9, 2).repeat(20, axis=0), np.tile(np.linspace(0, 1, 20), 9)])


def time_series_on_their_own_steps():
    return np.column_stack([uniform(9, 2).repeat(20, axis=0), uniform(180, 1, seed=1)])


def paths():
    """No two rows share a value."""
    t, (start, end) = np.linspace(0, 1, 30)[:, None, None], uniform(14).reshape(2, 7, 3)
    return (start + (end - start) * t + 0.05 * np.sin(3 * t + 6 * start)).transpose(1, 0, 2).reshape(-1, 3)


def sweeps():
    return np.vstack([np.where(np.arange(3) == j, np.linspace(0, 1, 15)[:, None], 0.45) for j in range(3)])


def grid_in_the_last_bit():
    x = 1 + grid(8, 8, 4)
    return x + np.spacing(x) * np.random.default_rng(0).integers(-1, 2, x.shape) - 1


# Runs between which the whole box can be asked, and what the report says of them.
FILLING = {
    "near repeats": (uniform(30).repeat(4, axis=0) + 1e-7 * uniform(120, seed=1), "repeats of 30 points"),
    "finite differences": ((uniform(30)[:, None] + 1e-4 * np.eye(4, 3)).reshape(-1, 3), "repeats of 30 points"),
    "time series": (time_series(), "9 runs that share x0, x1"),
    "time series on their own steps": (time_series_on_their_own_steps(), "9 runs that share x0, x1"),
    "grid": (grid(8, 8, 4), "the spacing of x2 limits"),
    "grid in the last bit": (grid_in_the_last_bit(), "8 x 8 x 4 levels"),
    "three levels": (np.column_stack([uniform(120, 2), np.arange(120) % 3 / 2]), "3 levels of x2"),
}


@pytest.mark.parametrize(("x", "note"), FILLING.values(), ids=FILLING)
def test_the_layout_is_named_and_the_report_holds_between_the_runs(x, note):
    model = fast(x)
    assert note in str(model.report_)
    assert not flagged(model, x).any()
    assert flagged(model, within(x)).mean() < 0.1
    assert_honest(model, x, within(x))


def test_paths_that_share_no_value_are_left_out_whole():
    model = fast(paths())
    assert "trajectories" in str(model.report_)
    assert not flagged(model, paths()).any()
    assert_honest(model, paths(), within(paths()))


def test_sweeps_of_one_input_at_a_time_promise_nothing_about_changing_several():
    model = fast(sweeps())
    assert not flagged(model, sweeps()).any()
    assert_honest(model, sweeps(), within(sweeps(), 20_000))


UNEVEN = {
    "two levels and a centre point": np.vstack([grid(8, 8, 2), [0.5, 0.5, 0.5]]),
    "a grid of measured settings": grid(6, 6, 3) + np.random.default_rng(1).normal(0, 1e-3, (108, 3)),
}


@pytest.mark.parametrize("x", UNEVEN.values(), ids=UNEVEN)
def test_runs_that_crowd_in_places_do_not_speak_for_the_gaps(x):
    assert_honest(fast(x), x, within(x))


def clusters(rows, seed):
    return 0.25 * uniform(rows, seed=seed) + 0.75 * (np.arange(rows) % 2)[:, None]


def shares(rows, seed):
    return np.random.default_rng(seed).dirichlet([2, 2, 2], rows)


def by_a_power_law(rows, seed):
    x = 0.2 + 0.8 * uniform(rows, 2, seed)
    return np.column_stack([x, 0.2 * x[:, 0] / x[:, 1]])


def two_levels(rows, seed):
    return np.column_stack([uniform(rows, 2, seed), np.arange(rows) % 2])


# Sources of runs that leave much of their box open, and a row there.
OPEN = {
    clusters: [0.5, 0.5, 0.5],
    shares: [0.4, 0.4, 0.4],
    by_a_power_law: [0.5, 0.5, 0.8],
    two_levels: [0.5, 0.5, 0.3],
}


@pytest.mark.parametrize("source", OPEN, ids=lambda source: source.__name__)
def test_rows_like_the_runs_are_answered_and_those_where_they_tell_nothing_are_flagged(source):
    x = source(80, 0)
    model, alike = fast(x), source(2000, 1)
    alike = alike[((x.min(axis=0) <= alike) & (alike <= x.max(axis=0))).all(axis=1)]
    assert flagged(model, np.array([OPEN[source]])).all()
    assert "Flagged: values of" in str(model.report_)
    assert not flagged(model, x).any()
    assert flagged(model, alike).mean() < 0.05
    assert_honest(model, x, alike)
    assert_honest(model, x, np.vstack([alike[:100], within(x, 5000)]))


def test_a_flag_between_two_levels_names_that_input_and_obeys_the_policy_after_loading(tmp_path):
    fast(two_levels(40, 0), out_of_sample="raise").save(tmp_path)
    model = ms.load(tmp_path)
    assert model.out_of_sample([0.5, 0.5, 0.3]).inputs.tolist() == [False, False, True]
    with pytest.raises(ms.OutOfSampleError, match="between the only two levels"):
        model.predict([0.5, 0.5, 0.3])


@pytest.mark.parametrize("reach", [1, 0.7], ids=["everywhere", "in part"])
def test_resuming_keeps_the_flag_between_two_levels(reach, tmp_path):
    old, new = two_levels(60, 0), two_levels(60, 1) * [reach, 1, 1]
    ms.Regressor(effort="fast").fit(old, old.sum(axis=1), checkpoint_address=tmp_path)
    model = ms.Regressor(effort="fast").fit(new, new.sum(axis=1), checkpoint_to_start_build_from=tmp_path)
    assert flagged(model, np.array([[0.5, 0.5, 0], [0.5, 0.5, 0.3], [0.5, 0.5, 1]])).tolist() == [False, True, False]


@pytest.mark.parametrize("source", ["uniform", "normal", "lognormal"])
@pytest.mark.parametrize("columns", [1, 2, 3, 6, 20])
def test_scattered_runs_have_no_layout_and_hardly_any_flags(source, columns):
    shares_flagged = []
    for seed, rows in product(range(3), [10 * columns, 300]):
        x, new = np.split(getattr(np.random.default_rng(seed), source)(size=(rows + 1000, columns)), [rows])
        model = ms.Regressor(time_limit=1e-9).fit(x, x.sum(axis=1))
        assert "The rows form" not in str(model.report_)
        inside = new[((x.min(axis=0) <= new) & (new <= x.max(axis=0))).all(axis=1)]
        shares_flagged.append(flagged(model, inside).mean())
    assert max(shares_flagged) <= 0.02


@pytest.mark.parametrize("name", ["near repeats", "finite differences", "time series on their own steps"])
def test_the_groups_are_the_true_ones_in_any_order_and_any_unit(name):
    x, _ = FILLING[name]
    order = np.random.default_rng(0).permutation(len(x))
    data = Dataset.checked(x[order] * [1e-9, 1, 1e9] + [0, -300, 0], x[order, 0], ms.data.Settings())
    true, found = order[data.origin] // (20 if "series" in name else 4), data.layout.groups
    assert_array_equal(found[:, None] == found, true[:, None] == true)
