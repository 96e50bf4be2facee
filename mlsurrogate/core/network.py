"""A feed-forward network as an immutable value: layers, one flat vector of weights, and a mask of live links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .activations import ACTIVATIONS
from .arrays import Array, blocks
from .backprop import Tape, inlet, matrices
from .choices import check_choice
from .layers import INITIALIZERS, POOLS, SIZE, STRAIGHT, Dense, Layer, Pool, Warp, skipping

BIAS = -1  # the source of a link that is a bias
LAYER_VALUES = 2**13  # evaluated at once: buffers this small stay in the cache, and come without page faults


@dataclass(frozen=True, eq=False)
class Network:
    """`weights` holds each layer's matrix in turn. A link outside `mask` is zero and stays so."""

    layers: tuple[Layer, ...]
    weights: Array
    mask: Array

    @classmethod
    def random(
        cls,
        inputs: int,
        layers: Sequence[int | str],
        activation: str | Sequence[str] = "tanh",
        rng: "np.random.Generator | int" = 0,
        initializer: str = "scaled",
        skips: int = 0,
    ) -> "Network":
        """Start a network such as `Network.random(5, [8, "pa", 3])`.

        A single activation is for the hidden layers, and the last is then linear; a list names every dense layer.
        What the first `skips` layers read, the next one reads too.
        """
        check_choice("initializer", initializer, INITIALIZERS)
        stack = lay_out(inputs, layers, activation, skips)
        generator = np.random.default_rng(rng)
        drawn = [INITIALIZERS[initializer](layer, generator).ravel() for layer in stack if isinstance(layer, Dense)]
        weights = np.concatenate(drawn)
        return cls(stack, weights, np.ones(weights.size, dtype=bool))

    @classmethod
    def from_matrices(
        cls, layers: Sequence[Layer], weights: Sequence[Array], masks: Sequence[Array] | None = None
    ) -> "Network":
        """Join one matrix for each layer, as `matrices` gives them. Dense layers take their shapes from these."""
        shaped = tuple(
            replace(layer, inputs=w.shape[1] - 1, units=w.shape[0]) if isinstance(layer, Dense) else layer
            for layer, w in zip(layers, weights)
        )
        flat = np.concatenate([w.ravel() for w in weights])
        mask = np.ones(flat.size, dtype=bool) if masks is None else np.concatenate([m.ravel() for m in masks])
        return cls(shaped, flat * mask, mask)

    @property
    def inputs(self) -> int:
        return self.layers[0].inputs

    @property
    def outputs(self) -> int:
        return self.layers[-1].units

    @property
    def n_links(self) -> int:
        """The number of live weights and biases. The rates of a warp do not count."""
        return int(np.count_nonzero(self.unwarped()[0].mask))

    @property
    def skips(self) -> int:
        """The number of layers that values skip."""
        return sum(isinstance(layer, Dense) and layer.skip for layer in self.layers)

    @property
    def nodes(self) -> int:
        """The number of inputs and units, as `ends` counts them."""
        return self.inputs + sum(layer.units for layer in self.layers if not isinstance(layer, Warp))

    def ends(self) -> tuple[Array, Array]:
        """The source and the target of each weight. The inputs are numbered first, and then the units in turn.

        A warp leaves each input its number, so its weight has that number at both ends.
        """
        sources = np.full(self.weights.size, BIAS)
        targets = np.empty_like(sources)
        read, count = np.arange(self.inputs), self.inputs
        for layer, source, target in zip(self.layers, self.matrices(sources), self.matrices(targets)):
            if isinstance(layer, Warp):
                source[:, 0] = target[:, 0] = read
                continue
            units = count + np.arange(layer.units)
            source[:, :-1] = read
            target[...] = units[: len(target), None]
            read = np.append(units, read[: skipping(layer)])
            count += layer.units
        return sources, targets

    @property
    def reads(self) -> Array:
        """Which inputs have a live link to a unit."""
        sources, targets = self.ends()
        return np.isin(np.arange(self.inputs), sources[self.mask & (sources != targets)])

    def part(self, kept: Array) -> "tuple[Network, Array]":
        """The network of just the inputs and units in the mask `kept`, numbered as by `ends`; and its weights' mask."""
        layers: list[Layer] = []
        width, start = int(kept[: self.inputs].sum()), self.inputs
        for layer in self.layers:
            layers.append(replace(layer, inputs=width))
            if isinstance(layer, Dense):
                layers[-1] = replace(layer, inputs=width, units=int(kept[start : start + layer.units].sum()))
            width = layers[-1].units + skipping(layers[-1])
            start += 0 if isinstance(layer, Warp) else layer.units
        sources, targets = self.ends()
        own = kept[targets] & (kept[sources] | (sources == BIAS))
        return Network(tuple(layers), self.weights[own], self.mask[own]), own

    def reading(self, inputs: Array) -> "tuple[Network, Array]":
        """The `part` with every unit, and just the inputs in this mask."""
        return self.part(np.append(inputs, np.ones(self.nodes - self.inputs, dtype=bool)))

    def warped(self, rates: Array | float = STRAIGHT, live: Array | None = None) -> "Network":
        """This network behind a `Warp`, in place of any that it has. Without a live rate there is no such layer.

        live: the inputs whose rates training may move; by default, those whose rate is not 0.
        """
        plain = self.unwarped()[0]
        start = np.broadcast_to(rates, plain.inputs)
        live = start != 0 if live is None else live
        if not live.any():
            return plain
        weights = live * np.where(start == 0, STRAIGHT, start) / SIZE
        layers = (Warp(plain.inputs), *plain.layers)
        return Network(layers, np.append(weights, plain.weights), np.append(live, plain.mask))

    def unwarped(self) -> "tuple[Network, Array]":
        """The network behind the warp, and the warp's rates, which are 0 if there is none."""
        count = self.inputs
        if not isinstance(self.layers[0], Warp):
            return self, np.zeros(count)
        return Network(self.layers[1:], self.weights[count:], self.mask[count:]), SIZE * self.weights[:count]

    def matrices(self, flat: Array | None = None) -> list[Array]:
        """View the weights, or a vector laid out like them, as one matrix a layer; a pool's is empty."""
        return matrices(self.layers, self.weights if flat is None else flat)

    def with_weights(self, weights: Array) -> "Network":
        return replace(self, weights=weights * self.mask)

    def with_mask(self, mask: Array) -> "Network":
        return replace(self, weights=self.weights * mask, mask=mask)

    def __call__(self, x: Array) -> Array:
        """Evaluate rows x (n, inputs) to (n, outputs)."""
        y = np.empty((len(x), self.outputs))
        tape = Tape(self.layers)
        weights = self.matrices()
        widest = max(layer.units for layer in self.layers)
        for rows in blocks(len(x), max(LAYER_VALUES // widest, 128)):
            y[rows] = tape.forward(weights, inlet(x[rows]), slopes=False).T
        return y

    def __str__(self) -> str:
        layers = self.unwarped()[0].layers
        widths = (f"p{layer.kind[0]}" if isinstance(layer, Pool) else str(layer.units) for layer in layers)
        used = dict.fromkeys(layer.activation for layer in self.layers if isinstance(layer, Dense))
        names = "/".join(name for name in used if name != "linear") or "linear"
        return f"{'-'.join([str(self.inputs), *widths])} {names}{' with skips' if self.skips else ''}"


def lay_out(
    inputs: int, layers: Sequence[int | str], activation: str | Sequence[str], skips: int = 0
) -> tuple[Layer, ...]:
    """Turn a list of widths and pools into layers, or raise an error that points at the wrong entry."""
    dense = sum(not isinstance(entry, str) for entry in layers)
    if not len(layers) or isinstance(layers[-1], str):
        raise ValueError(f"layers={list(layers)} must end with a number, the width of the output")
    names = [activation] * (dense - 1) + ["linear"] if isinstance(activation, str) else list(activation)
    if len(names) != dense:
        raise ValueError(f"activation names {len(names)} layers, but layers={list(layers)} has {dense} dense ones")
    for name in [activation] if isinstance(activation, str) else names:
        check_choice("activation", name, ACTIVATIONS)
    stack: list[Layer] = []
    for i, entry in enumerate(layers):
        if isinstance(entry, str) and entry in POOLS:
            if not stack:
                raise ValueError(f"layers[0] = {entry!r} would pool the inputs; start with a dense layer")
            if inputs % 2:
                raise ValueError(f"layers[{i}] = {entry!r} pools pairs, but the width before it is {inputs}")
            stack.append(Pool(inputs, POOLS[entry]))
        elif isinstance(entry, int | np.integer) and not isinstance(entry, bool) and entry > 0:
            stack.append(Dense(inputs, int(entry), names.pop(0), skip=i < min(skips, len(layers) - 1)))
        else:
            raise ValueError(f"layers[{i}] = {entry!r} is neither a positive width nor a pool ('pa' or 'pm')")
        inputs = stack[-1].units + skipping(stack[-1])
    return tuple(stack)
