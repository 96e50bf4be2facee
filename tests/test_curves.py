"""Curves and fields whose features move, against the formulas that made them."""

import pickle
import runpy
import shlex
from copy import copy

import numpy as np
import onnxruntime
import pytest
from exported import run_c
from fmpy import simulate_fmu
from matplotlib.figure import Figure

import mlsurrogate as ms
from mlsurrogate.cli import main
from mlsurrogate.search.curves import telling_rows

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
    def ramp(x):  # unlike `front`, it is no unit of a stack, which would meet it to rounding
        return (1 + x[:, 1:]) * np.arctan(40 * (T - 0.2 - 0.6 * x[:, :1] ** 2))

    plain = fit(X, ramp(X))
    anywhere = np.random.default_rng(4).uniform(X.min(axis=0), X.max(axis=0), (300, 2))
    error = miss(plain.predict(anywhere), ramp(anywhere))
    assert error < 0.01
    # With two inputs, most of the left-out error is that of the outermost runs, so the report errs high.
    assert 0.5 < np.sqrt(np.mean(plain.report_.rmse**2)) / error < 12
    assert len(str(plain.report_).splitlines()) < 18


def test_a_cap_on_links_that_cuts_the_basis_short_is_met_pointwise():
    small = fit(X, front(X), links_maximum_number=100)
    assert small.n_links_ <= 100
    assert miss(small.predict(NEW), front(NEW)) < 0.02


def test_a_curve_is_predicted_between_its_points_with_slopes_and_a_band(model):
    truth = front(NEW, BETWEEN)
    assert miss(model.predict(NEW, coordinates=BETWEEN), truth) < 0.01
    assert model.predict(NEW, coordinates=T) == pytest.approx(model.predict(NEW), abs=1e-9)
    assert model.predict(NEW[0], coordinates=BETWEEN).shape == (37,)
    assert model.jacobian(NEW[:0], coordinates=BETWEEN).shape == (0, 37, 2)
    steps = [[model.predict(NEW + sign * h, coordinates=BETWEEN) for sign in (1, -1)] for h in 1e-6 * np.eye(2)]
    slopes = np.stack([(up - down) / 2e-6 for up, down in steps], axis=2)
    assert model.jacobian(NEW, coordinates=BETWEEN) == pytest.approx(slopes, abs=1e-4)
    low, high = model.predict_interval(NEW, coordinates=BETWEEN)
    at_front = np.abs(truth) < 0.7
    assert ((low <= truth) & (truth <= high))[at_front].mean() > 0.75
    assert np.mean(high - low) < 0.1


def test_new_runs_are_suggested_for_a_curve(model):
    left = X[:, 0] < 0.6
    assert ms.analysis.suggest_samples(model, X[left], front(X[left]), 1)[0, 0] > 0.6


def test_coordinates_outside_their_range_are_flagged(model):
    assert model.out_of_sample(NEW[0], coordinates=[0.5, 1.5]).outputs.tolist() == [False, True]
    with pytest.warns(ms.OutOfSampleWarning, match="'coordinate' is 1.5"):
        model.predict(NEW, coordinates=[0.5, 1.5])


def test_a_stored_curve_predicts_the_same(model, tmp_path):
    model.save(tmp_path)
    for twin in (ms.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(twin.predict(NEW), model.predict(NEW))
        assert np.array_equal(twin.predict(NEW, coordinates=BETWEEN), model.predict(NEW, coordinates=BETWEEN))
        assert np.array_equal(twin.predict_interval(NEW), model.predict_interval(NEW))


def test_a_build_goes_on_from_a_recorded_curve(model, recorded):
    resumed = fit(X, front(X), checkpoint_to_start_build_from=recorded, freeze_structure=True)
    assert miss(resumed.predict(NEW, coordinates=BETWEEN), front(NEW, BETWEEN)) < 0.01


@pytest.mark.parametrize("points", [20, 700])
def test_the_c_of_a_curve_gives_what_the_library_does_also_in_blocks(model, points, tmp_path):
    other = copy(model)
    other.model_ = model.model_.pointwise.at(np.linspace(0, 1, points)[:, None])
    x = NEW[:3]
    export = ms.export.to_c(other, tmp_path / "front", coverage=0.9 if points == 20 else None)
    y = model.predict(x, coordinates=np.linspace(0, 1, points))
    assert run_c(export, "front_predict", x, points)[0] == pytest.approx(y, abs=1e-9)
    both = run_c(export, "front_jacobian", x, 3 * points, further=[points])[0]
    assert both[:, points:] == pytest.approx(other.jacobian(x).reshape(3, -1), abs=1e-7)
    if points == 20:
        ends = run_c(export, "front_interval", x, 60, further=[20, 40])[0]
        assert ends[:, 20:] == pytest.approx(np.hstack(other.predict_interval(x)), abs=1e-7)


def test_the_other_exports_of_a_curve_give_what_the_library_does(model, tmp_path):
    y = pytest.approx(model.predict(NEW), abs=1e-9)
    ms.export.to_python(model, tmp_path / "front.py")
    assert runpy.run_path(str(tmp_path / "front.py"))["predict"](NEW) == y
    ms.export.to_onnx(model, tmp_path / "front.onnx", precision="float64")
    session = onnxruntime.InferenceSession(str(tmp_path / "front.onnx"), providers=["CPUExecutionProvider"])
    assert session.run(None, {session.get_inputs()[0].name: NEW})[0] == y
    assert y == np.array(ms.export.to_casadi(model)(NEW.T)).T
    assert model.pointwise_.predict(np.column_stack([NEW, np.full(30, T[7])])) == pytest.approx(
        model.predict(NEW)[:, 7]
    )


def test_the_fmu_of_a_curve_gives_what_the_library_does(model, tmp_path):
    (file,) = ms.export.to_fmu(model, tmp_path / "front.fmu").files
    result = simulate_fmu(str(file), start_values={"x0": 0.3, "x1": 0.6}, stop_time=1, output_interval=1)
    assert [result[f"y{i}"][-1] for i in range(len(T))] == pytest.approx(model.predict([0.3, 0.6]), abs=1e-9)


def test_two_narrow_peaks_are_followed_at_the_least_effort():
    def peaks(x):
        return np.exp(-(((T - 0.15 - 0.3 * x[:, :1]) / 0.025) ** 2)) + np.exp(
            -(((T - 0.55 - 0.3 * x[:, 1:]) / 0.03) ** 2)
        )

    assert miss(fit(X, peaks(X)).predict(NEW), peaks(NEW)) < 0.03 * peaks(NEW).std()


def test_a_pulse_is_learned_and_judged_in_physical_units_whatever_decades_its_tails_span():
    def pulse(x):
        late = (T - 0.2 - 0.6 * x[:, :1]) / 0.02
        return (1 + x[:, 1:]) * np.tanh(late) / np.cosh(late)

    model = fit(X, pulse(X), coordinates=T)
    assert set(model.report_.scales) == {"physical"}
    assert miss(model.predict(NEW), pulse(NEW)) < 0.03 * pulse(NEW).std()


def test_the_command_line_predicts_at_other_coordinates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("runs.csv", np.hstack([X, wave(X, T[::10])]), delimiter=",", header="a,b,c,d,e,f,g,h", comments="")
    np.savetxt("t.csv", T[::10], header="t", comments="")
    assert (
        main(shlex.split("build runs.csv wave --inputs a b --outputs c d e f g h --coordinates t.csv --effort fast"))
        == 0
    )
    np.savetxt("t.csv", [0.3, 0.4], header="t", comments="")
    assert main(shlex.split("predict wave runs.csv --coordinates t.csv -o out.csv")) == 0
    assert ms.read_table("out.csv")[["y0", "y1"]].values == pytest.approx(wave(X, np.array([0.3, 0.4])), abs=0.01)


def test_the_command_line_takes_the_columns_beside_the_inputs_as_the_curve(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runs = np.column_stack([np.arange(len(X)), X, wave(X, T[::10])])
    np.savetxt("runs.csv", runs, delimiter=",", header="run,a,b,c,d,e,f,g,h", comments="")
    np.savetxt("t.csv", T[::10], header="t", comments="")
    assert main(shlex.split("build runs.csv wave --inputs a --coordinates t.csv")) == 1  # b would be a seventh point
    assert main(shlex.split("build runs.csv wave --inputs a b --coordinates t.csv --effort fast")) == 0
    assert "'run'" in capsys.readouterr().err
    assert ms.load("wave").model_.outputs.names == tuple("cdefgh")


def test_the_pictures_hold_the_predictions(model):
    ax = ms.plots.curves(model, NEW[:2], front(NEW[:2]), ax=Figure().subplots())
    assert ax.lines[2].get_ydata() == pytest.approx(model.predict(NEW[1]))
    assert np.array_equal(ax.lines[3].get_xydata(), np.column_stack([T, front(NEW[1])]))
    mesh = np.random.default_rng(2).uniform(0, 1, (50, 2))
    plane = fit(X, X @ mesh.T, coordinates=mesh)
    ax = ms.plots.field(plane, NEW[0], ax=Figure().subplots())
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(mesh @ NEW[0], abs=1e-4)
    assert plane.predict(NEW, coordinates=[[0.4, 0.6]])[:, 0] == pytest.approx(NEW @ [0.4, 0.6], abs=1e-4)


@pytest.mark.filterwarnings("error")  # although the first point has one value in all runs
def test_shared_points_may_hold_several_quantities_and_have_gaps_in_every_run():
    def both(x):
        return np.stack([wave(x), 5 + x[:, 1:] * T], axis=2)

    y = np.where(np.random.default_rng(3).random((40, 60, 2)) < 0.1, np.nan, both(X))
    gappy = fit(X, y, coordinates=T, missing="drop")
    assert gappy.predict(NEW) == pytest.approx(both(NEW), abs=0.01)
    assert gappy.jacobian(NEW[0]).shape == (60, 2, 2)
    assert gappy.score(NEW, both(NEW)) > 0.9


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
    values = front(X, np.linspace(0, 1, 10_000)).reshape(-1, 1)
    rows, weight = telling_rows(values, np.arange(40).repeat(10_000), 20_000, np.random.default_rng(0))
    steep = np.abs(values[:, 0]) < 0.9
    assert len(rows) < 21_000
    assert steep[rows].mean() > 3 * steep.mean()
    assert np.average(steep[rows], weights=weight) == pytest.approx(steep.mean(), rel=0.05)


def test_a_narrow_feature_leaves_its_share_of_the_points_to_the_rest():
    values = np.sign(front(X, np.linspace(0, 1, 1000))).reshape(-1, 1)
    rows, _ = telling_rows(values, np.arange(40).repeat(1000), 4000, np.random.default_rng(0))
    assert len(rows) == pytest.approx(4000, rel=0.05)


@pytest.mark.parametrize(
    ("y", "coordinates", "message"),
    [
        (front(X), T[1:], "there are 59 coordinates"),
        (front(X), np.where(T > 0.5, np.nan, T), "must be finite"),
        (front(X), 0 * T, "all coordinates are the same"),
        (list(front(X)), [T] * 39, "y has 40 runs but coordinates has 39"),
        (list(front(X)), [T] * 39 + [T[1:]], "run 39 of y has shape"),
    ],
)
def test_coordinates_that_do_not_fit_are_refused(y, coordinates, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, coordinates=coordinates)
