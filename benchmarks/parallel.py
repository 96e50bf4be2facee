"""Two workers against one, on a build with four outputs and on a sweep: python benchmarks/parallel.py

This measures the clock, so it needs two idle cores. Each case runs in a process of its own, because numpy reads the
number of BLAS threads when it loads. Workers are started before the clock is.
"""

import argparse
import contextlib
import hashlib
import logging
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import mlsurrogate as ms

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CASES = [("serial", "one"), ("processes", "one"), ("dask", "one"), ("serial", "default"), ("processes", "default")]


def problem(path):
    if path:
        return np.load(path)["x_train"], np.load(path)["y_train"]
    x = np.random.default_rng(0).uniform(0.2, 2, (2000, 4))
    a, b, c, d = x.T
    y = [np.sin(3 * a * b) + c / d, np.exp(-a * d) * np.cos(4 * c), np.tanh(4 * (a - b * c)), a**b / (c + d)]
    return x, np.transpose(y)


def build(x, y, executor, effort):
    return ms.Regressor(effort=effort, executor=executor, verbose=False).fit(x, y)


def sweep(x, y, executor, effort):
    layers = [[width, *pool, width, 1] for width in (16, 14) for pool in ([], ["pa"], ["pm"])]
    trainer = ms.Adam(batch_size=64, iterations={"fast": 1500, "standard": 15_000}[effort])
    return ms.sweep(x, y[:, 0], layers, 3, executor, activation="leaky_relu", trainer=trainer, verbose=False).best


JOBS = {"build": build, "sweep": sweep}


def warm(_):
    ms.sweep(*problem(None), [[4]], 1, trainer=ms.Adam(iterations=1))
    time.sleep(1)  # so that the other worker takes the other call


@contextlib.contextmanager
def workers(kind):
    if kind == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
    elif kind == "dask":
        import dask
        from distributed import Client, LocalCluster

        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})  # see docs/scale.md
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.ERROR, **local)
        with cluster, Client(cluster) as client:
            yield client.get_executor(pure=False)
    else:
        yield None


def measure(x, y, kind, effort):
    """Print for each job its seconds, and a digest of its model's predictions."""
    with workers(kind) as executor:
        list((executor.map if executor else map)(warm, range(2)))
        for job in JOBS.values():
            started = time.perf_counter()
            model = job(x, y, executor, effort)
            print(time.perf_counter() - started, hashlib.sha256(model.predict(x).tobytes()).hexdigest())


def child(threads, case):
    environment = {name: value for name, value in os.environ.items() if name not in THREADS}
    environment.update(dict.fromkeys(THREADS if threads == "one" else (), "1"))
    command = [sys.executable, __file__, *sys.argv[1:], "--case", case]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def compare(rounds):
    found = {case: [] for case in CASES}
    for _ in range(rounds):
        for kind, threads in CASES:
            lines = child(threads, kind).splitlines()
            found[kind, threads].append([(float(line.split()[0]), line.split()[1]) for line in lines])
    print("job    workers    BLAS threads  seconds  speed-up  same model as serial with those threads")
    for j, name in enumerate(JOBS):
        best = {case: min(runs[j] for runs in found[case]) for case in CASES}
        for (kind, threads), (seconds, digest) in best.items():
            gain, same = best[CASES[0]][0] / seconds, digest == best["serial", threads][1]
            print(f"{name:<7}{kind:<11}{threads:<12}{seconds:>9.1f}{gain:>9.2f}x  {'yes' if same else 'NO'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", nargs="?", help="an .npz file with x_train and y_train; by default, four formulas")
    parser.add_argument("--effort", choices=["fast", "standard"], default="standard", help="standard takes minutes")
    parser.add_argument("--rounds", type=int, default=1, help="timings of each case, of which the least counts")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        measure(*problem(options.problem), options.case, options.effort)
    else:
        compare(options.rounds)


if __name__ == "__main__":
    main()
