"""n_jobs gives the serial model from anywhere, and leaves no process behind."""

import os
import pickle
import platform
import subprocess
import sys
import warnings
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import mlsurrogate as ms
from mlsurrogate.cli import main
from mlsurrogate.data import RunOptions
from mlsurrogate.data.settings import EFFORTS
from mlsurrogate.search.fitting import Task
from mlsurrogate.search.pool import WorkerPool
from mlsurrogate.search.workers import workers_for

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
Y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1] ** 2, np.tanh(X[:, 0] * X[:, 1])])
SCRIPT = """
import numpy as np, mlsurrogate as ms
print("began")
class Mine(ms.Adam): pass
x = np.random.default_rng(0).random((60, 2))
configurations = [{"trainer": ms.Adam(iterations=9)}, {"trainer": Mine(iterations=7)}]
one, two = (ms.sweep(x, x**2, configurations, layers=[3, 2], n_jobs=n).outcomes for n in (1, 2))
print([o.errors for o in one] == [o.errors for o in two], [len(o.errors) for o in two])
"""


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children()
    with mock.patch.dict(EFFORTS, fast=0.01):
        yield
    assert set(psutil.Process().children()) <= set(before)


@pytest.fixture
def only_in_workers():
    """The caller neither helps while the workers start, nor gets a task back."""
    with mock.patch.object(
        WorkerPool, "run_one_here", lambda pool: not pool.returned.empty() and pytest.fail("returned")
    ):
        yield


def results(tasks, shared=(), brief=False, n_jobs=2):
    with workers_for(RunOptions(n_jobs=n_jobs), shared, brief, "") as workers:
        futures = [workers.submit(task) for task in tasks]
        while not all(future.done() for future in futures):
            workers.wait()
        return [future.result() for future in futures]


@pytest.mark.parametrize(("kind", "y"), [(ms.Regressor, Y), (ms.Classifier, Y[:, 0] > 0.3)], ids=["values", "classes"])
def test_the_model_is_the_serial_one(only_in_workers, kind, y):
    here = kind(effort="fast").fit(X, y)
    with mock.patch.object(Task, "__call__", side_effect=AssertionError("trained in this process")):
        there = kind(effort="fast", n_jobs=2).fit(X, y)
    assert there.report_.history == here.report_.history
    assert_array_equal(there.jacobian(X / 2), here.jacobian(X / 2))


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_a_script_needs_no_guard_and_may_define_its_own_trainer(tmp_path, source):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, str(tmp_path / "script.py") if source == "file" else "-"]
    result = subprocess.run(command, input=SCRIPT, capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("began\nTrue [3, 3]\n", "")


def test_the_command_line_takes_all_cores(tmp_path):
    np.savetxt(tmp_path / "runs.csv", np.c_[X, X @ [1, 2]], delimiter=",", header="a,b,y", comments="")
    command = ["build", str(tmp_path / "runs.csv"), str(tmp_path / "model"), "--outputs", "y", "--n-jobs", "-1"]
    with (
        mock.patch("os.sched_getaffinity", return_value={0, 1, 2}, create=True),
        mock.patch("mlsurrogate.search.pool.WorkerPool", wraps=WorkerPool) as pool,
    ):
        assert main(command) == 0
    assert pool.call_args.args[0] == 3
    assert ms.load(tmp_path / "model").n_jobs is None


@pytest.mark.parametrize(("n_jobs", "cores"), [(None, 1), (1, 1), (np.int64(9), 9), (-1, 4), (-2, 3), (-9, 1)])
def test_n_jobs_counts_as_in_scikit_learn(n_jobs, cores):
    with mock.patch("os.sched_getaffinity", return_value={0, 1, 2, 3}, create=True):
        assert RunOptions(n_jobs=n_jobs).cores == cores
    model = pickle.loads(pickle.dumps(clone(ms.Regressor(n_jobs=n_jobs))))
    assert model.get_params()["n_jobs"] == n_jobs


@pytest.mark.parametrize(
    "options", [*({"n_jobs": n} for n in (0, 1.5, "2", True)), {"n_jobs": 2, "executor": mock.Mock(["submit"])}]
)
def test_a_wrong_n_jobs_is_refused(options):
    with pytest.raises(ValueError, match="n_jobs"):
        ms.Regressor(**options).fit(X, Y)


def test_a_frozen_program_is_not_started_again():
    with mock.patch.object(sys, "frozen", True, create=True), pytest.raises(ValueError, match="frozen"):
        ms.Regressor(n_jobs=2).fit(X, Y)


@dataclass
class Counted:
    """It travels as a plain list."""

    pickled: int = 0

    def __reduce__(self):
        self.pickled += 1
        return list, ([1, 2, 3],)


def test_shared_data_goes_to_each_worker_once():
    data = Counted()
    assert results([partial(sum, data) for _ in range(20)], [data]) == [6] * 20
    assert data.pickled in (1, 2)


def test_no_more_workers_start_than_there_are_tasks():
    with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as popen:
        assert results([os.getpid], n_jobs=64) != [os.getpid()]
    assert popen.call_count == 1


def test_the_caller_works_while_the_workers_start():
    with mock.patch("mlsurrogate.search.pool.START", "import time; time.sleep(60)"):
        assert results([os.getpid] * 3, brief=True) == [os.getpid()] * 3


def test_what_a_worker_prints_does_no_harm(tmp_path, only_in_workers):
    (tmp_path / "sitecustomize.py").write_text("print('welcome', end='', flush=True)")
    with mock.patch.dict(os.environ, PYTHONPATH=str(tmp_path)):
        assert results([partial(print, "hello", flush=True), partial(abs, -1)]) == [None, 1]


def test_warnings_and_errors_reach_the_caller():
    with pytest.warns(ms.TargetMissedWarning, match="from afar"):
        results([partial(warnings.warn, "from afar", ms.TargetMissedWarning)])
    with pytest.raises(ZeroDivisionError):
        results([partial(divmod, 1, 0)])


FAULTS = """
import numpy as np, resource
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        [np.ones(10**5) for _ in range(5)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
from mlsurrogate.search.remote import run_in_worker
print(faults(), run_in_worker(faults), faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize("dask", [{}, {"MALLOC_TRIM_THRESHOLD_": "65536"}], ids=["fresh", "dask"])
def test_a_worker_reuses_freed_memory(dask):
    output = subprocess.check_output([sys.executable, "-c", FAULTS], env=os.environ | dask)
    before, during, after = map(int, output.split())
    assert during < before / 10
    assert after > before / 2 or not dask


def test_a_task_that_cannot_travel_runs_here():
    assert results([lambda: os.getpid()]) == [os.getpid()]


def test_the_tasks_of_dead_workers_are_not_lost():
    fatal = partial(eval, f"__import__('os').getpid() == {os.getpid()} or __import__('os')._exit(1)")
    with pytest.warns(UserWarning, match="worker of n_jobs died"):
        assert results([fatal] * 4) == [True] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_keeps_the_best_model_so_far():
    script = """if True:
        import os, signal, numpy as np, psutil, mlsurrogate as ms
        from mlsurrogate.progress import ProgressLine
        from mlsurrogate.search.pool import WorkerPool
        WorkerPool.run_one_here = lambda _: False  # so that the first model comes from a worker that is running
        ProgressLine.show = lambda *_: os.killpg(0, signal.SIGINT)  # as a terminal does
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.random.default_rng(0).random((500, 3))
        model = ms.Regressor(n_jobs=2)
        try:
            model.fit(x, np.sin(3 * x))
        except KeyboardInterrupt:
            print(model.report_.finished, model.predict(x).shape, psutil.Process().children())
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, start_new_session=True)
    assert (result.stdout, result.stderr) == ("False (500, 3) []\n", "")


def test_a_busy_worker_dies_with_its_caller():
    script = """if True:
        import functools, time
        from mlsurrogate.search.pool import WorkerPool
        task = functools.partial(exec, "print('busy', flush=True); __import__('time').sleep(90)")
        WorkerPool(1, [], False).submit(task)
        time.sleep(90)
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as caller:
        assert caller.stderr.readline() == "busy\n"
        caller.kill()
        caller.communicate(timeout=30)  # the worker shares this pipe, which stays open for as long as it lives
