import csv
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1]
SHARED = {"trainer": ms.LevenbergMarquardt(20), "final_learning": False, "out_of_sample": "ignore"}
CONFIGURATIONS = {
    "tiny": [1, 1],
    "good": [8, "pa", 6, 1],
    "hasty": {"layers": [20, 20, 1], "trainer": ms.Momentum(step_size=1e-3, iterations=2)},
    "middling": {"layers": [(2, 2), 2, 1], "paths": [[0], [1]]},
}
trainings = []


@dataclass(frozen=True)
class Watched(ms.Adam):
    """Counts its trainings, and raises what the list holds at that count."""

    def steps(self, *arguments):
        if error := trainings.pop(0):
            raise error
        return super().steps(*arguments)


def watched_sweep(script, x=X, y=Y, configurations=([2, 1], [4, 1]), **more):
    trainings[:] = script
    result = ms.sweep(x, y, configurations, 2, **{**SHARED, "trainer": Watched(iterations=5), **more})
    assert not trainings
    return result


@pytest.fixture(scope="module")
def result():
    return ms.sweep(X, Y, CONFIGURATIONS, repeats=3, **SHARED)


def test_every_run_is_scored_on_the_same_rows(result):
    held = result.validation
    assert held.sum() == 30
    for outcome in result.outcomes:
        errors = [np.sqrt(np.mean((m.predict(X[held]) - Y[held]) ** 2)) / Y.std() for m in outcome.models]
        assert len(set(errors)) == 3
        assert_allclose([outcome.error, outcome.spread], [np.mean(errors), np.std(errors, ddof=1)], rtol=1e-6)


def test_a_run_is_an_ordinary_build_that_can_be_repeated(result):
    outcome = next(o for o in result.outcomes if o.name == "hasty")
    again = ms.Regressor(**outcome.settings, seed=2).fit(X, Y, validation_indices=result.validation)
    assert again.trainer == CONFIGURATIONS["hasty"]["trainer"]
    assert_array_equal(again.predict(X), outcome.models[2].predict(X))


def test_ranking_best_and_front(result):
    assert [(o.name, o.links) for o in result.outcomes] == [("good", 61), ("middling", 21), ("tiny", 5), ("hasty", 501)]
    assert result.best.report_.overall == min(result.outcomes[0].errors)
    assert [o.name for o in result.front] == ["tiny", "middling", "good"]


def test_the_printed_table(result):
    heading, first, *_, last = (line.split() for line in str(result).splitlines())
    good = result.outcomes[0]
    assert heading == ["links", "error", "spread", "seconds", "runs", "front", "configuration"]
    assert first == ["1", "61", f"{good.error:.2e}", f"{good.spread:.1e}", f"{good.seconds:.2f}", "3/3", "*", "good"]
    assert last[-2:] == ["3/3", "hasty"]


def test_csv_and_frame_hold_the_same_figures(result, tmp_path):
    result.to_csv(tmp_path / "sweep.csv")
    read, frame = pd.read_csv(tmp_path / "sweep.csv", keep_default_na=False), result.to_frame()
    pd.testing.assert_frame_equal(read, frame, check_dtype=False)  # a whole number is written without its .0
    assert frame["error"].tolist() == [o.error for o in result.outcomes]


def test_names_stay_text_in_a_csv_file(tmp_path):
    for name, written in [("=1+1", "'=1+1"), ('a,"b"\nç', 'a,"b"\nç')]:
        ms.sweep(X, Y, {name: [1, 1]}, 1, **SHARED).to_csv(tmp_path / "sweep.csv")
        with open(tmp_path / "sweep.csv", newline="", encoding="utf-8") as file:
            assert [row["configuration"] for row in csv.DictReader(file)] == [written]


def test_a_wrong_configuration_is_recorded_and_ranks_last():
    with pytest.warns(UserWarning, match="2 of 4 runs failed"):
        result = ms.sweep(X, Y, [[3, "pa", 1], [2, 1]], 2, **SHARED)
    good, bad = result.outcomes
    assert (good.name, len(good.models), bad.models, result.front) == ("layers=[2, 1]", 2, (), [good])
    assert "layers=[3, 'pa', 1] failed with ValueError: layers[1] = 'pa'" in str(result)
    with pytest.raises(ValueError, match="every run of layers"):
        _ = bad.best


def test_one_failed_run_loses_nothing_else_and_is_tried_again(tmp_path):
    with pytest.warns(UserWarning, match="1 of 4 runs failed"):
        result = watched_sweep([None, MemoryError("too big"), None, None], folder=tmp_path)
    assert {o.failures: len(o.models) for o in result.outcomes} == {("MemoryError: too big",): 1, (): 2}
    assert [len(o.models) for o in watched_sweep([None], folder=tmp_path).outcomes] == [2, 2]


def test_an_interrupted_sweep_goes_on_where_it_stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        watched_sweep([None, None, None, KeyboardInterrupt()], folder=tmp_path / "runs")
    resumed, unbroken = watched_sweep([None], folder=tmp_path / "runs"), watched_sweep([None] * 4)
    assert [o.errors for o in resumed.outcomes] == [o.errors for o in unbroken.outcomes]
    assert_array_equal(resumed.best.predict(X), unbroken.best.predict(X))


@pytest.mark.parametrize(
    ("change", "new_runs"),
    [
        ({}, 0),
        ({"configurations": [[4, 1], [6, 1], [2, 1]]}, 2),
        ({"y": Y + (np.arange(200) == 7)}, 4),
        ({"x": X[:, ::-1]}, 4),
        ({"keep": Y < 1}, 4),
        ({"sample_weight": 2 + X[:, 0]}, 4),
        ({"valid_percentage": 30}, 4),
        ({"validation_indices": [1, 2, 3]}, 4),
        ({"activation": "relu"}, 4),
        ({"trainer": Watched(iterations=6)}, 4),
        ({"seed": 9}, 4),
    ],
)
def test_a_saved_run_is_used_only_for_the_same_data_and_settings(tmp_path, change, new_runs):
    watched_sweep([None] * 4, folder=tmp_path)
    watched_sweep([None] * new_runs, folder=tmp_path, **change)
    assert len(list(tmp_path.iterdir())) == 4 + new_runs


def test_rows_outside_the_mask_have_no_effect():
    keep = Y < 1
    results = [ms.sweep(X, np.where(keep, Y, top), [[6, 1]], 1, keep=keep, **SHARED) for top in (1, np.inf)]
    assert_array_equal(results[0].best.predict(X), results[1].best.predict(X))
    assert not (results[0].validation & ~keep).any()
    assert results[1].best.model_.outputs.high == [Y[keep].max()]


def test_groups_do_not_straddle_the_split():
    groups = np.arange(200) // 10
    held = ms.sweep(X, Y, [[1, 1]], 1, groups=groups, valid_percentage=25, **SHARED).validation
    assert held.sum() == 50 and not set(groups[held]) & set(groups[~held])


def test_own_validation_arrays():
    own = {"validation_input_data": X[150:], "validation_output_data": Y[150:]}
    result = ms.sweep(X[:150], Y[:150], [[3, 1]], 1, **own, **SHARED)
    assert_allclose(result.best.report_.rmse, np.sqrt(np.mean((result.best.predict(X[150:]) - Y[150:]) ** 2)))
    assert not result.validation.any()


def test_classes_from_a_table():
    table, labels = pd.DataFrame(X, columns=["a", "b"]), np.where(X[:, 0] > X[:, 1] ** 2, "in", "out")
    designed = {"layers": [(2, 4), 4, 2], "paths": [["a"], ["b"]]}
    (outcome,) = ms.sweep(table, labels, [designed], 1, estimator=ms.Classifier, **SHARED).outcomes
    assert outcome.best.score(table, labels) > 0.9 and np.isnan(outcome.spread)


def test_the_automatic_build_can_take_part():
    result = ms.sweep(X, Y, [[1, 1], {}], 1, effort="fast")
    assert [o.name for o in result.outcomes] == ["the shared settings", "layers=[1, 1]"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"configurations": []}, ValueError, "empty"),
        ({"configurations": [4, 1]}, ValueError, r"configurations\[0\] = 4"),
        ({"configurations": {"layers": [4, 1]}}, ValueError, r"one configuration.*in a list"),
        ({"configurations": [[4, 1], {"layer": [4, 1]}]}, ValueError, r"configurations\[1\].*'layers'"),
        ({"configurations": [{"valid_percentage": 20}]}, ValueError, "share one split"),
        ({"repeats": 0}, ValueError, "repeats"),
        ({"activaton": "relu"}, TypeError, "'activation'"),
        ({"activation": "rlu"}, ValueError, "every run.*'relu'"),
        ({"executor": 4}, ValueError, "Executor"),
        ({"estimator": ms.Regressor()}, TypeError, "the class"),
        ({"keep": np.arange(200)}, ValueError, "boolean mask"),
        ({"keep": Y[1:] < 1}, ValueError, "200 rows"),
        ({"keep": Y < 1, "sample_weight": [1, 2]}, ValueError, "sample_weight"),
        ({"y": Y[1:]}, ValueError, "200 rows but y has 199"),
        ({"folder": __file__}, NotADirectoryError, "is a file"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ms.sweep(**{"x": X, "y": Y, "configurations": [[4, 1]], **SHARED, **arguments})


def test_a_pool_that_cancels_runs_stops_the_sweep_and_keeps_those_that_ended(tmp_path):
    class Closing:
        """Does the first run, and then shuts down as `shutdown(cancel_futures=True)` does."""

        is_open = True

        def submit(self, function, *arguments):
            future = Future()
            if self.is_open:
                future.set_result(function(*arguments))
            else:
                future.cancel()
            self.is_open = False
            return future

    with pytest.raises(RuntimeError, match="cancelled a run"):
        ms.sweep(X, Y, [[2, 1]], 3, Closing(), trainer=ms.LevenbergMarquardt(5), folder=tmp_path)
    assert len(list(tmp_path.glob("*/model.toml"))) == 1
