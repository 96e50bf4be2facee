"""Counted work. One unit is about a second on one desktop core, but it is a count, so that a seed repeats."""

from typing import Any

from ..core import Dense, Network, Warp
from ..training import LevenbergMarquardt, Progress, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.levenberg import CountedProgress

GPU_SPEED = 40  # how much further a unit of arithmetic goes on a card
UNIT_COSTS = {"sin": 25e-9, "tanh": 10e-9, "silu": 10e-9}  # of one unit on one row in float64, there and back
WARP_COST = 12e-9
USUAL_FACTORS, USUAL_PASSES = 2.0, 6.0  # in a Levenberg-Marquardt step
SOLVE = 2.0  # evaluations of the likelihood that conditioning a process and validating it cost


def standard_budget(rows: int) -> float:
    """The work for one head. More rows support a larger model, which earns more work."""
    return min(1.8 * rows**0.235, 13.5 * (rows / 3400) ** 0.12)


def operations(count: float) -> float:
    return count * 1e-10


def ridge(rows: int, inputs: int) -> float:
    return rows * inputs * min(rows, inputs) * 3e-11 + 2e-3


def likelihood(rows: Any, inputs: int, product: bool) -> Any:
    """One evaluation of a Gaussian process's likelihood, with its gradient."""
    pairs = inputs * (rows**2 * 1.5e-8 + 7e-5) if product else rows**2 * inputs * 2e-10
    return 4e-4 + rows * 4e-6 + rows**2 * 2.5e-8 + rows**3 * 8e-11 + pairs


def validation(links: int, rows: int) -> float:
    """Evaluating a member and its variance at so many rows."""
    return 4e-3 + rows * links * 4e-9


def step(trainer: Trainer, network: Network, rows: int, gpu: bool = False) -> float:
    """The work of a usual training step."""
    size, depth, speed = network.weights.size, len(network.unwarped()[0].layers), GPU_SPEED if gpu else 1
    if isinstance(trainer, LevenbergMarquardt):
        return _second_order(network, rows, 1, USUAL_FACTORS, USUAL_PASSES, speed)
    if not isinstance(trainer, FirstOrder):
        return ridge(rows, size)  # of a trainer that the user wrote, nothing is known
    units = sum(layer.units for layer in network.layers)
    passes = trainer.plan(rows)[0] * (size * 8e-11 + units * 4e-9) + size * 3e-9
    if isinstance(trainer, Soap):
        passes += sum(layer.size * min(layer.inputs + layer.units, 512) for layer in network.layers) * 1.4e-10
    return passes / speed + depth * (5e-5 if isinstance(trainer, Soap) else 2.5e-5)


def done(trainer: Trainer, progress: Progress, rows: int, gpu: bool = False) -> float:
    """The work of one run up to here. Levenberg-Marquardt's steps differ threefold, so their parts are counted."""
    if isinstance(progress, CountedProgress):
        counts = progress.matrices, progress.factors, progress.passes
        return _second_order(progress.network, rows, *counts, GPU_SPEED if gpu else 1)
    return progress.steps * step(trainer, progress.network, rows, gpu)


def _second_order(network: Network, rows: int, matrices: float, factors: float, passes: float, speed: float) -> float:
    size, live, depth = network.weights.size, network.n_links, len(network.unwarped()[0].layers)
    dense = [layer for layer in network.layers if isinstance(layer, Dense)]
    units = sum(layer.units * UNIT_COSTS.get(layer.activation, 6e-9) for layer in dense)
    units += WARP_COST * network.inputs if isinstance(network.layers[0], Warp) else 0
    matrix = rows * network.outputs * (live**2 / 44e9 + size * 0.7e-9) / speed + 5e-5 * depth
    factor = (live**3 * 9e-12 + live**2 * 4e-9) / speed + live * 1.3e-6
    one_pass = (rows * (units + size * 1e-10) + live**2 * 5e-10) / speed + 2e-5 * depth + live * 2e-7
    return matrices * matrix + factors * factor + passes * one_pass
