"""Builds and sweeps on a process pool and on a Dask cluster."""

import logging
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import mlsurrogate as ms
from mlsurrogate.data.settings import EFFORTS
from mlsurrogate.search.fitting import Task
from mlsurrogate.search.workers import Workers

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
Y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1] ** 2, np.tanh(X[:, 0] * X[:, 1])])


def build(executor=None, **more):
    return ms.Regressor(effort="fast", executor=executor).fit(X, Y, **more)


def sweep(executor=None, **more):
    return ms.sweep(X, Y, [[4, 2], [6, "pa", 2], [8, 2]], 2, executor, trainer=ms.Adam(iterations=50), **more)


def assert_same_sweep(one, other):
    assert [(o.name, o.errors) for o in one.outcomes] == [(o.name, o.errors) for o in other.outcomes]
    assert_array_equal(one.best.predict(X / 2), other.best.predict(X / 2))


def assert_same_model(one, other):
    assert (one.n_links_, one.report_.history) == (other.n_links_, other.report_.history)
    assert_array_equal(one.predict_interval(X / 2), other.predict_interval(X / 2))


def nothing_trains_here():
    return mock.patch("mlsurrogate.search.fitting.Task.lesson", side_effect=AssertionError("trained in this process"))


def process_pool(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def die_once(mark, function, *arguments):
    """End this worker in the middle of a task, unless one has done so already."""
    if not mark.exists():
        mark.touch()
        os._exit(1)
    return function(*arguments)


class Fatal(Executor):
    """Passes tasks on to another executor. The worker that takes task `number` dies."""

    def __init__(self, executor, number, folder):
        self.executor, self.left, self.mark = executor, number, folder / "died"

    def submit(self, function, *arguments):
        self.left -= 1
        if self.left == 0:
            return self.executor.submit(die_once, self.mark, function, *arguments)
        return self.executor.submit(function, *arguments)


@pytest.fixture(scope="module", autouse=True)
def little_work():
    with mock.patch.dict(EFFORTS, fast=0.01):
        yield


@pytest.fixture(scope="module")
def serial():
    return build()


@pytest.fixture(scope="module")
def pool():
    with process_pool(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page is served even so
            local_directory=tmp_path_factory.mktemp("dask"),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor()


@pytest.mark.parametrize("kind", ["pool", "dask"])
def test_a_build_and_a_sweep_are_those_of_the_serial_run(request, serial, kind):
    executor = request.getfixturevalue(kind)
    with nothing_trains_here():
        model, result = build(executor), sweep(executor)
    assert_same_model(model, serial)
    assert_same_sweep(result, sweep())
    assert executor.submit(abs, -1).result() == 1  # it is still the caller's to use


def test_an_output_does_not_wait_for_another_and_yet_the_checkpoints_are_those_of_the_serial_run(tmp_path):
    second_is_done, overtaken, run = threading.Event(), [], Task.__call__

    def holding_up_the_first_output(task):
        if np.isin(task.validator.problem.y[0, 0], Y[:, 0]):
            overtaken.append(second_is_done.wait(20))
            second_is_done.set()
        elif task.final:
            second_is_done.set()
        return run(task)

    with ThreadPoolExecutor(16) as threads, mock.patch.object(Task, "__call__", holding_up_the_first_output):
        there = build(threads, checkpoint_address=tmp_path / "there")
    assert overtaken and all(overtaken)
    assert_same_model(there, build(checkpoint_address=tmp_path / "here"))
    one, other = ([(e.n_links, e.error) for e in ms.read_checkpoint(tmp_path / name)] for name in ("here", "there"))
    assert one == other


def test_a_field_is_that_of_the_serial_run(pool):
    y = np.column_stack([np.sin(X[:, :1] * np.linspace(0.5, 1, 200)), Y[:, 1]])
    here, there = (ms.Regressor(effort="fast", executor=executor).fit(X, y) for executor in (None, pool))
    assert here.model_.field is not None
    assert_same_model(here, there)


def test_a_dask_client_is_told_from_its_executor(dask):
    with pytest.raises(ValueError, match="get_executor"):
        build(Client.current())


def test_threads_share_nothing_that_changes():
    with ThreadPoolExecutor(2) as threads:
        assert_same_sweep(sweep(threads), sweep())


def test_a_classifier_is_that_of_the_serial_run(pool):
    model = ms.Classifier(effort="fast", valid_percentage=20)
    here, there = (model.fit(X, Y[:, 0] > 0.3, executor=executor).predict_proba(X) for executor in (None, pool))
    assert_array_equal(there, here)


def test_the_fixed_networks_of_columns_train_on_the_executor(pool):
    outputs = [ms.Column(name, trainer="binary") for name in "ab"]
    model = ms.Regressor(outputs=outputs, trainer=ms.Adam(iterations=20))
    here = model.fit(X, 1.0 * (Y > 0)).predict(X / 2)
    with nothing_trains_here():
        assert_array_equal(model.fit(X, 1.0 * (Y > 0), executor=pool).predict(X / 2), here)


def test_a_dask_worker_that_dies_midway_does_not_change_the_model(dask, serial, tmp_path):
    assert_same_model(build(Fatal(dask, 8, tmp_path)), serial)
    assert (tmp_path / "died").exists()


def test_a_dask_worker_that_dies_midway_does_not_change_the_sweep(dask, tmp_path):
    assert_same_sweep(sweep(Fatal(dask, 3, tmp_path)), sweep())
    assert (tmp_path / "died").exists()


def test_a_broken_pool_is_a_clear_error_and_the_build_resumes(pool, serial, tmp_path):
    model, checkpoint = ms.Regressor(effort="fast"), tmp_path / "checkpoint"
    with (
        process_pool(1) as doomed,
        pytest.raises(RuntimeError, match=r"worker .* died.*checkpoint_to_start_build_from"),
    ):
        model.fit(X, Y, executor=Fatal(doomed, 8, tmp_path), checkpoint_address=checkpoint)
    assert not model.report_.finished
    assert model.report_.overall < 1 and ms.read_checkpoint(checkpoint)
    resumed = build(pool, checkpoint_to_start_build_from=checkpoint)
    assert resumed.report_.finished and resumed.report_.overall < model.report_.overall


def test_a_broken_pool_is_a_clear_error_and_the_sweep_resumes(pool, tmp_path):
    with process_pool(1) as doomed:
        for executor in (Fatal(doomed, 5, tmp_path), doomed):  # it breaks, and then it is broken from the start
            with pytest.raises(RuntimeError, match=r"worker .* died.*`folder`"):
                sweep(executor, folder=tmp_path / "runs")
    counted = mock.Mock(wraps=pool)
    assert_same_sweep(sweep(counted, folder=tmp_path / "runs"), sweep())
    assert counted.submit.call_count == 2


def test_an_interrupted_sweep_withdraws_its_waiting_runs():
    futures = []
    idle = mock.Mock(Executor, submit=lambda *_: futures.append(Future()) or futures[-1])
    with mock.patch.object(Workers, "wait", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        sweep(idle)
    assert [future.cancelled() for future in futures] == [True] * 6


def test_an_interrupted_build_withdraws_its_waiting_tasks():
    futures = []
    idle = mock.Mock(Executor, submit=lambda *_: futures.append(Future()) or futures[-1])
    with mock.patch.object(Workers, "wait", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        build(idle)
    assert futures and all(future.cancelled() for future in futures)


def test_tasks_that_still_wait_at_the_time_limit_are_withdrawn():
    def first_models_only(errand):
        future = Future()
        if getattr(errand.args[0], "owed", False):
            future.set_result(errand())
        return future

    model = build(mock.Mock(Executor, submit=first_models_only), time_limit=0.5)
    assert model.report_.finished and model.report_.overall < 1


def test_thread_settings_are_left_as_found():
    with threadpool_limits(2), mock.patch.dict(os.environ, OMP_NUM_THREADS="2"):
        before = threadpool_info(), dict(os.environ)
        sweep()
        ms.Regressor(effort="fast").fit(X, X @ [1, 2])
        assert (threadpool_info(), dict(os.environ)) == before


def test_nothing_starts_a_pool_or_a_thread_unasked():
    """As in a browser, where these modules cannot work."""
    script = """if True:
        import sys, threading
        sys.modules["multiprocessing"] = sys.modules["concurrent.futures"] = sys.modules["subprocess"] = None
        del threading.Thread.start
        import numpy as np, mlsurrogate as ms
        x = np.random.default_rng(0).random((60, 2))
        ms.Regressor(effort="fast", target_error=0.5).fit(x, x**2)
        ms.sweep(x, x**2, [[2, 2]], trainer=ms.Adam(iterations=5))
    """
    subprocess.run([sys.executable, "-c", script], check=True)
