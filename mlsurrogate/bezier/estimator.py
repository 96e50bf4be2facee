"""BezierSimplex: it checks what comes in, and keeps the control points in the values' own scale."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Normalizer
from ..core.arrays import Array
from ..core.choices import check_choice, check_flag, check_number, warn
from ..core.threads import on_one_thread
from ..data.frames import matched, table
from ..protocol import not_fitted
from ..storage import folder
from ..storage.folder import PathLike
from ..training import LevenbergMarquardt, Trainer
from .basis import Basis, Index
from .fitting import Problem
from .params import factor_degrees, factor_widths, on_simplex
from .points import arranged, as_index, read_control_points, write_control_points
from .uniform import CURVES, Uniformizer

NORMALIZE = {
    "none": ("none", "none"),
    "max": ("min", "range"),
    "std": ("mean", "std"),
    "quantile": ("quantile", "quantile"),
}
SAVED_SETTINGS = ("normalize", "solver", "ridge", "smoothness_weight", "seed")
STEP = 1e-30


class UndeterminedWarning(UserWarning):
    """The rows leave some control points open, so predictions away from the rows are arbitrary."""


@dataclass(frozen=True, eq=False)
class _Fitted:
    basis: Basis
    points: Array
    uniformizer: Uniformizer | None = None
    names: tuple[str, ...] | None = None
    flat: bool = False  # whether the values were 1-D

    def __call__(self, t: Array) -> Array:
        return self.basis.evaluate(self.points, self.uniformizer(t) if self.uniformizer else t)


@dataclass(eq=False)
class BezierSimplex:
    """A polynomial surrogate for parameters that are non-negative and sum to one.

    degree: one for all factors or one each; by default that of `init`, or else chosen by cross-validation.
    simploid_type: for a product of simplices, the dimension of each; (2, 1) takes blocks of 3 and 2 parameters.
    normalize: "none", "max", "std" or "quantile". It scales the values for the fit, and is undone afterwards.
    solver: "lstsq" is exact; "trainer" descends from `init` with `trainer`, by default Levenberg-Marquardt.
    init: control points, as a fitted model, a mapping from indices, an array or the path of a file.
    freeze: the indices of the control points that keep their values from `init`.
    ridge: pulls the free control points toward the normalisation's shift.
    smoothness_weight: pulls adjacent control points together.
    uniformize: spread out parameters that crowd toward a face or corner. `predict` still takes the original ones.
    seed: for the folds and the trainer.
    """

    degree: int | Sequence[int] | None = None
    simploid_type: Sequence[int] | None = None
    normalize: str = "none"
    solver: str = "lstsq"
    init: Any = None
    freeze: Iterable[Any] | None = None
    ridge: float = 0.0
    smoothness_weight: float = 0.0
    uniformize: bool = False
    trainer: Trainer | None = None
    seed: int = 0

    @on_one_thread
    def fit(self, params: Any, values: Any) -> "BezierSimplex":
        """Fit to rows of parameters (n, M) and of values (n,) or (n, m), and return the model."""
        self._check_settings()
        params, names = table(params, "params")
        values = table(values, "values")[0]
        if params.ndim != 2 or len(params) != len(values):
            raise ValueError(
                f"params has shape {params.shape} and values {values.shape}; give (n, parameters) and n rows of values"
            )
        y = np.asarray(values, dtype=float).reshape(len(values), -1)
        if not np.isfinite(y).all():
            row = np.argmin(np.isfinite(y).all(axis=1))
            raise ValueError(f"row {row} of values (counted from 0) is {y[row].tolist()}; remove rows with NaN or inf")
        widths, basis, init = self._start(params.shape[1], y.shape[1])
        t = on_simplex(params, widths)
        uniformizer = Uniformizer.fit(t, widths) if self.uniformize else None
        normalizer, y = self._normalized(y)
        problem = Problem(uniformizer(t) if uniformizer else t, y, self.ridge, self.smoothness_weight)
        errors: dict[int, float] = {}
        if basis is None:
            degree, errors = problem.choose_degree(widths, self.seed)
            basis = Basis(widths, factor_degrees(degree, len(widths)))
        points = self._control_points(problem, basis, normalizer, init)
        self._fitted = _Fitted(basis, points, uniformizer, names, values.ndim == 1)
        self.degree_errors_ = errors
        return self

    def _check_settings(self) -> None:
        check_choice("normalize", self.normalize, NORMALIZE)
        check_choice("solver", self.solver, ("lstsq", "trainer"))
        check_number("ridge", self.ridge, 0)
        check_number("smoothness_weight", self.smoothness_weight, 0)
        check_number("seed", self.seed, 0, 2**63 - 1, whole=True)
        check_flag("uniformize", self.uniformize)
        if self.trainer is not None and not (isinstance(self.trainer, Trainer) and self.solver == "trainer"):
            raise ValueError("trainer must be one like ms.Adam(), and has no effect without solver='trainer'")

    def _start(self, n_params: int, n_values: int) -> tuple[tuple[int, ...], Basis | None, Array | None]:
        """The widths of the factors, the basis unless the degree is open, and the points of `init`."""
        own, points = _given_points(self.init)
        widths = factor_widths(self.simploid_type, n_params)
        if own and self.simploid_type is None and sum(own.widths) == n_params:
            widths = own.widths
        basis = own if self.degree is None else Basis(widths, factor_degrees(self.degree, len(widths)))
        if points is None:
            return widths, basis, None
        if basis is None:
            raise ValueError("an array as init does not tell the degree; give that too")
        if own and (own != basis or own.widths != widths):
            raise ValueError(
                f"init has degree {own.degree} and blocks of {own.widths} parameters, but this fit has degree "
                f"{basis.degree} and blocks of {widths}; leave out degree and simploid_type, or change init"
            )
        if points.shape != (basis.size, n_values) or not np.isfinite(points).all():
            raise ValueError(f"init has shape {points.shape}, but the fit needs {(basis.size, n_values)}, all finite")
        return widths, basis, points

    def _normalized(self, y: Array) -> tuple[Normalizer, Array]:
        if self.normalize == "none":
            return Normalizer(np.zeros(y.shape[1]), np.ones(y.shape[1])), y
        y = np.asfortranarray(y)  # statistics along a few long columns are many times quicker in this layout
        normalizer = Normalizer.fit(y, *NORMALIZE[self.normalize])
        return normalizer, normalizer.transform(y)

    def _control_points(self, problem: Problem, basis: Basis, normalizer: Normalizer, init: Array | None) -> Array:
        free = np.ones(basis.size, dtype=bool)
        frozen = [] if self.freeze is None else [as_index(key) for key in self.freeze]
        if frozen:
            if init is None:
                raise ValueError("freeze needs init, which holds the values that the frozen control points keep")
            position = {index: k for k, index in enumerate(basis.indices())}
            for index in frozen:
                if index not in position:
                    raise ValueError(f"freeze holds {index}, but the indices are like {next(iter(position))}")
                free[position[index]] = False
        points = np.zeros((basis.size, problem.y.shape[1])) if init is None else init.copy()
        count = np.count_nonzero(free)
        if not count:
            return points
        start = points if init is None else normalizer.transform(init)
        found, determined = problem.solve(basis, start, free)
        if determined < count:
            warn(
                f"degree {basis.degree} has {count} control points to fit, but the {len(problem.y)} rows determine "
                f"only {determined}; lower the degree, add rows elsewhere on the simplex, or set smoothness_weight",
                UndeterminedWarning,
            )
        if self.solver == "trainer":
            found = problem.train(basis, start, free, self.trainer or LevenbergMarquardt(regularization=0), self.seed)
        points[free] = normalizer.inverse(found)  # right because the basis sums to one
        return points

    @property
    def _built(self) -> _Fitted:
        try:
            return self._fitted
        except AttributeError:
            raise not_fitted("this BezierSimplex has no control points yet; call fit first") from None

    @property
    def control_points_(self) -> Array:
        """(points, m), in the scale of the values and the order of `indices_`."""
        return self._built.points

    @property
    def indices_(self) -> list[Index]:
        """The index of each control point, in descending lexicographic order."""
        return self._built.basis.indices()

    @property
    def degree_(self) -> int | tuple[int, ...]:
        """The degree that was fitted; a simploid has one for each factor."""
        return self._built.basis.degree

    @property
    def names_(self) -> tuple[str, ...] | None:
        """The names of the parameters, if they came as a table."""
        return self._built.names

    def _rows(self, params: Any) -> tuple[Array, bool]:
        """The checked parameters (M, n), and whether they were a single row."""
        fitted = self._built
        rows = matched(params, "params", fitted.names)
        count = sum(fitted.basis.widths)
        if rows.ndim not in (1, 2) or rows.shape[-1] != count:
            raise ValueError(f"params has shape {rows.shape}; give (rows, {count}), or ({count},) for one row")
        return on_simplex(rows.reshape(-1, count), fitted.basis.widths), rows.ndim == 1

    def predict(self, params: Any) -> Any:
        """Rows (n, M) give rows shaped like the fitted values; a single row (M,) gives one such row."""
        t, single = self._rows(params)
        values = self._fitted(t)[:, 0] if self._fitted.flat else self._fitted(t)
        return values[0] if single else values

    def jacobian(self, params: Any) -> Array:
        """Derivatives (n, m, M), or (m, M) for one row. Column j is for adding to share j and rescaling its block.

        So `jacobian(t) @ v` is the slope along any direction v that stays on the simplex.
        """
        t, single = self._rows(params)
        fitted = self._built
        slopes = np.empty((t.shape[1], fitted.points.shape[1], len(t)))
        factor = np.repeat(np.arange(len(fitted.basis.widths)), fitted.basis.widths)
        for j, vertex in enumerate(np.eye(len(t))):
            # An imaginary step takes no difference of close numbers, so the derivative is exact to rounding.
            direction = (vertex[:, None] - t) * (factor == factor[j])[:, None]
            slopes[:, :, j] = fitted(t + 1j * STEP * direction).imag / STEP
        return slopes[0] if single else slopes

    @classmethod
    def from_control_points(cls, source: Mapping[Any, Any] | PathLike) -> "BezierSimplex":
        """A model from a mapping of indices to values, or from PyTorch-BSF's .csv, .tsv, .json or .yml file."""
        return cls._holding(_Fitted(*_indexed_points(source)))

    def write_control_points(self, path: PathLike) -> None:
        """Write a .csv, .tsv or .json file that PyTorch-BSF loads."""
        if self._built.uniformizer:
            raise ValueError("control points alone would lose the map that uniformize fitted; use save")
        write_control_points(path, self._built.basis, self._built.points)

    def save(self, path: PathLike) -> None:
        """Write the model into the folder `path`. `ms.load` reads it."""
        fitted = self._built
        arrays = {"control_points": fitted.points}
        if fitted.uniformizer:
            arrays |= {"order": fitted.uniformizer.order, "mixtures": fitted.uniformizer.mixtures}
        document = {
            "simploid_type": [width - 1 for width in fitted.basis.widths],
            "degree": list(fitted.basis.degrees),
            "names": list(fitted.names or ()),
            "flat": fitted.flat,
            "settings": {name: np.asarray(getattr(self, name)).item() for name in SAVED_SETTINGS},
        }
        folder.write(path, "bezier", document, arrays)

    @classmethod
    def load(cls, path: PathLike) -> "BezierSimplex":
        """Open the model that was saved in the folder `path`."""
        document, arrays = folder.read(path)
        if document.get("kind") != "bezier":
            raise folder.ModelFileError(f"{path} holds a {document.get('kind')}; open it with ms.load")
        with folder.reading(path):
            dimensions = document["simploid_type"]
            names = document["names"]
            points = arrays["control_points"]
            count = sum(dimensions) + len(dimensions)
            basis = Basis(factor_widths(dimensions, count), factor_degrees(document["degree"], len(dimensions)))
            if points.ndim != 2 or len(points) != basis.size or len(names) not in (0, count):
                raise ValueError("its control points or names do not fit its degree and simploid_type")
            uniformizer = None
            if "order" in arrays:
                order = arrays["order"].reshape(count)
                mixtures = arrays["mixtures"].reshape(count, CURVES)
                uniformizer = Uniformizer(basis.widths, order, mixtures)
            fitted = _Fitted(basis, points, uniformizer, tuple(names) or None, bool(document["flat"]))
            return cls._holding(fitted, **document["settings"])

    @classmethod
    def _holding(cls, fitted: _Fitted, **settings: Any) -> "BezierSimplex":
        widths = fitted.basis.widths
        simploid_type = tuple(width - 1 for width in widths) if len(widths) > 1 else None
        model = cls(fitted.basis.degree, simploid_type, uniformize=fitted.uniformizer is not None, **settings)
        model._fitted = fitted
        model.degree_errors_ = {}
        return model


def _indexed_points(source: Mapping[Any, Any] | PathLike) -> tuple[Basis, Array]:
    return arranged(source.items()) if isinstance(source, Mapping) else read_control_points(source)


def _given_points(init: Any) -> tuple[Basis | None, Array | None]:
    if init is None:
        return None, None
    if isinstance(init, BezierSimplex):
        return init._built.basis, init._built.points
    if isinstance(init, Mapping | str | os.PathLike):
        return _indexed_points(init)
    points = table(init, "init")[0].astype(float)
    return None, points.reshape(len(points), -1)
