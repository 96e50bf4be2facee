"""Runs that give values at coordinates: times, frequencies or the points of a mesh."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array
from .frames import as_array


def is_per_run(coordinates: Any) -> bool:
    """Whether each run has coordinates of its own: a list of arrays. A list of plain lists is one array."""
    return isinstance(coordinates, list | tuple) and any(
        hasattr(own, "__array__") and np.ndim(own) for own in coordinates
    )


def read_points(coordinates: Any, dimensions: int | None = None) -> Array:
    """The points (k, c)."""
    points = _floats(coordinates, "coordinates")
    if points.ndim > 2 or not points.size or not np.isfinite(points).all():
        raise ValueError(
            f"coordinates must be finite numbers of shape (points,) or (points, dimensions), but have the shape "
            f"{points.shape} or hold NaN or inf; for those of each run, give a list of arrays"
        )
    points = points.reshape(len(np.atleast_1d(points)), -1)
    if dimensions not in (None, points.shape[1]):
        raise ValueError(f"coordinates have {points.shape[1]} dimension(s), but need the shape (points, {dimensions})")
    return points


def _floats(values: Any, what: str) -> Array:
    try:
        return np.array(as_array(values), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must hold numbers in rows of one length; for runs of different lengths, give y and coordinates "
            "as two lists with one numpy array a run"
        ) from error


@dataclass(frozen=True, eq=False)
class Curves:
    """Where the runs' values lie. Either all share `points`, or each has its own."""

    points: Array  # (k, c): those of all runs, one after another, if they are not shared
    shape: tuple[int, ...]  # of the values at one point: (), or (quantities,)
    values: Array | None = None  # (k, quantities), if the points are not shared
    runs: Array | None = None  # (k,): the run of each

    @property
    def quantities(self) -> int:
        return self.shape[0] if self.shape else 1

    def check(self, outputs: int) -> None:
        """Raise unless the table that `read_curves` gave has a value for each point, and the points differ."""
        if (self.points == self.points[0]).all():
            raise ValueError("all coordinates are the same; give at least two different points, or no coordinates")
        if self.runs is None and outputs != len(self.points) * self.quantities:
            raise ValueError(
                f"y has {outputs // self.quantities} points a run, but there are {len(self.points)} coordinates; give "
                "y the shape (runs, points) or (runs, points, quantities)"
            )


def read_curves(y: Any, coordinates: Any, missing: str) -> tuple[Any, Curves]:
    """A table with one row a run, of all its values, or of their means if runs differ in their points; and the rest."""
    if not is_per_run(coordinates):
        points = read_points(coordinates)
        y = _floats(y, "y") if isinstance(y, list | tuple) else y
        return flat_runs(y), Curves(points, getattr(y, "shape", ())[2:3])
    if len(y) != len(coordinates):
        raise ValueError(f"y has {len(y)} runs but coordinates has {len(coordinates)}; give one array of each a run")
    dimensions = read_points(coordinates[0]).shape[1]
    own = [read_points(each, dimensions) for each in coordinates]
    values = [_floats(each, "y") for each in y]
    shape = values[0].shape[1:2]
    for i, (points, run) in enumerate(zip(own, values)):
        if run.shape != (len(points), *shape):
            raise ValueError(f"run {i} of y has shape {run.shape}, but its coordinates need {(len(points), *shape)}")
        if missing == "raise" and not np.isfinite(run).all():
            raise ValueError(f"run {i} of y holds NaN or inf; build with missing='drop' to leave such values out")
    if all(np.array_equal(points, own[0]) for points in own):
        return flat_runs(np.array(values)), Curves(own[0], shape)
    values = [np.where(np.isfinite(run), run, np.nan).reshape(len(run), -1) for run in values]
    with np.errstate(invalid="ignore"):
        means = np.array([np.nansum(run, axis=0) / (~np.isnan(run)).sum(axis=0) for run in values])
    runs = np.arange(len(own)).repeat([len(points) for points in own])
    return means, Curves(np.vstack(own), shape, np.vstack(values), runs)


def flat_runs(y: Any) -> Any:
    """Values (runs, points, quantities) as a table. Anything else stays as it is."""
    return np.asarray(y).reshape(len(y), -1) if getattr(y, "ndim", 0) == 3 else y
