"""Categories, counts and angles: accuracy beside SMT's mixed-integer kriging and a process on one-hot columns.

python benchmarks/mixed.py [--alone]
"""

import argparse
import warnings
from functools import partial

import timing  # isort: skip
import numpy as np
import pandas as pd
from peers import gaussian_process

import mlsurrogate as ms

TEST_ROWS = 1000


def beam(length, area, section):
    """The deflection of a cantilever, whose section has one of six shapes."""
    inertia = np.array([0.083, 0.139, 0.380, 0.080, 0.133, 0.363])[section]
    return 5e4 * length**3 / (3 * 2e11 * area**2 * inertia)


def branin(a, b, variant):
    base = (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10
    return base * np.array([1, 0.4, -0.75, -0.5])[variant] + np.array([0, 55, 150, 70])[variant]


def panel(width, thickness, ribs, alloy):
    """The first frequency of a ribbed panel."""
    modulus, density = np.array([[70, 114, 210, 45, 130], [2.7, 4.4, 7.9, 1.8, 8.9]])[:, alloy]
    return np.sqrt(modulus * (thickness**3 + 4 * ribs / width) / (density * (thickness + 0.1 * ribs))) / width**2


def reactor(temperature, time, feed, catalyst):
    """The yield of the middle one of two reactions in a row."""
    energy, factor = np.random.default_rng(1).uniform([[5], [0.6]], [[7], [1.6]], (2, 10))[:, catalyst]
    first = factor * np.exp(energy * (1 - 500 / temperature)) * feed**0.3
    return np.exp(-0.2 * time * temperature / 500) * (1 - np.exp(-first * time))


def exchanger(units, ratio, flow):
    """The effectiveness of a heat exchanger in counterflow or in parallel flow."""
    decay = np.exp(-units * (1 - ratio))
    return np.where(flow, (1 - decay) / (1 - ratio * decay), (1 - np.exp(-units * (1 + ratio))) / (1 + ratio))


def waves(a, b, shape, side):
    """Levels that differ in phase, which no shift or factor relates."""
    return np.sin(4 * a + np.array([0, 0.7, 2.1])[shape]) * (1 + b * np.array([0.5, -0.3, 1.0])[side]) + b**2


# Each input is a range of floats, a range of whole numbers, or a number of levels.
PROBLEMS = [
    (beam, 100, [(10.0, 20.0), (1.0, 2.0), 6]),
    (branin, 120, [(-5.0, 10.0), (0.0, 15.0), 4]),
    (panel, 150, [(0.5, 1.5), (1.0, 4.0), (2, 8), 5]),
    (reactor, 300, [(420.0, 580.0), (0.3, 4.0), (0.5, 2.0), 10]),
    (exchanger, 60, [(0.2, 5.0), (0.05, 0.9), 2]),
    (waves, 100, [(0.0, 1.0), (0.0, 1.0), 3, 3]),
]


def draw(inputs, count, rng):
    def column(spec):
        if isinstance(spec, int):
            return rng.permutation(count) % spec
        return rng.integers(*spec, count, endpoint=True) if isinstance(spec[0], int) else rng.uniform(*spec, count)

    return [column(spec) for spec in inputs]


def frame(inputs, columns):
    cells = [np.char.add("L", p.astype(str)) if isinstance(spec, int) else p for spec, p in zip(inputs, columns)]
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(cells)})


def ours(inputs, train, y, test):
    counts = [j for j, spec in enumerate(inputs) if not isinstance(spec, int) and isinstance(spec[0], int)]
    model = ms.Regressor(inputs=[ms.Column(f"x{j}", integer=True) for j in counts]).fit(frame(inputs, train), y)
    return model.predict(frame(inputs, test))


def one_hot_process(inputs, train, y, test):
    def encoded(columns):
        parts = zip(inputs, columns, train)
        return np.column_stack(
            [np.eye(spec)[p] if isinstance(spec, int) else (p - seen.mean()) / seen.std() for spec, p, seen in parts]
        )

    return gaussian_process(encoded(train), (y - y.mean()) / y.std())(encoded(test)) * y.std() + y.mean()


def mixed_kriging(inputs, train, y, test):
    from smt import design_space as space
    from smt.applications.mixed_integer import MixedIntegerKrigingModel
    from smt.surrogate_models import KRG, MixIntKernelType

    def variable(spec):
        if isinstance(spec, int):
            return space.CategoricalVariable([f"L{k}" for k in range(spec)])
        return space.IntegerVariable(*spec) if isinstance(spec[0], int) else space.FloatVariable(*spec)

    # A scale for each level takes many minutes on the largest problem, which gets one for the whole category.
    kernel = MixIntKernelType.CONT_RELAX if len(y) <= 150 else MixIntKernelType.GOWER
    options = {"categorical_kernel": kernel, "hyper_opt": "Cobyla", "n_start": 2, "print_global": False}
    model = MixedIntegerKrigingModel(KRG(design_space=space.DesignSpace(list(map(variable, inputs))), **options))
    model.set_training_values(np.column_stack(train).astype(float), y)
    model.train()
    return model.predict_values(np.column_stack(test).astype(float))[:, 0]


def accuracy(learners):
    print(f"{'RMSE / std':<12}" + "".join(f"{learner.__name__:>18}" for learner in learners) + f"{'gain':>9}")
    gains = []
    for truth, count, inputs in PROBLEMS:
        rng = np.random.default_rng(0)
        train, test = draw(inputs, count, rng), draw(inputs, TEST_ROWS, rng)
        wanted = truth(*test)
        misses = [learner(inputs, train, truth(*train), test) - wanted for learner in learners]
        errors = [np.sqrt(np.mean(miss**2)) / wanted.std() for miss in misses]
        gains.append(min(errors[1:], default=np.nan) / errors[0])
        print(f"{truth.__name__:<12}" + "".join(f"{e:>18.2e}" for e in errors) + f"{gains[-1]:>9.3g}", flush=True)
    print(f"The geometric mean of the gains is {np.exp(np.mean(np.log(gains))):.3g}.")


def one_row():
    truth, count, inputs = PROBLEMS[0]
    columns = draw(inputs, count, np.random.default_rng(0))
    tables = {"numbers": frame([(0.0, 1.0)] * 3, columns).astype(float), "a text level": frame(inputs, columns)}
    models = {name: ms.Regressor(layers=[8, 1]).fit(table, truth(*columns)) for name, table in tables.items()}
    for form, first in {"dict": lambda table: table.iloc[0].to_dict(), "data frame": lambda table: table[:1]}.items():
        calls = {name: partial(model.predict, first(tables[name])) for name, model in models.items()}
        timing.show(f"One row as a {form}, in microseconds", timing.race(calls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="without the peers")
    alone = parser.parse_args().alone
    warnings.simplefilter("ignore")
    accuracy([ours] if alone else [ours, one_hot_process, mixed_kriging])
    one_row()
