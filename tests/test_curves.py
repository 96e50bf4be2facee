"""Curves and fields whose features move, against the formulas that made them."""

import pickle

import numpy as np
import pytest

import mlsurrogate as ms

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (40, 2))
NEW = RNG.uniform(0.1, 0.9, (30, 2))
T = np.linspace(0, 1, 60)
BETWEEN = np.linspace(0.005, 0.995, 37)


def front(x, t=T):
    return (1 + x[..., 1:]) * np.tanh(30 * (t - 0.2 - 0.6 * x[..., :1]))


def wave(x, t=T):
    return x[..., :1] * np.sin(3 * t) + x[..., 1:] * t


def miss(got, truth):
    return np.sqrt(np.mean((got - truth) ** 2))


def fit(x, y, **keywords):
    return ms.Regressor(effort="fast").fit(x, y, **keywords)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return tmp_path_factory.mktemp("curves") / "checkpoint"


@pytest.fixture(scope="module")
def model(recorded):
    return fit(X, front(X), coordinates=T, checkpoint_address=recorded)


def test_a_plain_fit_finds_a_front_that_moves_and_reports_its_error():
    plain = fit(X, front(X))
    error = miss(plain.predict(NEW), front(NEW))
    assert error < 0.01
    assert 0.2 < np.sqrt(np.mean(plain.report_.rmse**2)) / error < 5
    assert len(str(plain.report_).splitlines()) < 18


def test_a_curve_is_predicted_between_its_points_with_slopes_and_a_band(model):
    truth = front(NEW, BETWEEN)
    assert miss(model.predict(NEW, coordinates=BETWEEN), truth) < 0.01
    assert model.predict(NEW, coordinates=T) == pytest.approx(model.predict(NEW), abs=1e-9)
    assert model.predict(NEW[0], coordinates=BETWEEN).shape == (37,)
    steps = [[model.predict(NEW + sign * h, coordinates=BETWEEN) for sign in (1, -1)] for h in 1e-6 * np.eye(2)]
    slopes = np.stack([(up - down) / 2e-6 for up, down in steps], axis=2)
    assert model.jacobian(NEW, coordinates=BETWEEN) == pytest.approx(slopes, abs=1e-4)
    low, high = model.predict_interval(NEW, coordinates=BETWEEN)
    at_front = np.abs(truth) < 0.7
    assert ((low <= truth) & (truth <= high))[at_front].mean() > 0.75
    assert np.mean(high - low) < 0.1


def test_coordinates_outside_their_range_are_flagged(model):
    assert model.out_of_sample(NEW[0], coordinates=[0.5, 1.5]).outputs.tolist() == [False, True]
    with pytest.warns(ms.OutOfSampleWarning, match="'coordinate' is 1.5"):
        model.predict(NEW, coordinates=[0.5, 1.5])


def test_a_stored_curve_predicts_the_same(model, tmp_path):
    model.save(tmp_path)
    for copy in (ms.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(NEW), model.predict(NEW))
        assert np.array_equal(copy.predict(NEW, coordinates=BETWEEN), model.predict(NEW, coordinates=BETWEEN))
        assert np.array_equal(copy.predict_interval(NEW), model.predict_interval(NEW))


def test_a_build_goes_on_from_a_recorded_curve(model, recorded):
    resumed = fit(X, front(X), checkpoint_to_start_build_from=recorded, freeze_structure=True)
    assert miss(resumed.predict(NEW, coordinates=BETWEEN), front(NEW, BETWEEN)) < 0.01


def test_the_graph_for_the_exports_gives_what_the_library_does(model):
    from mlsurrogate.model import describe

    whole = describe(model.model_, jacobian=True, coverage=0.9)
    y, slopes, low, high = whole.only("y", "jacobian", "low", "high").run(NEW[:3])
    assert y == pytest.approx(model.predict(NEW[:3]), abs=1e-9)
    assert slopes.reshape(3, 60, 2) == pytest.approx(model.jacobian(NEW[:3]), abs=1e-7)
    assert np.array([low, high]) == pytest.approx(np.array(model.predict_interval(NEW[:3])), abs=1e-7)


def test_runs_may_have_their_own_coordinates_several_quantities_and_gaps(tmp_path):
    rng = np.random.default_rng(1)
    times = [np.sort(rng.uniform(0, 1, rng.integers(10, 30))) for _ in X]

    def both(x, t):
        return np.column_stack([wave(x, t), 100 * np.exp(-x[0] * t)])

    y = [both(x, t) for x, t in zip(X, times)]
    y[3][2, 0] = np.nan
    with pytest.raises(ValueError, match="run 3 of y holds NaN"):
        fit(X, y, coordinates=times)
    fit(X, y, coordinates=times, missing="drop").save(tmp_path)
    ragged = ms.load(tmp_path)
    asked = [np.array([0.2, 0.5]), np.array([0.1, 0.3, 0.9])]
    for got, x, t in zip(ragged.predict(NEW[:2], coordinates=asked), NEW, asked):
        assert got == pytest.approx(both(x, t), rel=1e-2)
    assert ragged.jacobian(NEW, coordinates=asked[1]).shape == (30, 3, 2, 2)
    assert ragged.predict(np.append(NEW[0], 0.5)) == pytest.approx(both(NEW[0], np.array([0.5]))[0], rel=1e-2)
    with pytest.raises(ValueError, match="give coordinates"):
        ragged.predict(NEW)


def test_a_field_that_a_basis_serves_keeps_it_and_is_interpolated():
    still = fit(X, wave(X), coordinates=T)
    assert still.model_.field is not None
    assert still.predict(NEW, coordinates=T) == pytest.approx(still.predict(NEW), abs=1e-9)
    truth = wave(NEW, BETWEEN)
    assert miss(still.predict(NEW, coordinates=BETWEEN), truth) < 1e-4
    assert miss(still.jacobian(NEW, coordinates=BETWEEN)[..., 0], np.sin(3 * BETWEEN)) < 1e-3
    low, high = still.predict_interval(NEW, coordinates=BETWEEN)
    assert ((low <= truth) & (truth <= high)).mean() > 0.8


def test_a_long_field_is_trained_on_points_that_favour_where_it_changes():
    from mlsurrogate.search.curves import telling_rows

    values = front(X, np.linspace(0, 1, 10_000)).reshape(-1, 1)
    rows, weight = telling_rows(values, np.arange(40).repeat(10_000), 20_000, np.random.default_rng(0))
    steep = np.abs(values[:, 0]) < 0.9
    assert len(rows) < 21_000
    assert steep[rows].mean() > 3 * steep.mean()
    assert np.average(steep[rows], weights=weight) == pytest.approx(steep.mean(), rel=0.05)


@pytest.mark.parametrize(
    ("y", "coordinates", "message"),
    [
        (front(X), T[1:], "there are 59 coordinates"),
        (front(X), np.where(T > 0.5, np.nan, T), "must be finite"),
        (list(front(X)), [T] * 39, "y has 40 runs but coordinates has 39"),
        (list(front(X)), [T] * 39 + [T[1:]], "run 39 of y has shape"),
    ],
)
def test_coordinates_that_do_not_fit_are_refused(y, coordinates, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, coordinates=coordinates)
