"""Counted work. One unit is about a second on one desktop core, but it is a count, so that a seed repeats."""

from ..core import Dense, Network
from ..training import LevenbergMarquardt, Progress, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.levenberg import CountedProgress
from .kriging import TUNING_ROWS, TUNING_STEPS, Kriging

GPU_SPEED = 40  # how much further a unit of arithmetic goes on a card
UNIT_COSTS = {"sin": 25e-9, "tanh": 10e-9, "silu": 10e-9}  # of one unit on one row in float64, there and back
BEND_COST = 12e-9
USUAL_FACTORS, USUAL_PASSES = 2.0, 6.0  # in a Levenberg-Marquardt step


def standard_budget(rows: int) -> float:
    """The work for one head. More rows support a larger network, which earns more work."""
    return min(0.088 * rows**0.62 + min(rows / 10, 4.5, 800 / rows), 14.5 * (rows / 3400) ** 0.12)


def step_cost(trainer: Trainer, network: Network, rows: int, gpu: bool = False) -> float:
    """The work of a usual training step."""
    size, depth, speed = network.weights.size, len(network.unwarped()[0].layers), GPU_SPEED if gpu else 1
    if isinstance(trainer, LevenbergMarquardt):
        return _second_order(network, rows, 1, USUAL_FACTORS, USUAL_PASSES, speed)
    if isinstance(trainer, Kriging):
        return sum(k * (n**3 * 6e-11 + n**2 * 2e-8) for k, n in ((TUNING_STEPS, min(rows, TUNING_ROWS)), (1, rows)))
    if not isinstance(trainer, FirstOrder):
        return rows * size * min(rows, size) * 3e-11 + 2e-3
    units = sum(layer.units for layer in network.layers)
    passes = trainer.plan(rows)[0] * (size * 8e-11 + units * 4e-9) + size * 3e-9
    if isinstance(trainer, Soap):
        passes += sum(layer.size * min(layer.inputs + layer.units, 512) for layer in network.layers) * 1.4e-10
    return passes / speed + depth * (5e-5 if isinstance(trainer, Soap) else 2.5e-5)


def work_done(trainer: Trainer, progress: Progress, rows: int, gpu: bool = False) -> float:
    """The work of one run up to here. Levenberg-Marquardt's steps differ threefold, so their parts are counted."""
    if isinstance(progress, CountedProgress):
        counts = progress.matrices, progress.factors, progress.passes
        return _second_order(progress.network, rows, *counts, GPU_SPEED if gpu else 1)
    return progress.steps * step_cost(trainer, progress.network, rows, gpu)


def _second_order(network: Network, rows: int, matrices: float, factors: float, passes: float, speed: float) -> float:
    size, live, depth = network.weights.size, network.n_links, len(network.unwarped()[0].layers)
    dense = [layer for layer in network.layers if isinstance(layer, Dense)]
    units = sum(layer.units * UNIT_COSTS.get(layer.activation, 6e-9) for layer in dense)
    units += BEND_COST * network.inputs * (network.unwarped()[0] is not network)
    matrix = rows * network.outputs * (live**2 / 44e9 + size * 0.7e-9) / speed + 5e-5 * depth
    factor = (live**3 * 9e-12 + live**2 * 4e-9) / speed + live * 1.3e-6
    one_pass = (rows * (units + size * 1e-10) + live**2 * 5e-10) / speed + 2e-5 * depth + live * 2e-7
    return matrices * matrix + factors * factor + passes * one_pass
