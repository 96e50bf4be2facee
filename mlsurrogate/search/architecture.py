"""The layout of a network that the user designed: `layers`, `paths` and `activation`, checked against the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import INITIALIZERS, Dense, Network
from ..core.arrays import Array
from ..core.layers import POOLS
from ..core.network import lay_out
from ..core.text import listing
from ..data import Settings
from ..training import Trainer

MOST_WEIGHTS = 20_000_000  # which a trainer and its records hold in a few GB


@dataclass(frozen=True)
class Architecture:
    """One stack of layers. Paths are a mask on its first layers: a unit reads only what lies on its own path."""

    layers: tuple[int | str, ...]  # as `Network.random` takes them, with the widths of the paths summed
    activation: str | Sequence[str]
    trainer: Trainer | None = None
    path_of_input: tuple[int, ...] = ()
    path_widths: tuple[tuple[int, ...], ...] = ()  # for each layer before the join, the width of each path

    @classmethod
    def checked(cls, settings: Settings, names: Sequence[str], outputs: int) -> "Architecture":
        """Read the settings for data with these inputs, or raise a ValueError that points at the wrong entry."""
        entries: list[Any] = list(() if settings.layers is None else settings.layers)
        paths = list(() if settings.paths is None else settings.paths)
        path_of_input, path_widths = _path_of_input(paths, names), _path_widths(entries, len(paths))
        layers = tuple(int(sum(entry)) if _is_list(entry) else entry for entry in entries)
        activation = "tanh" if settings.activation is None else settings.activation
        laid_out = lay_out(len(names), layers, activation)
        if (size := sum(layer.size for layer in laid_out)) > MOST_WEIGHTS:
            raise ValueError(
                f"layers={list(layers)} would have {size:,} weights, above the limit of {MOST_WEIGHTS:,}; "
                "use narrower layers"
            )
        if laid_out[-1].units != outputs:
            raise ValueError(
                f"layers[{len(layers) - 1}] = {layers[-1]} is the width of the output, but the data has {outputs}; "
                f"end the list with {outputs}"
            )
        return cls(layers, activation, settings.trainer, path_of_input, path_widths)

    def network(self, columns: Array, seed: int, initializer: str) -> Network:
        """A random start that reads these input columns."""
        rng = np.random.default_rng(seed)
        whole = Network.random(len(columns), self.layers, self.activation, rng, initializer)
        if not self.path_widths:
            return whole
        weights, mask = whole.weights.copy(), whole.mask.copy()
        below = np.array(self.path_of_input)[columns]
        for layer, widths, matrix, live in zip(
            whole.layers, self.path_widths, whole.matrices(weights), whole.matrices(mask)
        ):
            own = np.repeat(np.arange(len(widths)), widths)
            if isinstance(layer, Dense):
                live[:, :-1] = own[:, None] == below
                # Each path starts as the narrower layer that it is, since initial sizes depend on the widths.
                blocks = (Dense(int((below == k).sum()), width, layer.activation) for k, width in enumerate(widths))
                matrix[live] = np.concatenate([INITIALIZERS[initializer](block, rng).ravel() for block in blocks])
            below = own
        return Network(whole.layers, weights * mask, mask)


def _is_list(entry: Any) -> bool:
    return isinstance(entry, list | tuple | range) or (isinstance(entry, np.ndarray) and entry.ndim > 0)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool)


def _path_of_input(paths: Sequence[Any], names: Sequence[str]) -> tuple[int, ...]:
    found: dict[int, int] = {}
    for k, path in enumerate(paths):
        if not _is_list(path) or not len(path):
            raise ValueError(f"paths[{k}] = {path!r} must be a list of one or more inputs, by name or position")
        for entry in path:
            j = names.index(entry) if isinstance(entry, str) and entry in names else entry
            if not _is_whole(j) or not 0 <= j < len(names):
                raise ValueError(
                    f"paths[{k}] holds {entry!r}, which is not an input; give a position from 0 to {len(names) - 1}, "
                    f"or one of {listing(tuple(names))}"
                )
            if j in found:
                raise ValueError(f"paths[{k}] holds {entry!r}, which is in paths[{found[j]}] already; list it once")
            found[int(j)] = k
    if paths and (left := tuple(repr(name) for j, name in enumerate(names) if j not in found)):
        raise ValueError(f"paths leaves out the input {listing(left)}; put each input on one path")
    return tuple(found[j] for j in sorted(found))


def _path_widths(entries: Sequence[Any], paths: int) -> tuple[tuple[int, ...], ...]:
    """The widths of the paths in each layer before they join, which is at the first plain width."""
    apart: list[tuple[int, ...]] = []
    for i, entry in enumerate(entries):
        here, joined = f"layers[{i}] = {entry!r}", len(apart) < i
        if _is_list(entry):
            if not paths:
                raise ValueError(f"{here} gives one width a path, but there are no `paths`, such as [[0], [1, 2]]")
            if len(entry) != paths or not all(_is_whole(width) and width > 0 for width in entry):
                raise ValueError(f"{here} must give a positive width to each of the {paths} paths")
            if joined:
                raise ValueError(f"{here} comes after the paths have joined in layers[{len(apart)}]; give one width")
            if i == len(entries) - 1:
                raise ValueError(f"{here} leaves the paths apart; end the list with the width of the output")
            apart.append(tuple(map(int, entry)))
        elif paths and not apart:
            raise ValueError(f"{here} must give a width to each of the {paths} paths, such as {(8,) * paths}")
        elif apart and not joined and isinstance(entry, str):
            if entry not in POOLS:
                break  # `lay_out` names this entry
            if any(width % 2 for width in apart[-1]):
                raise ValueError(f"{here} pools pairs within each path, but the widths before it are {apart[-1]}")
            apart.append(tuple(width // 2 for width in apart[-1]))
    return tuple(apart)
