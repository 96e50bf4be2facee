"""Whichever kind of member wins, caps, targets, checkpoints, resuming and executors work."""

import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import error, front, inputs, members, truth

import mlsurrogate as ms
from mlsurrogate.model import Polynomial, Process, Stack

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

NEW = inputs(1000, 1, 0.15, 0.85)


def hills(x):
    """A sum of Gaussians, which is what a process is."""
    centres = inputs(30, 7)
    return np.exp(-2 * ((x[:, None] - centres) ** 2).sum(axis=2)) @ np.resize([1.0, -1.0], 30)


CASES = {Polynomial: (truth, inputs(60)), Process: (hills, inputs(100)), Stack: (front, inputs(120))}


def fast(x, y, **keywords):
    return ms.Regressor(effort="fast").fit(x, y, **keywords)


def missed(model, function):
    return error(model.predict(NEW), function(NEW))


@pytest.fixture(scope="module", params=CASES, ids=lambda kind: kind.kind)
def case(request, tmp_path_factory):
    """The function, its rows, the model that one kind wins, and that build's checkpoint."""
    (function, x), path = CASES[request.param], tmp_path_factory.mktemp("checkpoint")
    model = fast(x, function(x), checkpoint_address=path)
    assert {type(member) for member in members(model)} == {request.param}
    return function, x, model, path


def test_the_last_checkpoint_is_as_good_as_the_model(case):
    function, _, model, path = case
    assert missed(ms.load_model_from_checkpoint(path), function) < 2 * missed(model, function)
    assert missed(model, function) < 3 * model.report_.overall < 0.1


def test_a_cap_below_the_winner_is_kept(case):
    function, x, model, _ = case
    capped = fast(x, function(x), links_maximum_number=2 * model.n_links_ // 3)
    assert capped.n_links_ <= 2 * model.n_links_ // 3
    assert missed(capped, function) < min(3 * capped.report_.overall, 0.1)


def test_a_looser_target_is_met_with_no_more_links(case):
    function, x, model, _ = case
    target = max(3 * model.report_.overall, 1e-3)
    loose = fast(x, function(x), target_error=target)
    assert loose.report_.heads[0].reason == "target_error"
    assert loose.n_links_ <= model.n_links_
    assert missed(loose, function) < 3 * target


def test_frozen_resuming_keeps_the_members_and_learns_new_values(case):
    function, x, model, path = case
    before = ms.load_model_from_checkpoint(path)
    after = fast(x, 1.1 * function(x) + 0.05, checkpoint_to_start_build_from=path, freeze_structure=True)
    assert [str(member) for member in members(after)] == [str(member) for member in members(before)]
    assert error(after.predict(NEW), 1.1 * function(NEW) + 0.05) < max(5 * missed(model, function), 1e-3)


@pytest.mark.parametrize("frozen", [False, True], ids=["free", "frozen"])
def test_resuming_on_more_rows_loses_nothing_and_reports_honestly(case, frozen):
    function, x, model, path = case
    more = inputs(2 * len(x))
    after = fast(more, function(more), checkpoint_to_start_build_from=path, freeze_structure=frozen)
    assert missed(after, function) < max(1.5 * missed(model, function), 1e-6)
    assert missed(after, function) < 3 * after.report_.overall < max(30 * missed(model, function), 1e-5)


@pytest.mark.parametrize("frozen", [False, True], ids=["free", "frozen"])
def test_resuming_on_one_corner_keeps_the_old_skill_and_reports_on_the_whole(case, frozen):
    function, _, model, path = case
    corner = inputs(60, 3, 0.1, 0.25)
    after = fast(corner, function(corner), checkpoint_to_start_build_from=path, freeze_structure=frozen)
    assert after.out_of_sample(NEW).inputs.any(axis=1).mean() < 0.02
    assert missed(after, function) < max(3 * missed(model, function), 1e-5)
    assert missed(after, function) < 3 * after.report_.overall


def curves(x):
    return np.sin(4 * x[:, :1] * np.linspace(0, 1, 40) + x[:, 1:2])


@pytest.mark.parametrize("function", [front, curves])
def test_intervals_still_cover_after_resuming_on_a_corner(function, tmp_path):
    x, corner = inputs(80), inputs(40, 3, 0.1, 0.3)
    fast(x, function(x), checkpoint_address=tmp_path)
    after = fast(corner, function(corner), checkpoint_to_start_build_from=tmp_path, groups=np.arange(40) // 10)
    low, high = after.predict_interval(NEW, 0.9)
    assert np.mean((low <= function(NEW)) & (function(NEW) <= high)) > 0.8


def test_resuming_with_rows_held_out(case):
    function, x, model, path = case
    after = fast(x, function(x), checkpoint_to_start_build_from=path, valid_percentage=30)
    assert missed(after, function) < max(2 * missed(model, function), 1e-6)
    assert missed(after, function) < 3 * after.report_.overall


class Elsewhere(Executor):
    """Tasks and results travel as pickles, as they do to other processes."""

    def submit(self, task):
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))())))
        return future


def test_an_executor_changes_nothing(case):
    function, x, model, _ = case
    assert_array_equal(fast(x, function(x), executor=Elsewhere()).predict_interval(NEW), model.predict_interval(NEW))


@pytest.mark.parametrize("setting", [{"activation": "tanh"}, {"trainer": ms.LevenbergMarquardt()}, {"layers": [4, 1]}])
def test_a_user_who_speaks_of_networks_gets_only_stacks(setting):
    x = inputs(40)
    assert {type(member) for member in members(fast(x, truth(x), **setting))} == {Stack}


def test_an_exact_polynomial_costs_only_its_own_terms():
    x = np.random.default_rng(0).uniform(-1, 1, (50, 6))
    model = fast(x, x[:, 0] * x[:, 1] + x[:, 4] ** 2)
    assert model.report_.disconnected == ("x2", "x3", "x5")
    assert model.n_links_ <= 6
    assert model.predict([0.3, -0.5, 0, 0, 0.2, 0]) == pytest.approx(-0.11, abs=1e-8)
