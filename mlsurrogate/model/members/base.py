"""What a kind of member has to state, and what then follows for it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from ...core import Transform
from ...core.arrays import Array
from ...graph import Function, Value, argument, function, rows


class Stored(Protocol):
    """What `Member.stored` gave, as read back from a model folder."""

    @property
    def table(self) -> Mapping[str, Any]:
        """The values that stand in the TOML, unchecked."""

    def array(self, key: str, shape: tuple[int, ...] = (-1,), dtype: type = float) -> Array:
        """A finite array of this shape, in which -1 stands for any length."""

    def transform(self, side: str, width: int) -> Transform:
        """The one that was kept as "input" or as "output", of a table of this width."""

    def members(self, key: str, inputs: int, outputs: int) -> "tuple[Member, ...]":
        """One or more members of these sizes."""


@dataclass(frozen=True, eq=False)
class Member:
    """An immutable fitted function from a head's normalized inputs n to its normalized outputs."""

    kind: ClassVar[str]  # its key in MEMBERS and in model.toml

    @property
    def reads(self) -> Array:
        """Which of the head's entries it depends on."""
        raise NotImplementedError

    @property
    def outputs(self) -> int:
        raise NotImplementedError

    @property
    def n_links(self) -> int:
        """How many fitted numbers a prediction takes."""
        raise NotImplementedError

    def mean(self, n: Value) -> Value:
        """The graph of its outputs."""
        raise NotImplementedError

    def variance(self, n: Value) -> Value:
        """The graph of the predictive variance of each output."""
        return rows(np.zeros(self.outputs), n)

    def stored(self) -> dict[str, Any]:
        """What to keep of it: arrays go into the weights file, tuples of members nest, and the rest is TOML.

        A transform may be kept under the key "input" or "output".
        """
        raise NotImplementedError

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Member":
        """The way back from `stored`. It raises ValueError unless the pieces fit."""
        raise NotImplementedError

    @property
    def inputs(self) -> int:
        return len(self.reads)

    def __call__(self, n: Array) -> Array:
        """The mean (rows, outputs) at rows n."""
        return self._mean.run_in_blocks(n)

    def moments(self, n: Array) -> tuple[Array, Array]:
        """The mean and the variance at rows n."""
        return self(n), self._variance.run_in_blocks(n)

    def deviations(self, n: Array) -> Array:
        """How far posterior samples (rows, outputs, samples) lie from the mean.

        They are scaled so that their squares sum to the variance, and their products between two rows to the
        covariance. A kind without samples has the one whose size is the standard deviation.
        """
        return np.sqrt(np.maximum(self._variance.run_in_blocks(n), 0))[..., None]

    @cached_property
    def _mean(self) -> Function:
        return function("mean", argument("n", self.inputs), self.mean)

    @cached_property
    def _variance(self) -> Function:
        return function("variance", argument("n", self.inputs), self.variance)

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # without what is cached
