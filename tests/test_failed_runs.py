"""Values of failed runs are set aside, real values stay, and where runs failed together the model does not answer."""

import warnings

import numpy as np
import pytest
from toys import NEW, error, front, inputs, truth

import mlsurrogate as ms


def fast(x, y, **settings):
    return ms.Regressor(effort="fast", out_of_sample="ignore").fit(x, y, **settings)


def suspects(x, y):
    """The screening comes before the search, and so needs no time for one."""
    return fast(x, y, time_limit=1e-9).report_.suspect_rows


def flagged(model, x):
    return model.out_of_sample(x).inputs.any(axis=1)


@pytest.mark.parametrize("code", [-999.0, 0.0, 1e30])
@pytest.mark.parametrize(("rows", "failed"), [(20, (7,)), (30, (2, 11, 19))])
def test_a_code_is_found_among_few_rows(code, rows, failed):
    x = inputs(rows)
    model = fast(x, np.where(np.isin(np.arange(rows), failed), code, truth(x)))
    assert model.report_.suspect_rows == failed
    assert max(error(model.predict(NEW), truth(NEW)), model.report_.overall) < 0.01


def test_a_code_in_one_output_costs_the_other_no_row():
    x = inputs(60)
    y = np.column_stack([np.where(x[:, 0] > 0.7, -999, truth(x)), np.exp(2 * x[:, 0]) + x[:, 2]])
    model = fast(x, y)
    assert model.report_.suspect_rows == tuple(np.flatnonzero(x[:, 0] > 0.7))
    assert error(model.predict(NEW)[:, 1], np.exp(2 * NEW[:, 0]) + NEW[:, 2]) < 1e-5


def test_a_failed_run_of_a_field_is_set_aside_whole():
    def curves(x):
        return 2 + np.sin(3 * x[:, :1] * np.linspace(0, 1, 60)) + x[:, 1:2]

    x = inputs(40)
    y = curves(x)
    y[[4, 30]] = 0
    model = fast(x, y)
    assert model.report_.suspect_rows == (4, 30)
    assert error(model.predict(NEW), curves(NEW)) < 0.01


@pytest.mark.parametrize("failure", [-999.0, 0.0, np.nan])
def test_the_corner_in_which_runs_failed_is_flagged(failure):
    x, new = inputs(150), inputs(3000, 1, 0.15, 0.85)
    model = fast(x, np.where(x[:, 0] + x[:, 1] > 1.3, failure, truth(x)), missing="drop")
    deep, clear = new[new[:, 0] + new[:, 1] > 1.45], new[new[:, 0] + new[:, 1] < 1.15]
    assert flagged(model, deep).mean() > 0.9
    assert flagged(model, clear).mean() < 0.02
    assert max(error(model.predict(clear), truth(clear)), model.report_.overall) < 1e-4
    assert "where runs failed" in str(model.report_)


def test_resuming_elsewhere_keeps_the_flag_where_runs_failed(tmp_path):
    x, more = inputs(80), inputs(40, 3, 0.1, 0.4)
    fast(x, np.where(x[:, 0] + x[:, 1] > 1.3, -999, truth(x)), checkpoint_address=tmp_path)
    model = fast(more, truth(more), checkpoint_to_start_build_from=tmp_path)
    assert flagged(model, np.array([[0.5, 0.5, 0.5], [0.8, 0.8, 0.5]])).tolist() == [False, True]


def test_resuming_adds_a_second_place_where_runs_failed_to_the_first(tmp_path):
    x, more = inputs(100), inputs(100, 3) * [0.7, 1, 1]
    fast(x, np.where(x[:, 0] > 0.7, -999, truth(x)), checkpoint_address=tmp_path)
    model = fast(more, np.where(more[:, 1] > 0.7, -999, truth(more)), checkpoint_to_start_build_from=tmp_path)
    places = np.array([[0.4, 0.4, 0.5], [0.82, 0.4, 0.5], [0.4, 0.82, 0.5]])
    assert flagged(model, places).tolist() == [False, True, True]


@pytest.mark.parametrize("failure", [-999.0, np.nan])
def test_runs_that_failed_here_and_there_flag_nothing(failure):
    x = inputs(150)
    model = fast(x, np.where(np.arange(150) % 10 == 0, failure, truth(x)), missing="drop")
    assert not flagged(model, NEW).any()


def test_a_regime_stays_and_keeps_its_input_connected():
    def regime(x):
        return truth(x) + 3 * (x[:, 2] > 0.85)

    x = inputs(150)
    model = fast(x, regime(x))
    assert model.report_.suspect_rows == model.report_.disconnected == ()
    assert model.predict([0.5, 0.5, 0.88]) - model.predict([0.5, 0.5, 0.5]) == pytest.approx(3, abs=0.5)


REAL = {
    "clamped at zero": lambda x: np.maximum(front(x), 0),
    "zero below a threshold": lambda x: np.maximum(x[:, 0] - 0.35, 0) * np.exp(x[:, 1]),
    "saturated": lambda x: np.minimum(front(x), 1),
    "rounded": lambda x: front(x).round(1),
    "counts": lambda x: np.random.default_rng(0).poisson(6 * truth(x)).astype(float),
    "a step in a corner": lambda x: truth(x) + 3 * (x[:, 0] + x[:, 1] > 1.5),
    "a peak": lambda x: np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.01),
}


@pytest.mark.parametrize("function", REAL.values(), ids=REAL)
def test_real_values_are_not_taken_for_failures(function):
    tables = {(rows, seed): inputs(rows, seed) for rows in (20, 60, 200) for seed in range(4)}
    assert [key for key, x in tables.items() if suspects(x, function(x))] == []


def test_the_screening_can_be_turned_off():
    x = inputs(40)
    report = fast(x, np.where(np.arange(40) == 5, -999, truth(x)), screen_failed_runs=False).report_
    assert report.suspect_rows == ()
    assert report.rmse[0] > 0.3 * 999 / np.sqrt(40)


def test_a_target_is_met_on_the_good_rows_and_the_build_says_only_that():
    x = inputs(60)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = fast(x, np.where(np.arange(60) % 20 == 0, -999, truth(x)), target_error=0.01)
    assert model.report_.heads[0].reason == "target_error"
    assert max(model.report_.overall, error(model.predict(NEW), truth(NEW)) / 2) <= 0.01


def test_a_code_in_the_only_validation_row_gives_a_model_or_a_clear_error():
    x, own = inputs(60), {"validation_input_data": NEW[:1], "validation_output_data": [-999.0]}
    try:
        assert np.isfinite(fast(x, truth(x), **own).report_.overall)
    except ValueError as refusal:
        assert "validation rows" in str(refusal)
