"""What two workers gain, and what BLAS's default threads cost on busy cores: python benchmarks/parallel.py

This measures the clock for about three minutes, so it needs two idle cores. Each case runs in a process of its own, as
a user's script would. The start of the workers of n_jobs is timed; a Dask cluster, with its default settings, is
started before. The case `ideal` needs no idle cores: it deals the tasks' CPU seconds out to two imagined workers.
"""

import argparse
import contextlib
import hashlib
import importlib
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import Future
from unittest import mock

import numpy as np

import mlsurrogate as ms

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def problem(path):
    if path:
        return np.load(path)["x_train"], np.load(path)["y_train"]
    x = np.random.default_rng(0).uniform(0.2, 2, (2000, 4))
    a, b, c, d = x.T
    y = [np.sin(3 * a * b) + c / d, np.exp(-a * d) * np.cos(4 * c), np.tanh(4 * (a - b * c)), a**b / (c + d)]
    return x, np.transpose(y)


def all_outputs(x, y, **options):
    return ms.Regressor(verbose=False, **options).fit(x, y)


def one_output(x, y, **options):
    return all_outputs(x, y[:, 0], **options)


def sweep(x, y, **options):
    layers = [[width, *pool, width, 1] for width in (16, 14) for pool in ([], ["pa"], ["pm"])]
    trainer = ms.Adam(batch_size=64, iterations=15_000)
    return ms.sweep(x, y[:, 0], layers, activation="leaky_relu", trainer=trainer, verbose=False, **options).best


JOBS = {job.__name__: job for job in (all_outputs, one_output, sweep)}
# The cases of each comparison, of which the first is the yardstick, and its jobs.
COMPARISONS = {
    "workers": (["serial", "n_jobs", "dask"], list(JOBS)),
    "busy": (["busy_one_thread", "busy"], ["one_output"]),
    "ideal": (["ideal"], ["all_outputs", "one_output"]),
}


class Imagined:
    """Two workers that cost nothing. Each task runs at once, but ends when they would have finished it."""

    def __init__(self):
        self.free = [0.0, 0.0]  # when each worker is
        self.ends = {}
        self.ahead = -time.process_time()  # of the imagined clock

    def now(self):
        return time.process_time() + self.ahead

    def submit(self, task):
        started = time.process_time()
        result = task()
        seconds = time.process_time() - started
        self.ahead -= seconds
        self.free.sort()
        self.free[0] = max(self.free[0], self.now()) + seconds
        future = Future()
        self.ends[future] = self.free[0], result
        return future

    def wait(self):
        future = min(self.ends, key=lambda future: self.ends[future][0])
        end, result = self.ends.pop(future)
        self.ahead += max(end - self.now(), 0)
        future.set_result(result)


def show_ideal(name, x, y):
    workers = Imagined()
    started = time.process_time()
    with mock.patch("mlsurrogate.search.build.workers_for", return_value=contextlib.nullcontext(workers)):
        JOBS[name](x, y, n_jobs=2)
    serial = time.process_time() - started
    print(f"{name:<13}{'ideal':<17}{workers.now():>7.1f}{serial / workers.now():>9.2f}x", flush=True)


def load():
    importlib.import_module("mlsurrogate.sweeps")


@contextlib.contextmanager
def options_for(case):
    with contextlib.ExitStack() as stack:
        if case == "dask":
            from distributed import Client, LocalCluster

            local = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
            cluster = LocalCluster(2, threads_per_worker=1, host="127.0.0.1", silence_logs=logging.ERROR, **local)
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            client.run(load)
            yield {"executor": client.get_executor(pure=False)}
        elif case.startswith("busy"):
            for _ in range(os.cpu_count()):
                hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(hog.kill)
            yield {}
        else:
            yield {"n_jobs": 2 if case == "n_jobs" else 1}


def measure(case, names, x, y):
    """Print for each job its seconds, and a digest of its model's predictions."""
    load()
    with options_for(case) as options:
        for name in names:
            started = time.perf_counter()
            model = JOBS[name](x, y, **options)
            print(time.perf_counter() - started, hashlib.sha256(model.predict(x).tobytes()).hexdigest())


def child(case, names, path):
    """Each job's seconds and digest."""
    environment = {name: value for name, value in os.environ.items() if name not in THREADS}
    environment.update(dict.fromkeys(THREADS if case == "busy_one_thread" else (), "1"))
    command = [sys.executable, __file__, "--problem", path, "--case", case, *names]
    lines = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [(float(seconds), digest) for seconds, digest in map(str.split, lines.splitlines())]


def compare(cases, names, path, rounds):
    found = [{case: child(case, names, path) for case in cases} for _ in range(rounds)]
    for j, name in enumerate(names):
        best = {case: min(each[case][j] for each in found) for case in cases}
        yardstick, model = best[cases[0]]
        for case, (seconds, digest) in best.items():
            same = "yes" if digest == model else "NO"
            print(f"{name:<13}{case:<17}{seconds:>7.1f}{yardstick / seconds:>9.2f}x  {same}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", default="", help="an .npz file with x_train and y_train; default: four formulas")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--rounds", type=int, default=1, help="timings of each case, of which the least counts")
    parser.add_argument("--case", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        measure(options.case[0], options.case[1:], *problem(options.problem))
        return
    print("job          case             seconds  speed-up  same model")
    for comparison in options.only:
        cases, names = COMPARISONS[comparison]
        if comparison == "ideal":
            load()
            for name in names:
                show_ideal(name, *problem(options.problem))
        else:
            compare(cases, names, options.problem, options.rounds)


if __name__ == "__main__":
    main()
