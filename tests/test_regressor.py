"""The main job: raw columns in, an accurate model out."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from toys import NEW, X, Y, error, front, side, small, small_classifier, truth, two_outputs

import mlsurrogate as ms
from mlsurrogate.core import MAPS
from mlsurrogate.example import __main__ as example


def physics(rows, seed):
    """Inputs and outputs in raw units, some of which span decades."""
    u = np.random.default_rng(seed).uniform(0.03 * seed, 1 - 0.03 * seed, (rows, 2))
    x = pd.DataFrame({"pressure": 10 ** (3 + 4 * u[:, 0]), "temperature": 300 + 600 * u[:, 1]})
    rate = 1e-12 * x.pressure**1.5 * np.exp(-2000 / x.temperature)
    return x, pd.DataFrame({"rate": rate, "drift": np.sin(x.temperature / 200) * np.log10(x.pressure)})


@pytest.fixture(scope="module")
def model():
    return ms.Regressor(effort="fast").fit(*physics(400, 0))


def test_raw_columns_give_an_accurate_model_and_an_honest_report(model):
    x, y = physics(1000, 1)
    predicted, report = model.predict(x), model.report_
    measured = [error(np.log(predicted[:, 0]), np.log(y.rate.to_numpy())), error(predicted[:, 1], y.drift.to_numpy())]
    assert max(measured) < 3e-3
    assert (report.names, report.scales) == (("rate", "drift"), ("log", "physical"))
    assert (measured < 3 * report.error).all()
    assert report.error.max() < 1e-2
    assert report.rmse[1] == pytest.approx(report.error[1] * physics(400, 0)[1].drift.std(), rel=0.01)


def test_the_report_prints_maps_links_seconds_and_reasons(model):
    report, text = model.report_, str(model.report_)
    assert report.finished
    assert report.seconds > 0
    assert report.links == model.n_links_ > 0
    assert "log(pressure" in report.heads[0].maps
    assert all(head.reason != "unfinished" and head.reason in text and head.maps in text for head in report.heads)


def test_one_row_in_any_form_equals_its_row_of_a_batch(model):
    x = physics(5, 1)[0]
    batch, row = model.predict(x), x.iloc[3]
    for form in (row.to_numpy(), row.tolist(), tuple(row), row[::-1], row.to_dict(), x.to_records(index=False)[3]):
        assert_allclose(model.predict(form), batch[3], rtol=1e-9)
    assert model.predict(x[:1]).shape == (1, 2)
    assert model.predict(x[:0]).shape == (0, 2)


def test_threads_get_their_own_answers(model):
    x = physics(300, 1)[0].to_numpy()
    jobs = [*x, *(x[:count] for count in range(2, 60))]
    expected = [model.predict(job) for job in jobs]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # so that threads change in the middle of a row
    try:
        with ThreadPoolExecutor(6) as pool:
            runs = list(pool.map(lambda order: [model.predict(job) for job in jobs[::order]][::order], [1, -1] * 3))
    finally:
        sys.setswitchinterval(usual)
    assert all(np.array_equal(a, b) for found in runs for a, b in zip(found, expected))


def test_a_long_batch_needs_little_memory_beyond_input_and_output():
    model, x = small().fit(X, Y), np.tile(NEW.astype(np.float32), (10_000, 1))
    tracemalloc.start()
    y = model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - y.nbytes < x.nbytes / 4


def test_score_is_r_squared():
    y, weight = two_outputs(NEW), np.linspace(0, 1, len(NEW))
    model = small(2, layers=[2]).fit(X, two_outputs(X))
    assert model.score(NEW, y) == pytest.approx(r2_score(y, model.predict(NEW)))
    assert model.score(NEW, y, weight) == pytest.approx(r2_score(y, model.predict(NEW), sample_weight=weight))
    with pytest.raises(ValueError, match=r"y has shape \(200, 1\)"):
        model.score(NEW, y[:, 0])


def test_tables_go_by_name_for_validation_prediction_and_score():
    x, y = physics(100, 0)
    more_x, more_y = physics(30, 1)
    straight = small(2).fit(x, y, validation_input_data=more_x, validation_output_data=more_y)
    swapped_x, swapped_y = more_x.iloc[:, ::-1], more_y.iloc[:, ::-1]
    swapped = small(2).fit(x, y, validation_input_data=swapped_x, validation_output_data=swapped_y)
    assert_array_equal(swapped.predict(swapped_x.assign(note="text")), straight.predict(more_x))
    assert swapped.score(swapped_x, swapped_y) == straight.score(more_x, more_y)
    with pytest.raises(ValueError, match="lacks the column 'temperature'"):
        straight.predict(more_x.rename(columns={"temperature": "T"}))


def test_a_series_with_named_rows_is_one_column():
    y = pd.Series(Y, index=[f"run {i // 2}" for i in range(len(Y))], name="lift")
    model = small().fit(X[:120], y[:120], validation_input_data=X[120:], validation_output_data=y[120:])
    assert model.report_.names == ("lift",)
    assert model.score(X, y) == model.score(X, Y) > 0.99


def test_a_flat_x_is_one_row_or_the_rows_of_a_single_input():
    single = small()
    single.build(X[:, 0], Y)
    assert_array_equal(single.predict(NEW[:, 0]), single.predict(NEW[:, :1]))
    assert np.ndim(single.predict(0.5)) == 0
    with pytest.raises(ValueError, match=r"X has 200 features.*expecting 3"):
        small().fit(X, Y).predict(NEW[:, 0])


@pytest.mark.parametrize("maptype", MAPS)
def test_a_chosen_map_is_used_on_both_sides(maptype):
    x = X * [-1 if maptype == "neg_log" else 1, 1, 1]
    y = {"neg_log": -Y, "sign": np.sign(Y - 1.1), "logit": Y / 2}.get(maptype, Y)
    first = ms.Column("a", "direct" if maptype == "sign" else maptype)
    model = small(inputs=[first, "b", "c"], outputs=[ms.Column("y", maptype)], out_of_sample="ignore").fit(x, y)
    head = model.model_.heads[0]
    assert (head.inputs.maps[0].name, head.outputs.maps[0].name) == (first.maptype, maptype)
    assert model.score(x, y) > 0.8


def test_abs_log_gives_magnitude_and_sign():
    def signed(x):
        return np.sign(x[:, 0] - 0.5) * 10 ** (6 * x[:, 1])

    model = ms.Regressor(outputs=[ms.Column("y", "abs_log")], effort="fast").fit(X, signed(X))
    clear = NEW[np.abs(NEW[:, 0] - 0.5) > 0.05]
    assert_allclose(model.predict(clear), signed(clear), rtol=1e-3)


def test_more_effort_buys_accuracy():
    errors = {
        effort: error(ms.Regressor(effort=effort).fit(X, front(X)).predict(NEW), front(NEW))
        for effort in ("fast", "standard")
    }
    assert errors["standard"] < errors["fast"]


def test_a_time_limit_that_has_passed_still_gives_a_model():
    model = ms.Regressor(time_limit=1e-9).fit(X, Y)
    assert model.report_.heads[0].reason == "time_limit"
    assert model.score(NEW, truth(NEW)) > 0.3


def test_the_example_predicts_true_values_and_leaves_no_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example.main(effort="fast")
    rows = capsys.readouterr().out.splitlines()[-example.KEPT_BACK * len(example.OUTPUTS) :]
    predicted, true = np.array([row.split()[-2:] for row in rows], dtype=float).T
    assert_allclose(predicted, true, rtol=0.03)
    assert not list(tmp_path.iterdir())


def test_a_frame_gives_the_same_numbers_however_it_is_read_and_never_a_date():
    model = small(inputs=["a", "b", "c"]).fit(X, Y)
    for rows in (3, 1000):
        x = np.resize(NEW, (rows, 3))
        columns, expected = dict(zip("cba", x.T[::-1])), model.predict(x)
        for frame in (pd.DataFrame, pl.DataFrame):
            assert_array_equal(model.predict(frame(columns)), expected)
            assert_array_equal(model.predict(frame({"run": ["r"] * rows, **columns})), expected)
            dated = dict(zip("abc", x.T)) | {"b": np.full(rows, np.datetime64("2020-01-01", "ms"))}
            with pytest.raises(ValueError, match="column 'b' of x holds datetime"):
                model.predict(frame(dated))
    assert model.predict(pd.Series({"run": "r", "c": 0.5, "b": 0.4, "a": 0.3})) == model.predict([0.3, 0.4, 0.5])


def test_a_table_that_names_its_columns_as_arrow_does_goes_by_name():
    class Arrow:
        column_names, columns = ("c", "a", "b"), tuple(NEW.T[[2, 0, 1]])

        def __getitem__(self, name):
            return self.columns[self.column_names.index(name)]

    model = small(inputs=["a", "b", "c"]).fit(X, Y)
    assert_array_equal(model.predict(Arrow()), model.predict(NEW))


def test_a_score_passes_over_missing_true_values():
    y, labels = two_outputs(NEW), side(NEW).astype(float)
    model, classifier = small(2).fit(X, two_outputs(X)), small_classifier().fit(X, side(X).astype(float))
    got = model.predict(NEW)
    expected = (r2_score(y[50:, 0], got[50:, 0]) + r2_score(y[:, 1], got[:, 1])) / 2
    y[:50, 0] = labels[:50] = np.nan
    assert model.score(NEW, y) == pytest.approx(expected, rel=1e-12)
    assert classifier.score(NEW, labels) == pytest.approx(np.mean(classifier.predict(NEW[50:]) == labels[50:]))
    assert np.isnan(small(out_of_sample="nan").fit(X, Y).score(2 * NEW, truth(NEW)))  # but not over missing answers
    with pytest.raises(ValueError, match="column 0 of y has no true value"):
        model.score(NEW[:50], y[:50])
