"""Curves and fields whose features move: python benchmarks/curves.py [CASE ...]

Each has four inputs. An error is the RMSE on new runs over their spread, at all points together. The
feature is the twentieth of the values that lie furthest from the mean curve.
"""

import argparse
import time
import warnings

import timing  # noqa: F401  # isort: skip

import numpy as np

import mlsurrogate as ms

T = np.linspace(0, 1, 150)
MESH = np.random.default_rng(0).random((400, 2))


def bell(distance, width):
    return np.exp(-0.5 * (distance / width) ** 2)


def front(a, b, c, d):
    delay = 0.15 * np.exp(1.1 * a + 0.5 * b * c)
    return 300 + 80 * d * T + (900 + 400 * b) / (1 + np.exp((delay - T) / (0.008 + 0.008 * c)))


def peak(a, b, c, d):
    return (1 + b) * bell(T - 0.2 - 0.4 * a - 0.2 * a * d, 0.015 + 0.015 * c)


def two_peaks(a, b, c, d):
    return (1 + c) * bell(T - 0.15 - 0.3 * a, 0.015) + (0.5 + d) * bell(T - 0.55 - 0.3 * b, 0.02)


def pulse(a, b, c, d):
    late = T - (0.25 + 0.2 * b) / (0.6 + 0.6 * a)
    return np.exp(-c * T) * bell(late, 0.04 + 0.02 * d) * np.cos(60 * late)


def resonance(a, b, c, d):
    ratio = (0.2 + 2 * T) / np.sqrt((1 + 2 * a) / (1 + b))
    return (1 + d) / np.hypot(1 - ratio**2, (0.04 + 0.06 * c) * ratio)


def plume(a, b, c, d):
    downwind = MESH[:, 0] + 0.1
    width = (0.04 + 0.04 * c) * np.sqrt(downwind)
    return (1 + d) * bell(MESH[:, 1] - 0.3 - 0.4 * a - 0.4 * (b - 0.5) * downwind, width) / width


CASES = {case.__name__: case for case in (front, peak, two_peaks, pulse, resonance, plume)}


def runs(name, count, seed):
    x = np.random.default_rng(seed).random((count, 4))
    return x, CASES[name](*x.T[..., None])


def measure(name, count, effort, seed):
    started = time.process_time()
    model = ms.Regressor(effort=effort, seed=seed)
    model.fit(*runs(name, count, seed), coordinates=MESH if name == "plume" else T)
    seconds = time.process_time() - started
    x, y = runs(name, 400, 1000)
    unflagged = ~model.out_of_sample(x).inputs.any(axis=1)
    x, y = x[unflagged], y[unflagged]
    rmse = np.sqrt(np.mean((model.predict(x) - y) ** 2))
    low, high = model.predict_interval(x, coverage=0.9)
    covered = (low <= y) & (y <= high)
    away = np.abs(y - y.mean(axis=0))
    error = rmse / np.sqrt(np.mean(away**2))
    print(
        f"{name:10} seed {seed}: error {error:.1e}, reported {np.sqrt(np.mean(model.report_.rmse**2)) / rmse:.2f} "
        f"times that; 90% bands cover {covered.mean():.2f}, and {covered[away > np.quantile(away, 0.95)].mean():.2f} "
        f"at the feature; {model.n_links_} links, {seconds:.0f} s"
    )
    return error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ms.OutOfSampleWarning)
    errors = [
        measure(name, options.runs, options.effort, seed) for name in options.cases for seed in range(options.seeds)
    ]
    print(f"geometric mean {np.exp(np.mean(np.log(errors))):.1e}")


if __name__ == "__main__":
    main()
