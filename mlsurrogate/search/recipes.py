"""The recipes that a committee tries. Each gives one fresh fit for every member, which holds out its own fold."""

from dataclasses import dataclass, replace

import numpy as np

from ..core import Network
from ..core.arrays import Array
from ..training import Adam, Progress, Soap
from ..training.first_order import FirstOrder
from ..training.ridge import Ridge, linear_network
from .fitting import Fit, Task
from .kriging import MOST_UNITS, Kriging, process_network
from .probes import LINEAR_ROWS, SCREENED, screened
from .state import ALL_ROWS, Search
from .surgery import activations, hidden_widths, width_for

BATCH = 128
PROCESS_ROWS = 300  # up to which a Gaussian process is tried
SMALL_ROWS = 12_000


@dataclass(frozen=True, eq=False)
class Recipe:
    features: Array
    target: int = 0
    screen: int = 0  # read only this many of the features, chosen without the member's fold
    greedy: bool = True

    def task(self, search: Search, member: int, work: float) -> Task:
        fold, features = member % len(search.job.split.folds), self.features
        if 0 < self.screen < len(features) and search.settings.disconnect_inputs_if_possible:
            features = screened(search, features, self.screen, fold, self.greedy)
        fit, rows, steps = self.start(search, features)
        return search.task(replace(fit, fold=fold), work, rows, steps)

    def start(self, search: Search, features: Array) -> tuple[Fit, int, int]:
        """An untrained fit, and the most rows and steps that it should get."""
        raise NotImplementedError


class Plane(Recipe):
    def start(self, search: Search, features: Array) -> tuple[Fit, int, int]:
        return (
            search.start(linear_network(len(features), search.outputs), features, self.target, Ridge()),
            LINEAR_ROWS,
            1,
        )


class Process(Recipe):
    def start(self, search: Search, features: Array) -> tuple[Fit, int, int]:
        network = process_network(len(features), min(len(search.job), MOST_UNITS), search.outputs)
        return Fit(features, self.target, Kriging(), Progress(network, 0)), MOST_UNITS, 1


@dataclass(frozen=True, eq=False)
class Small(Recipe):
    """A small stack for the search's own trainer."""

    widths: tuple[int, ...] = ()
    hidden: tuple[str, ...] = ("tanh", "tanh")
    steps: int = 80
    bends: bool = False  # on noisy data they gain little, and magnify a far-out row

    @classmethod
    def like(cls, fit: Fit, steps: int = 80, bends: bool = False) -> "Small":
        widths, hidden = tuple(hidden_widths(fit.network)), tuple(activations(fit.network)[:-1])
        return cls(fit.features, fit.target, widths=widths, hidden=hidden, steps=steps, bends=bends)

    def start(self, search: Search, features: Array) -> tuple[Fit, int, int]:
        links = min(search.weights_supported / 2, search.cap, 400)
        widths = self.widths or (int(np.clip(width_for(len(features), search.outputs, 2, links), 2, 14)),) * 2
        fit = search.fresh(features, self.target, widths, self.hidden, self.bends)
        return fit, SMALL_ROWS, ALL_ROWS if isinstance(fit.trainer, FirstOrder) else self.steps


@dataclass(frozen=True, eq=False)
class Large(Recipe):
    """A wide stack under weight decay."""

    trainer: type[FirstOrder] = Soap
    activation: str = "silu"
    decay: float = 0.05
    waves: float = 0.0  # if not 0, each input first passes sines of its own, of about this frequency

    def start(self, search: Search, features: Array) -> tuple[Fit, int, int]:
        rows, inputs, settings = search.training_rows, len(features), search.settings
        width = 24 if rows < 150 else 48 if rows < 1000 and search.job.regression else 64
        widths = [max(min(width, width_for(inputs, search.outputs, 3, search.cap / 3)), 4)] * 3
        names = [search.activation(self.activation)] * 3 + ["linear"]
        if waves := self.waves if settings.activation is None else 0:
            widths[0], names[0] = inputs * max(2, min(8, 128 // inputs)), "sin"
        network = Network.random(inputs, [*widths, search.outputs], names, search.seed(), settings.initializer)
        network.matrices()[-1] *= 0.3
        if waves:
            _make_waves(network, waves, search.rng)
        batch = BATCH if rows < 20_000 else 4 * BATCH
        trainer = self.trainer(step_size=0.01, regularization=search.decay(self.decay), batch_size=batch)
        steps = max(200 * rows // BATCH, min(1200, 5 * rows)) * (2 if self.trainer is Adam else 1)
        return Fit(features, self.target, trainer, Progress(network, 0)), ALL_ROWS, steps


def _make_waves(network: Network, frequency: float, rng: "np.random.Generator") -> None:
    """Let each unit of the first layer read one input. That resolves steps and discrete levels in single inputs."""
    inputs, first = network.inputs, network.matrices()[0]
    each = len(first) // inputs
    own = np.repeat(np.eye(inputs), each, axis=0)
    first[:, :-1] = own * rng.normal(0, frequency, (len(own), 1))
    first[:, -1] = rng.uniform(-np.pi, np.pi, len(own))
    first[::each] = 0.5 * np.eye(inputs, inputs + 1)  # one slow wave each, which is nearly the input itself
    network.matrices(network.mask)[0][:, :-1] = own


def recipes(search: Search, champion: Fit | None, work: float) -> list[Recipe]:
    """What to try with about this much work a fit, most promising first."""
    features, ours = search.job.features.subsets[0], search.settings.trainer is None
    if search.job.wide:
        found = [Plane(features), Plane(features, screen=SCREENED), Small(features, screen=SCREENED)]
        found += [Plane(features, screen=6), Small(features, screen=8)]
        found += [Plane(features, screen=count, greedy=False) for count in (40, 160, 640) if 2 * count < len(features)]
        found += [Large(features, screen=40, greedy=False, decay=0.3)] * ours
        return found + [Large(features, decay=0.3)] * (ours and len(features) < len(search.job))
    small = Small.like(champion) if champion else Small(features)
    width = int(np.clip(width_for(len(small.features), search.outputs, 1, search.weights_supported / 3), 2, 10))
    shallow = Small(small.features, small.target, widths=(width,), hidden=("squareplus",))
    free = ours and search.settings.activation is None and search.job.regression and len(search.job) <= PROCESS_ROWS
    process: list[Recipe] = (
        [Process(search.job.features.on_columns_of(features, small.features), small.target)] if free else []
    )
    if not ours or len(search.job) < 40:
        return [shallow, small, *process]
    # On rough data, the probes' choice of input maps is mostly luck.
    large = Large(search.job.features.on_columns_of(features, small.features), small.target)
    found = [
        large,
        replace(large, waves=2.5, activation="relu", decay=0.2),
        replace(large, trainer=Adam, decay=0.1),
        replace(large, waves=2.5, decay=0.1),
        replace(large, activation="relu", decay=0.15),
        replace(large, decay=0.3),
    ]
    if 20 * search.step_cost(small.start(search, small.features)[0], SMALL_ROWS) < work:
        found[1:1] = [small, shallow] if champion else [shallow, small]
    return [*found[:2], *process, *found[2:]]
