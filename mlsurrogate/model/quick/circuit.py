"""A model flattened for quick evaluation, however many heads it has:

    features = maps(inputs) - shifts        taps = stacks(features)        outputs = inverse maps(mix @ taps)

Scales, the means of ensembles and a field's basis are folded into the matrices. The inputs' shifts are not, because
that would lose the digits of an input such as 1e9 + signal. A stack's bends become a layer before its first.
As on a tape, every matrix has its biases last.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import product

import numpy as np

from ...core import Dense, Map, Network, Ranges, Transform, softmax, warp
from ...core.arrays import Array
from ...core.maps import Direct
from ..members import Stack
from ..parts import Head, stacks_of
from ..structure import Structure

# Larger models spend their time on arithmetic and not on calls, so they gain nothing here.
MOST_WEIGHTS = 200_000
MOST_TAPS = 512
IGNORED_RANGES = 100  # how far beyond its range an input under `ignore` stays on the quick path
NO_BEND = 1e-30  # so slight that it changes no digit, which lets one call bend all inputs
FURTHEST = 1e6  # of a normalized input, which keeps every unit far inside the reach of its kernel


@dataclass(frozen=True, eq=False)
class Member:
    """One stack. It reads these features, and ends with a linear layer whose units are its taps."""

    features: list[int]
    layers: list[tuple[str, Array]]  # activation and matrix

    @property
    def taps(self) -> int:
        return len(self.layers[-1][1])

    @property
    def width(self) -> int:
        return max(len(matrix) for _, matrix in self.layers)


class Circuit:
    """The numbers of the flattened model. They are never written to, so threads share them."""

    def __init__(self, model: Structure) -> None:
        self.inputs, self.outputs = safe_limits(model.inputs, model.heads), model.outputs.calm
        self.input_clips, self.output_clips = model.inputs.clips, model.outputs.clips
        self.classifies = model.classes is not None
        read = [_features_of(head) for head in model.heads]
        features = sorted(dict.fromkeys(key for keys in read for key in keys), key=lambda key: key[1].name)
        self.columns = np.array([column for column, _, _ in features], dtype=np.intp)
        self.input_maps = _by_kind([m for _, m, _ in features])
        self.shifts = np.array([shift for _, _, shift in features])

        position, self.members, readouts = {key: i for i, key in enumerate(features)}, [], []
        self.furthest = np.full(len(features), np.inf)  # that each feature may go
        for head, keys in zip(model.heads, read):
            own = [position[key] for key in keys]
            np.minimum.at(self.furthest, own, _furthest(head))
            split = [_split(stack.network, head.inputs) for stack in stacks_of(head)]
            self.members += [Member(own, layers) for layers, _ in split]
            readouts.append([readout * weight for (_, readout), weight in zip(split, head.weights)])
        self.mix, self.maps, self.signed = _wired(model, _tail_matrix(model, readouts))
        self.output_maps = _by_kind(self.maps)
        self.linear = not (self.output_maps or self.classifies)  # whether the mix gives the outputs themselves
        self.width = max(len(model.inputs), len(features), *self.mix.shape, *(m.width for m in self.members))

    @staticmethod
    def suits(model: Structure) -> bool:
        """Whether the model is small and dense throughout, and no exponential outgrows the next kernel."""
        if not all(isinstance(member, Stack) for head in model.heads for member in head.members):
            return False
        networks = [stack.network.unwarped()[0] for head in model.heads for stack in stacks_of(head)]
        last = [network.layers[-1] for network in networks]
        return (
            all(isinstance(layer, Dense) for network in networks for layer in network.layers)
            and all(_tamed(network) for network in networks)
            and sum(network.weights.size for network in networks) <= MOST_WEIGHTS
            and sum(layer.inputs if _widens(layer) else layer.units for layer in last) <= MOST_TAPS
        )

    def physical(self, t: Array) -> Array:
        """The outputs (..., m) from the mixed values (..., m + signs), which are overwritten."""
        for m, entries in self.output_maps:
            t[..., entries] = m.inverse(t[..., entries])
        if self.signed.size:
            t[..., self.signed] *= t[..., -self.signed.size :]
            t = t[..., : -self.signed.size]
        return softmax(t) if self.classifies else t


def safe_limits(inputs: Ranges, heads: Sequence[Head]) -> tuple[Array, Array]:
    """For each input, the widest of a few limits within which no policy acts and every feature is moderate."""
    free = inputs.policies == "ignore"
    near = np.where(free, [inputs.quiet_low, inputs.quiet_high], inputs.calm)
    with np.errstate(all="ignore"):
        far = np.where(free, near + IGNORED_RANGES * (near - near[::-1]), near)
        low, high = np.full(len(inputs), np.inf), np.full(len(inputs), -np.inf)  # which no value passes
        for ends in product([far[0], near[0], inputs.low], [far[1], near[1], inputs.high]):
            taken = (low > high) & _harmless(*ends, heads)
            low[taken], high[taken] = ends[0][taken], ends[1][taken]
            if (low <= high).all():
                break
    return low, high


def _harmless(low: Array, high: Array, heads: Sequence[Head]) -> Array:
    """A map's domain is an interval, or has a hole at zero, so three values of each input tell."""
    trials = np.array([low, high, np.clip(0.0, low, high)])
    harmless = np.isfinite(trials).all(axis=0)
    for head in heads:
        transform, n = head.inputs, head.inputs.forward(trials)
        rates = [m.network.unwarped()[1] for m in head.members if isinstance(m, Stack)]
        fine = np.max(np.abs([n, *(warp(n, own) for own in rates)]), axis=0) <= FURTHEST
        for m, entries in transform.by_map.items():
            fine[:, entries] &= m.accepts(trials[:, transform.columns[entries]])
        harmless[transform.columns[~fine.all(axis=0)]] = False
    return harmless


def _features_of(head: Head) -> list[tuple[int, Map, float]]:
    return list(zip(head.inputs.columns.tolist(), head.inputs.maps, head.inputs.normalizer.shift.tolist()))


def _by_kind(maps: Sequence[Map]) -> list[tuple[Map, Array | slice]]:
    """One map of each kind but `direct`, with its entries. Its parameters are arrays, so one call serves them all."""
    joined: list[tuple[Map, Array | slice]] = []
    for kind in dict.fromkeys(type(m) for m in maps if type(m) is not Direct):
        entries = [i for i, m in enumerate(maps) if type(m) is kind]
        parameters = np.transpose([astuple(maps[i]) for i in entries])
        adjacent = entries[-1] - entries[0] < len(entries)
        joined.append((kind(*parameters), slice(entries[0], entries[-1] + 1) if adjacent else np.array(entries)))
    return joined


def _tamed(network: Network) -> bool:
    names = [layer.activation for layer in network.layers if isinstance(layer, Dense)]
    return "exp" not in names or set(names[names.index("exp") :]) <= {"exp", "asinh", "linear"}


def _widens(last: object) -> bool:
    return isinstance(last, Dense) and last.activation == "linear" and last.units > last.inputs


def _bends(rates: Array) -> Array:
    return np.where(np.abs(rates) < NO_BEND, NO_BEND, rates)


def _furthest(head: Head) -> Array:
    """How far each feature may go either way before its normalized and bent value passes FURTHEST."""
    bends = np.max([np.abs(_bends(stack.network.unwarped()[1])) for stack in stacks_of(head)], axis=0)
    return np.log1p(FURTHEST * bends) / bends * np.abs(head.inputs.normalizer.scale)


def _split(network: Network, inputs: Transform) -> tuple[list[tuple[str, Array]], Array]:
    """Cut a network where it is narrowest near its end: into the layers up to its taps, and the matrix after them."""
    network, bends = network.unwarped()
    names = [layer.activation for layer in network.layers if isinstance(layer, Dense)]
    (first, *others), scale = network.matrices(), inputs.normalizer.scale
    if not bends.any() or not (live := first[:, :-1].any(axis=0)).any():
        layers = list(zip(names, [first / np.append(scale, 1.0), *others]))
    else:
        bends = _bends(bends)
        rates, first = passing(len(inputs))[live] * (bends / scale)[live, None], first / np.append(bends, 1.0)
        layers = list(zip(["expm1", *names], [rates, first[:, np.append(live, True)], *others]))
    readout = layers.pop()[1] if _widens(network.layers[-1]) else passing(network.outputs)
    if not layers or layers[-1][0] != "linear":
        layers.append(("linear", passing(readout.shape[1] - 1)))
    return layers, readout


def passing(units: int) -> Array:
    """The matrix of a layer that passes its inputs on."""
    return np.eye(units, units + 1)


def _tail_matrix(model: Structure, readouts: list[list[Array]]) -> Array:
    """From the taps of all members to the transformed values of `model.tail`."""
    matrix = np.zeros((len(model.tail), sum(r.shape[1] - 1 for head in readouts for r in head) + 1))
    entry = tap = 0
    for head in readouts:
        rows = matrix[entry : (entry := entry + len(head[0]))]
        for readout in head:
            rows[:, tap : (tap := tap + readout.shape[1] - 1)] = readout[:, :-1]
            rows[:, -1] += readout[:, -1]
    return _denormalized(matrix, model.tail.normalizer.shift, model.tail.normalizer.scale)


def _denormalized(matrix: Array, shift: Array, scale: Array) -> Array:
    matrix = matrix * scale[:, None]
    matrix[:, -1] += shift
    return matrix


def _wired(model: Structure, tail: Array) -> tuple[Array, list[Map], Array]:
    """The mix, with a row for each output and then one for each sign; each row's map; and the outputs with signs."""
    first, factors, coefficients = model.wiring
    count, slots = len(model.outputs), model.tail.columns
    rows = np.concatenate([slots[first], count + np.arange(len(factors))])
    entries = np.concatenate([first, factors])
    mix, maps = np.empty((count + len(factors), tail.shape[1])), np.empty(count + len(factors), dtype=object)
    mix[rows], maps[rows] = tail[entries], [model.tail.maps[i] for i in entries]
    if (field := model.field) is not None:
        served, normalizer = field.outputs.columns, field.outputs.normalizer
        mix[served] = _denormalized(field.basis.T @ tail[coefficients], normalizer.shift, normalizer.scale)
        maps[served] = field.outputs.maps
    return mix, maps.tolist(), slots[factors]
