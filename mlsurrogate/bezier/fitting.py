"""Control points P from n rows of m values Y. With A the basis at the rows, both solvers minimise

|A P - Y|^2 + n m smoothness_weight * (sum over adjacent points of |P_a - P_b|^2) + ridge * |P_free|^2
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..core import Dense, Network
from ..core.arrays import Array, blocks, rms
from ..training import LevenbergMarquardt, Samples, Trainer
from ..training.cholesky import Cholesky
from .basis import MOST_POINTS, Basis, lattice_size

WELL_CONDITIONED = 1e5  # up to this condition number of A^T A, the normal equations keep eleven digits or more
LEAST_PIVOT = 1e-11
REFINEMENTS = 3
CONVERGED = 1e-8  # a relative step this small within so few refinements leaves twelve digits or more
MOST_TRAINED_VALUES = 2**27
FOLDS = 5
PATIENCE = 2  # a symmetric target gains nothing from every other degree
HIGHEST_TRIED = 20
MOST_POINTS_TRIED = 1000
MOST_ROWS_TRIED = 10_000


@dataclass(frozen=True, eq=False)
class Problem:
    """Parameters t (M, n), normalized values y (n, m), and the penalties."""

    t: Array
    y: Array
    ridge: float
    smoothness_weight: float

    def solve(self, basis: Basis, start: Array, free: Array) -> tuple[Array, int]:
        """The best free points (the smallest, if several fit alike), and how many of them the data determine."""
        a, b = self._system(basis, *self._condensed(basis), start, free)
        points, _, rank, _ = np.linalg.lstsq(a, b, rcond=np.finfo(float).eps * max(len(self.y), basis.size))
        return points, int(rank)

    def train(self, basis: Basis, start: Array, free: Array, trainer: Trainer, seed: int) -> Array:
        """The free points as the weights of one linear layer without biases, trained from `start`."""
        count, m = start[free].shape
        if len(self.y) * basis.size > MOST_TRAINED_VALUES or (
            isinstance(trainer, LevenbergMarquardt) and count * m > MOST_POINTS
        ):
            raise ValueError(
                f"{basis.size:,} control points of {m} values on {len(self.y):,} rows are too many for the trainer's "
                "memory; use solver='lstsq'"
            )
        a, b = self._system(basis, basis(self.t).T, self.y, start, free)
        size = float(rms(b)) or 1.0  # trainers expect targets near 1, and one factor for all keeps their balance
        weights = np.column_stack([start[free].T / size, np.zeros(m)])
        mask = np.tile(np.arange(count + 1) < count, (m, 1))
        end = trainer.train(Network.from_matrices([Dense(count, m)], [weights], [mask]), Samples(a, b / size), seed)
        if end.reason == "diverged":
            raise ValueError(f"{type(trainer).__name__} diverged; lower its step_size, or use solver='lstsq'")
        return size * end.network.matrices()[0][:, :-1].T

    def choose_degree(self, widths: tuple[int, ...], seed: int) -> tuple[int, dict[int, float]]:
        """The lowest degree that no higher one clearly beats, and each degree's cross-validated mean squared error."""
        count = len(self.y)
        if count < 3:
            raise ValueError(f"{count} row(s) are too few to choose a degree by cross-validation; give a degree")
        rows = np.random.default_rng(seed).permutation(count)[:MOST_ROWS_TRIED]
        shuffled = replace(self, t=self.t[:, rows], y=self.y[rows])
        folds = np.arange(len(rows)) % FOLDS
        most_points = min(int(np.count_nonzero(folds)), MOST_POINTS_TRIED)
        size = float(rms(self.y)) or 1.0
        best = 1
        errors = {}
        for degree in range(1, HIGHEST_TRIED + 1):
            degrees = (degree,) * len(widths)
            if degree > 1 and (degree > best + PATIENCE or lattice_size(widths, degrees) > most_points):
                break
            errors[degree] = float(rms(shuffled._out_of_fold_errors(Basis(widths, degrees), folds)))
            if errors[degree] < 0.99 * errors[best] - 1e-13 * size:
                best = degree
        return best, {degree: error * error for degree, error in errors.items()}

    def _out_of_fold_errors(self, basis: Basis, folds: Array) -> Array:
        """The errors on each fold of a fit to the others. A fold's share of the normal equations serves all of them."""
        masks = [folds == fold for fold in np.unique(folds)]
        errors = []
        parts = [(basis(self.t[:, held]), self.y[held]) for held in masks]
        grams = [a @ a.T for a, _ in parts]
        for i, (held, (a, y)) in enumerate(zip(masks, parts)):
            rest = replace(self, t=self.t[:, ~held], y=self.y[~held])
            try:
                points = rest._refined(basis, reduce(np.add, grams[:i] + grams[i + 1 :]), parts[:i] + parts[i + 1 :])
            except np.linalg.LinAlgError:
                points, _ = rest.solve(basis, np.zeros((basis.size, y.shape[1])), np.ones(basis.size, dtype=bool))
            errors.append(a.T @ points - y)
        return np.vstack(errors)

    def _refined(self, basis: Basis, gram: Array, parts: list[tuple[Array, Array]]) -> Array:
        """Solve the normal equations with iterative refinement, or raise LinAlgError."""
        penalty = self.ridge * np.eye(basis.size)
        if self.smoothness_weight:
            penalty += self.y.size * self.smoothness_weight * basis.laplacian()
        factor = Cholesky(gram + penalty)
        points = np.zeros((basis.size, self.y.shape[1]))
        if (factor.lower.diagonal() ** 2 < LEAST_PIVOT * (gram + penalty).diagonal().max()).any():
            raise np.linalg.LinAlgError("the data leave some points open")
        for _ in range(REFINEMENTS):
            residual = sum(a @ (y - a.T @ points) for a, y in parts) - penalty @ points
            step = factor.solve(residual)
            points += step
            if np.abs(step).max() <= CONVERGED * np.abs(points).max():
                return points
        raise np.linalg.LinAlgError("the normal equations are too ill-conditioned")

    def _condensed(self, basis: Basis) -> tuple[Array, Array]:
        """A few rows that pose the same least-squares problem as all of them, found a block at a time."""
        n, m = self.y.shape
        k = basis.size
        if n <= max(2 * k, 200):
            return basis(self.t).T, self.y
        gram = np.zeros((k, k))
        moments = np.zeros((k, m))
        for rows in basis.row_blocks(n):
            a = basis(self.t[:, rows])
            gram += a @ a.T
            moments += a @ self.y[rows]
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        if eigenvalues[0] * WELL_CONDITIONED > eigenvalues[-1]:
            roots = np.sqrt(eigenvalues)[:, None]
            return roots * eigenvectors.T, eigenvectors.T @ moments / roots
        r = np.empty((0, k + m))
        for rows in blocks(n, max(2 * k, 1024)):
            block = np.hstack([basis(self.t[:, rows]).T, self.y[rows]])
            r = np.asarray(np.linalg.qr(np.vstack([r, block]), mode="r"))[:k]
        return r[:, :k], r[:, k:]

    def _system(self, basis: Basis, a: Array, b: Array, start: Array, free: Array) -> tuple[Array, Array]:
        """Add the penalties as further rows, and move the frozen points to the right-hand side."""
        penalties = [np.sqrt(self.ridge) * np.eye(basis.size)[free]] if self.ridge else []
        if self.smoothness_weight:
            eigenvalues, eigenvectors = np.linalg.eigh(basis.laplacian())
            # The first eigenvalue is zero: moving all points alike is free.
            penalties.append((np.sqrt(self.y.size * self.smoothness_weight * eigenvalues[1:]) * eigenvectors[:, 1:]).T)
        if penalties:
            a = np.vstack([a, *penalties])
            b = np.vstack([b, np.zeros((len(a) - len(b), b.shape[1]))])
        return (a, b) if free.all() else (a[:, free], b - a[:, ~free] @ start[~free])
