"""What real data bring: noise, failed runs, repeats, runs, fields, and very few, many or wide rows."""

import numpy as np
import pytest
from toys import error, inputs, truth

import mlsurrogate as ms

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

NEW = inputs(1000, seed=1)


def fast(x, y, **keywords):
    return ms.Regressor(effort="fast").fit(x, y, **keywords)


def noise(size, deviation, seed=2):
    return np.random.default_rng(seed).normal(0, deviation, size)


def test_noise_is_not_fitted_and_the_report_tells_its_size():
    x = inputs(400)
    model = fast(x, truth(x) + noise(400, 0.05))
    assert np.std(model.predict(NEW) - truth(NEW)) < 0.6 * 0.05
    assert model.report_.rmse[0] == pytest.approx(0.05, rel=0.3)
    assert "Noise, not the model" in str(model.report_)
    assert model.report_.suspect_rows == ()


def test_pure_noise_gives_about_the_mean():
    model = fast(inputs(200), noise(200, 1.0))
    assert np.std(model.predict(NEW)) < 0.2
    assert model.report_.error[0] > 0.95


def test_a_noisy_plane_is_no_worse_than_least_squares():
    x, slopes = inputs(100), np.array([1.0, -2.0, 0.5])
    y = x @ slopes + noise(100, 0.1)
    plane = np.c_[NEW, np.ones(len(NEW))] @ np.linalg.lstsq(np.c_[x, np.ones(100)], y, rcond=None)[0]
    assert error(fast(x, y).predict(NEW), NEW @ slopes) < 1.3 * error(plane, NEW @ slopes)


@pytest.mark.parametrize("failure", [0.0, 1e4])
def test_failed_runs_are_listed_and_stay_out_of_the_model_and_its_error(failure):
    x, failed = inputs(400), (3, 77, 150, 151, 399)
    y = truth(x)
    y[list(failed)] = failure
    model = fast(x, y)
    assert model.report_.suspect_rows == failed
    assert error(model.predict(NEW), truth(NEW)) < 1e-3
    assert model.report_.overall < 1e-3


def test_a_sharp_peak_is_not_taken_for_failed_runs():
    def peaked(x):
        return x[:, 0] + 3 * np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.003)

    x = inputs(500)[:, :2]
    model = fast(x, peaked(x))
    assert model.report_.suspect_rows == ()
    assert model.predict([0.5, 0.5]) == pytest.approx(3.5, rel=0.05)


def test_a_wild_value_among_too_few_rows_to_judge_stays_in_the_reported_error():
    x = inputs(20)
    report = fast(x, truth(x) + 5 * (np.arange(20) == 3)).report_
    assert report.suspect_rows == ()
    assert report.error[0] > 0.7


def test_repeated_rows_do_not_flatter_the_error():
    x = inputs(60)
    model = fast(np.tile(x, (5, 1)), np.tile(truth(x) + noise(60, 0.1), 5))
    assert model.report_.rmse[0] > 0.07


def runs():
    """Forty runs of ten times each. Every run has an offset of its own, which no other run reveals."""
    x = np.c_[np.repeat(inputs(40)[:, :2], 10, axis=0), np.tile(np.linspace(0, 1, 10), 40)]
    return x, truth(x) + x[:, 2] + np.repeat(noise(40, 0.1), 10)


def test_runs_are_recognised_and_left_out_whole():
    report = fast(*runs()).report_
    assert "40 runs that share x0, x1" in str(report)
    assert report.rmse[0] > 0.06


def test_runs_are_recognised_when_their_values_jitter():
    x, y = runs()
    assert fast(x + noise(x.shape, 1e-6), y).report_.rmse[0] > 0.06


def test_groups_keep_runs_together_that_the_rows_do_not_reveal():
    x = inputs(200)[:, :2]
    batch = (x[:, 0] * 15).astype(int)
    y = truth(x) + noise(15, 0.1)[batch]
    assert fast(x, y, groups=batch).report_.rmse[0] > 1.5 * fast(x, y).report_.rmse[0]


def test_a_grid_is_not_taken_for_runs_and_is_smooth_between_its_levels():
    levels = np.meshgrid(np.linspace(0.1, 0.9, 16), np.geomspace(0.1, 0.9, 16), [0.1, 0.5, 0.9])
    x = np.column_stack([axis.ravel() for axis in levels])
    model = fast(x, truth(x))
    assert "runs that share" not in str(model.report_)
    assert "16 x 16 x 3 levels of x0, x1, x2" in str(model.report_)
    assert error(model.predict(NEW), truth(NEW)) < 1e-3


def test_a_row_that_lacks_one_output_still_serves_the_other():
    x = inputs(200)
    y = np.c_[truth(x), x[:, 0] * x[:, 1]]
    y[x[:, 0] > 0.5, 1] = np.nan
    model = fast(x, y, missing="drop")
    assert error(model.predict(NEW)[:, 0], truth(NEW)) < 1e-2
    assert f"lack some outputs, for the other outputs: {(x[:, 0] > 0.5).sum()}." in str(model.report_)


def curves(x):
    return np.sin(3 * x[:, :1] * np.linspace(0, 1, 300)) + x[:, 1:2] * np.linspace(1, 2, 300)


def test_a_field_goes_through_a_small_basis():
    x = inputs(160)
    model = fast(x, curves(x))
    assert len(model.model_.field.basis) < 12
    assert error(model.predict(NEW), curves(NEW)) < 5e-3


def test_a_field_with_gaps_uses_the_rest_of_each_row():
    x = inputs(160)
    y = curves(x)
    y[x[:, 0] > 0.5, 100:110] = np.nan
    assert error(fast(x, y, missing="drop").predict(NEW), curves(NEW)) < 2e-2
    y[:, 5], y[:3, 5] = np.nan, 1 + np.arange(3)
    with pytest.raises(ValueError, match="too few to find their basis"):
        fast(x, y, missing="drop")


def test_unrelated_outputs_in_mixed_units_each_keep_their_accuracy():
    x, weights = np.random.default_rng(0).uniform(size=(300, 30)), noise((30, 25), 1.0) * np.logspace(-9, 9, 25)
    model = fast(x[:200], x[:200] @ weights)
    assert model.model_.field is None
    assert error(model.predict(x[200:]), x[200:] @ weights) < 1e-5


@pytest.mark.parametrize(("rows", "bound"), [(5, 1.3), (25, 0.2)])
def test_tiny_data(rows, bound):
    x = inputs(rows)
    model = fast(x, truth(x))
    assert error(model.predict(NEW), truth(NEW)) < bound


def test_the_few_inputs_that_matter_are_found_among_thousands():
    x = noise((300, 2000), 1.0)
    y = 3 * x[:, 7] - 2 * x[:, 1500] + noise(300, 0.1, seed=3)
    model = fast(x[:100], y[:100])
    assert error(model.predict(x[100:]), y[100:]) < 0.06
    assert len(model.report_.disconnected) > 1900


def test_long_data_is_sampled_from_a_memmap_but_its_range_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("mlsurrogate.data.dataset.MOST_ROWS", 2000)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (50_000, 3))
    x[:] = inputs(50_000)
    model = fast(x, truth(x.astype(float)))
    assert "2000 of the 50000 rows" in str(model.report_)
    assert not model.out_of_sample(x).inputs.any()
    assert error(model.predict(NEW), truth(NEW)) < 1e-3


def test_what_cannot_fit_in_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"needs about \d+ GB"):
        fast(inputs(5000), np.broadcast_to(1.0, (5000, 190_000)))
    with pytest.raises(MemoryError, match=r"\d+ GB for \d+ weights"):
        fast(inputs(50), truth(inputs(50)), effort="standard", layers=[200, 200, 1], trainer=ms.LevenbergMarquardt())


def test_logs_are_found_for_a_power_law_that_no_column_shows():
    x = 1 + inputs(100)
    model = fast(x, x[:, 0] ** 2.5 / np.sqrt(x[:, 1] * x[:, 2]))
    assert model.report_.heads[0].maps == "log(x0, x1, x2) -> log"
    assert model.n_links_ == 4


def test_a_chosen_map_stays_finite_at_zero_for_an_input_sampled_from_there():
    x = inputs(200, low=0.0, high=1.0)
    assert np.isfinite(fast(x, 1 + np.sqrt(x[:, 0]) * x[:, 1]).predict([0.0, 0.0, 0.0]))
