"""A build never goes backwards, and none of its automatic choices makes a modest miss absurd."""

import time
from concurrent.futures import Executor, Future
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import NEW, X, Y, error, front, inputs, side, small, two_outputs

import mlsurrogate as ms
from mlsurrogate.data import RunOptions, Settings
from mlsurrogate.data.dataset import Dataset
from mlsurrogate.progress import ProgressLine
from mlsurrogate.search import Build


def fast(x, y, **keywords):
    return ms.Regressor(effort="fast", out_of_sample="ignore").fit(x, y, **keywords)


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (ms.Regressor, np.column_stack([front(X), two_outputs(X)])),
        (ms.Regressor, Y + np.random.default_rng(0).normal(0, 0.1, len(X))),
        (ms.Regressor, np.sin(4 * X[:, :1] * np.linspace(0, 1, 40) + X[:, 1:2])),
        (ms.Classifier, side(X)),
    ],
    ids=["outputs", "noise", "field", "classes"],
)
def test_progress_never_runs_backwards(kind, y):
    with mock.patch.object(ProgressLine, "show") as show:
        kind(effort="fast").fit(X, y)
    shares = [call.args[0] for call in show.call_args_list]
    assert len(shares) > 1
    assert shares == sorted(shares)
    assert 0 <= shares[0] < shares[-1] <= 1


@pytest.mark.parametrize("effort", ["fast", "standard", "thorough"])
def test_more_rows_never_get_less_work_nor_suddenly_more(effort):
    settings, budgets = Settings(effort=effort, screen_failed_runs=False), []
    counts = np.geomspace(5, 20_000, 25).astype(int)
    for rows in counts:
        x = inputs(rows)[:, :1]
        budgets.append(Build(Dataset.checked(x, x[:, 0], settings), settings, RunOptions()).searches[0].budget)
    growth = np.diff(np.log(budgets)) / np.diff(np.log(counts))
    assert 0 <= growth.min() <= growth.max() <= 1


def pulses(x, times):
    return np.exp(-(((times - x[:, :1]) / x[:, 1:]) ** 2))


@pytest.mark.parametrize("times", [np.linspace(0, 1, 100), np.array([0.1, 0.5, 0.77])], ids=["field", "outputs"])
def test_narrow_pulses_stay_near_their_range(times):
    x, new = np.split(np.random.default_rng(0).uniform([0.2, 0.02], [0.8, 0.06], (2060, 2)), [60])
    model = fast(x, pulses(x, times))
    predicted = model.predict(new.clip(x.min(axis=0), x.max(axis=0)))
    assert -0.5 < predicted.min() <= predicted.max() < 1.5
    assert model.report_.rmse.max() < 0.5


def test_a_log_that_was_chosen_for_a_rough_output_does_not_explode():
    def rough(x):
        return np.exp(9 * np.sin(9 * x[:, 0]) * np.cos(11 * x[:, 1]))

    x = inputs(25)[:, :2]
    predicted = fast(x, rough(x)).predict(np.random.default_rng(1).uniform(x.min(axis=0), x.max(axis=0), (2000, 2)))
    assert predicted.max() < 100 * rough(x).max()


def test_automatic_scaling_is_the_same_as_none_given():
    def rate(x):
        return np.sin(np.exp(2 * x[:, 0]) / 2 + np.exp(-3 * x[:, 1]) + x[:, 2])

    auto = {"inputs_scaling": "auto", "inputs_shifting": "auto"}
    usual, told = (fast(X, rate(X), activation="squareplus", **given) for given in ({}, auto))
    assert told.model_.heads[0].members[0].network.unwarped()[1].any()
    assert error(told.predict(NEW), rate(NEW)) < 3 * max(error(usual.predict(NEW), rate(NEW)), 1e-6)


@pytest.mark.parametrize("policy", ["raise", "nan", "clip"])
@pytest.mark.parametrize("frozen", [False, True])
def test_resuming_keeps_the_policy(policy, frozen, tmp_path):
    ms.Regressor(effort="fast", out_of_sample=policy).build(X, Y, checkpoint_address=tmp_path)
    model = ms.Regressor(effort="fast").fit(X, Y, checkpoint_to_start_build_from=tmp_path, freeze_structure=frozen)
    if policy == "raise":
        with pytest.raises(ms.OutOfSampleError):
            model.predict([2, 0.5, 0.5])
    else:
        at_the_edge = model.predict([X[:, 0].max(), 0.5, 0.5])
        assert_array_equal(model.predict([2, 0.5, 0.5]), np.nan if policy == "nan" else at_the_edge)


def test_resuming_takes_a_new_policy_even_if_it_is_the_usual_one(tmp_path):
    ms.Regressor(effort="fast", out_of_sample="raise").build(X, Y, checkpoint_address=tmp_path)
    model = ms.Regressor(effort="fast", out_of_sample="warn").fit(X, Y, checkpoint_to_start_build_from=tmp_path)
    with pytest.warns(ms.OutOfSampleWarning):
        model.predict([2, 0.5, 0.5])


class Abroad(Executor):
    """Its clocks differ from the caller's by so many seconds."""

    def __init__(self, ahead):
        self.ahead = ahead

    def submit(self, task):
        future, monotonic, now = Future(), time.monotonic, time.time
        with mock.patch.multiple(time, monotonic=lambda: monotonic() + self.ahead, time=lambda: now() + self.ahead):
            future.set_result(task())
        return future


def test_a_worker_s_clock_has_no_say_in_a_time_limit():
    x = inputs(60)
    here, *there = (fast(x, front(x), time_limit=600, executor=e) for e in (None, Abroad(1e6), Abroad(-1e6)))
    assert_array_equal([model.predict(NEW) for model in there], [here.predict(NEW)] * 2)


@pytest.mark.parametrize(
    "trainer", [None, ms.Adam(iterations=1), ms.LevenbergMarquardt()], ids=["any", "first", "second"]
)
def test_layers_that_no_memory_holds_are_refused_by_name(trainer):
    with pytest.raises(ValueError, match="use narrower layers"):
        small(layers=[10**7, 10**7, 1], trainer=trainer).fit(X, Y)
