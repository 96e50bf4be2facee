"""Levenberg-Marquardt on a GPU, against the CPU and torch-levenberg-marquardt: python benchmarks/gpu.py

All start from the same weights of an 8-50-50-1 tanh network (3,051 weights), and take full-batch steps in float64
with no penalty. Steps differ in how far they go, so the table also gives the seconds to an error that all reach.
Without a card, try: python benchmarks/gpu.py --cpu-only --rows 4000
"""

import argparse
import time

import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from torch import nn

import mlsurrogate as ms
from mlsurrogate.core import Network
from mlsurrogate.core.devices import device
from mlsurrogate.training import Samples

START = Network.random(8, [50, 50, 1])


def problem(rows, seed):
    """The distance that an arm of four segments reaches, normalized."""
    x = np.random.default_rng(seed).uniform(-1.7, 1.7, (rows, 8))
    reach = np.abs(((1 + 0.3 * x[:, :4]) * np.exp(0.6j * np.cumsum(x[:, 4:], axis=1))).sum(axis=1, keepdims=True))
    return x, (reach - 3.3) / 0.75


def ours(x, y, steps, gpu_id):
    """Yield the network after each step. Fetching its weights waits for the card."""
    with device(gpu_id) as xp:
        trainer = ms.LevenbergMarquardt(steps, regularization=0.0)
        for progress in trainer.steps(START, Samples(x, y).on(xp), np.random.default_rng(0)):
            yield progress.network


def theirs(x, y, steps, gpu_id):
    place, modules = torch.device("cpu" if gpu_id is None else f"cuda:{gpu_id}"), []
    for matrix in START.matrices():
        linear = nn.Linear(matrix.shape[1] - 1, len(matrix))
        linear.weight.data, linear.bias.data = torch.tensor(matrix[:, :-1]), torch.tensor(matrix[:, -1])
        modules += [linear, nn.Tanh()]
    network = nn.Sequential(*modules[:-1]).to(place)
    # Its quickest solver, and blocks of rows that are large but keep the Jacobian within 2 GB.
    trainer = tlm.training.LevenbergMarquardtModule(network, solve_method="cholesky", max_batch_size=65_536)
    x, y = torch.tensor(x, device=place), torch.tensor(y, device=place)
    for _ in range(steps):
        trainer.training_step(x, y)
        matrices = [torch.column_stack([m.weight, m.bias]).detach().cpu().numpy() for m in network[::2]]
        yield Network.from_matrices(START.layers, matrices)


def trace(contender, gpu_id, x, y, steps):
    """The seconds so far and the test error after each step."""
    list(contender(x[:4000], y[:4000], 1, gpu_id))  # a card compiles its kernels on first use
    started = time.perf_counter()
    seconds, networks = zip(*((time.perf_counter() - started, network) for network in contender(x, y, steps, gpu_id)))
    x_test, y_test = problem(5000, 1)
    return np.array(seconds), np.array([np.sqrt(np.mean((network(x_test) - y_test) ** 2)) for network in networks])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--gpu-id", type=int, default=0)
    parser.add_argument("--cpu-only", action="store_true")
    options = parser.parse_args()
    peer = "torch-levenberg-marquardt"
    contenders = {"mlsurrogate, CPU": (ours, None), f"{peer}, CPU": (theirs, None)}
    if not options.cpu_only:
        card = options.gpu_id
        contenders = {
            "mlsurrogate, GPU": (ours, card),
            f"{peer}, GPU": (theirs, card),
            "mlsurrogate, CPU": (ours, None),
        }
    x, y = problem(options.rows, 0)
    traces = {name: trace(*contender, x, y, options.steps) for name, contender in contenders.items()}
    common = max(errors.min() for _, errors in traces.values())
    figures = {name: (np.median(np.diff(s, prepend=0)), s[np.argmax(e <= common)]) for name, (s, e) in traces.items()}
    first_step, first_reach = next(iter(figures.values()))
    print(f"{options.rows} rows, {START.n_links} weights, {options.steps} steps; ratios are to the first line")
    print(f"{'':<32}{'s a step':>10}{'ratio':>8}{'test error':>12}{f's to {common:.2e}':>16}{'ratio':>8}")
    for name, (step, reach) in figures.items():
        error = traces[name][1].min()
        print(
            f"{name:<32}{step:>10.3f}{step / first_step:>8.1f}{error:>12.2e}{reach:>16.2f}{reach / first_reach:>8.1f}"
        )


if __name__ == "__main__":
    main()
