"""Whatever trains holds BLAS to one thread, and leaves it as it was. threadpoolctl is the witness."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController
from toys import python

import mlsurrogate as ms
from mlsurrogate.core import threads
from mlsurrogate.core.threads import Blas, on_one_thread
from mlsurrogate.data import RunOptions
from mlsurrogate.graph import Compiled
from mlsurrogate.search.workers import workers_for

# scipy brings a BLAS of its own, so ask an interpreter that has loaded only numpy's.
ASK = "import numpy, threadpoolctl; print(*(found['filepath'] for found in threadpoolctl.threadpool_info()), sep='\\n')"
BLAS = ThreadpoolController().select(filepath=python(ASK).stdout.splitlines()).select(user_api="blas")

pytestmark = pytest.mark.skipif(not BLAS.info(), reason="threadpoolctl does not know this BLAS")


def count():
    return BLAS.info()[0]["num_threads"]


@pytest.fixture(autouse=True)
def two_threads():
    with BLAS.limit(limits=2):
        yield
        assert count() == 2


def test_the_limit_lasts_until_the_outermost_call_ends():
    assert on_one_thread(lambda: [count(), on_one_thread(count)(), count()])() == [1, 1, 1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_ends_the_limit(error):
    with pytest.raises(error):
        on_one_thread(mock.Mock(side_effect=error))()


def test_the_limit_lasts_until_the_last_thread_is_done():
    entered = threading.Event()
    first_has_left = threading.Event()

    @on_one_thread
    def second():
        entered.set()
        assert first_has_left.wait(20)
        return count()

    @on_one_thread
    def first(pool):
        future = pool.submit(second)
        assert entered.wait(20)
        return future

    with ThreadPoolExecutor(1) as pool:
        future = first(pool)
        first_has_left.set()
        assert future.result() == 1


def test_a_blas_with_a_setting_for_each_thread_is_limited_in_each():
    own = threading.local()
    blas = Blas(lambda: getattr(own, "count", 0), lambda count: setattr(own, "count", count), per_thread=True)

    def during_and_after():
        return on_one_thread(blas.get_threads)(), blas.get_threads()

    with mock.patch.object(threads, "find_blas", return_value=blas), ThreadPoolExecutor(1) as pool:
        assert on_one_thread(lambda: pool.submit(during_and_after).result())() == (1, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_that_is_forked_under_the_limit_does_not_keep_it():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert on_one_thread(lambda: pool.submit(count).result())() == 2


def test_an_unknown_blas_is_left_alone():
    with mock.patch.multiple(threads, CONTROLS=[], find_blas=threads.find_blas.__wrapped__):
        assert on_one_thread(count)() == 2


def test_a_worker_of_an_executor_uses_one_thread_for_the_task_alone():
    with ThreadPoolExecutor(1) as pool, workers_for(RunOptions(pool), [], False, "") as workers:
        assert workers.submit(count).result() == 1
        assert pool.submit(count).result() == 2


def test_the_model_does_not_depend_on_the_threads():
    x = np.random.default_rng(0).random((600, 3))
    model = ms.Regressor(layers=[16, 16, 1], trainer=ms.LevenbergMarquardt(iterations=3))
    with_two = model.fit(x, np.sin(3 * x).sum(axis=1)).predict_interval(x)
    with BLAS.limit(limits=1):
        assert_array_equal(model.fit(x, np.sin(3 * x).sum(axis=1)).predict_interval(x), with_two)


@pytest.mark.parametrize("use", [ms.Regressor.predict, ms.Regressor.jacobian, lambda model, x: ms.quantize(model, x=x)])
def test_batches_and_quantizing_use_one_thread(use):
    x = np.random.default_rng(0).random((60, 2))
    model = ms.Regressor(layers=[3, 1], trainer=ms.LevenbergMarquardt(iterations=5)).fit(x, x[:, 0] ** 2)
    seen = set()
    block = Compiled.block
    with mock.patch.object(Compiled, "block", lambda *arguments: seen.add(count()) or block(*arguments)):
        use(model, x)
    assert seen == {1}
