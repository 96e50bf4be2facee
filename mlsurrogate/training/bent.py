"""A network that learns a bend for each input together with its weights.

A bend is a power of an input that is read in logs, and an exponential of any other; see `core.transform.bend`. Physics
is full of such terms, and one number here saves the several units that would otherwise approximate each.
"""

from dataclasses import dataclass

import numpy as np

from ..core import Network
from ..core.arrays import Array
from ..core.transform import bend

SIZE = 0.3  # of a bend, for a weight of 1: so that one damping suits both
STRAIGHT = 1e-3  # where a bend starts, since its slope loses digits at 0


@dataclass(frozen=True, eq=False)
class Bent(Network):
    """`weights` and `mask` end with one more entry for each input. Only Levenberg-Marquardt trains those."""

    @classmethod
    def of(cls, network: Network, pliant: Array, bends: Array | float = STRAIGHT) -> Network:
        """Let the inputs that are `pliant` bend, if there are any."""
        if not pliant.any():
            return network
        return cls(network.layers, np.append(network.weights, pliant * bends / SIZE), np.append(network.mask, pliant))

    @property
    def n_links(self) -> int:
        return unbent(self)[0].n_links

    def __call__(self, x: Array) -> Array:
        plain, bends = unbent(self)
        return plain(bend(x, bends))


def unbent(network: Network) -> tuple[Network, Array]:
    """The network behind the bends, and the bends, which are zero for a plain network."""
    if not isinstance(network, Bent):
        return network, np.zeros(network.inputs)
    end = -network.inputs
    return Network(network.layers, network.weights[:end], network.mask[:end]), SIZE * network.weights[end:]
