"""A polynomial as a member: a sum of products of Chebyshev polynomials. `training/polynomial.py` finds it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...graph import Value, dense, join, rows
from ...training.polynomial import HIGHEST_DEGREE, basis
from .base import Member, Stored


@dataclass(frozen=True, eq=False)
class Polynomial(Member):
    kind: ClassVar[str] = "polynomial"
    centre: Array  # (inputs,): (n - centre) / reach runs from -1 to 1
    reach: Array
    terms: Array  # (p, inputs): the degrees. The first term is the constant
    coefficients: Array  # (p, outputs)
    samples: Array  # (k, p): posterior samples of the coefficients less their mean, for a noise of 1; k may be 0
    noise: Array  # (outputs,): its variance

    @property
    def reads(self) -> Array:
        return np.count_nonzero(self.terms, axis=0) > 0

    @property
    def outputs(self) -> int:
        return self.coefficients.shape[1]

    @property
    def n_links(self) -> int:
        return self.coefficients.size

    def __str__(self) -> str:
        return f"polynomial({len(self.terms)} terms, degree {self.terms.sum(axis=1).max()})"

    def reading(self, entries: Array) -> "Polynomial":
        return replace(self, centre=self.centre[entries], reach=self.reach[entries], terms=self.terms[:, entries])

    def mean(self, n: Value) -> Value:
        return self._combined(n, self.coefficients.T)

    def variance(self, n: Value) -> Value:
        if not len(self.samples):
            return super().variance(n)
        return dense(np.square(self._combined(n, self.samples)).across("sum"), self.noise[:, None] / len(self.samples))

    def deviations(self, n: Array) -> Array:
        moves = (self.samples @ basis((n - self.centre) / self.reach, self.terms)).T
        return moves[:, None] * np.sqrt(self.noise / max(len(self.samples), 1))[:, None]

    def _combined(self, n: Value, coefficients: Array) -> Value:
        """The sums of the terms under each row of coefficients."""
        if len(self.terms) == 1:
            return rows(coefficients[:, 0], n)
        table, places = self._table(n)
        factors = [[places[j, k] for j, k in enumerate(term) if k] for term in self.terms[1:].tolist()]
        parts = []
        for count in sorted({len(own) for own in factors}):
            alike = [i for i, own in enumerate(factors) if len(own) == count]
            first, *others = np.transpose([factors[i] for i in alike])
            product = table[first]
            for columns in others:
                product = product * table[columns]
            parts.append((np.array(alike), product))
        order = np.concatenate([alike for alike, _ in parts])
        return dense(join(product for _, product in parts), coefficients[:, 1:][:, order], coefficients[:, 0])

    def _table(self, n: Value) -> tuple[Value, dict[tuple[int, int], int]]:
        """Each input's polynomials up to its highest degree, and their places by input and degree.

        T(m + k) = 2 T(m) T(k) - T(m - k) doubles the degree in a few operations, and keeps its digits.
        """
        read, highest = np.flatnonzero(self.reads), self.terms.max(axis=0)
        x = (n[read] - self.centre[read]) / self.reach[read]
        table, m = join([rows([1.0], n), x]), 1
        places = {(j, 0): 0 for j in read.tolist()} | {(j, 1): i for i, j in enumerate(read.tolist(), 1)}
        while new := [(j, k) for j in read.tolist() for k in range(1, m + 1) if m + k <= highest[j]]:
            top, step, back = np.transpose([(places[j, m], places[j, k], places[j, m - k]) for j, k in new])
            places |= {(j, m + k): table.width + i for i, (j, k) in enumerate(new)}
            table, m = join([table, table[top] * table[step] * 2.0 - table[back]]), 2 * m
        return table, places

    def stored(self) -> dict[str, Any]:
        arrays = ("centre", "reach", "terms", "coefficients", "samples", "noise")
        return {name: getattr(self, name) for name in arrays}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Polynomial":
        terms, reach = stored.array("terms", (-1, inputs), int), stored.array("reach", (inputs,))
        constants = np.flatnonzero(~terms.any(axis=1)).tolist()
        if constants != [0] or ((terms < 0) | (terms > HIGHEST_DEGREE)).any() or not reach.all():
            raise ValueError(
                f"a polynomial needs its constant first, degrees up to {HIGHEST_DEGREE}, and no reach of 0"
            )
        coefficients, samples = (
            stored.array("coefficients", (len(terms), outputs)),
            stored.array("samples", (-1, len(terms))),
        )
        return cls(
            stored.array("centre", (inputs,)), reach, terms, coefficients, samples, stored.array("noise", (outputs,))
        )
