"""Curves with their bands, and a field on a mesh."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from ..core.arrays import Array
from ..core.choices import check_number
from ..data.curves import read_points
from ..inspection import built
from .canvas import axes, output_scale, with_readable_ticks


def curves(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    coordinates: Any = None,
    quantity: int = 0,
    coverage: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The predicted curve of each row of x with its interval, and any true values y as dots."""
    points = _points(model, coordinates, 1)[:, 0]
    order = np.argsort(points)
    found = [model.predict(x, coordinates=coordinates), *model.predict_interval(x, coverage, coordinates=coordinates)]
    predicted, low, high = (_of_quantity(model, values, len(points), quantity)[:, order] for values in found)
    truth = None if y is None else _true_values(model, y, predicted.shape, quantity)[:, order]
    ax = axes(ax)
    for i, curve in enumerate(predicted):
        labels = ["prediction", f"{100 * coverage:g}% interval", "true"] if i == 0 else [None] * 3
        (line,) = ax.plot(points[order], curve, linewidth=1, label=labels[0])
        ax.fill_between(points[order], low[i], high[i], color=line.get_color(), alpha=0.25, lw=0, label=labels[1])
        if truth is not None:
            ax.plot(points[order], truth[i], ".", color=line.get_color(), markersize=3, label=labels[2])
    ax.set_yscale(**output_scale(predicted[np.isfinite(predicted)]))
    ax.set(xlabel="coordinate", ylabel="value")
    ax.legend()
    return with_readable_ticks(ax)


def field(
    model: Any, x: Any, y: Any = None, *, coordinates: Any = None, quantity: int = 0, ax: Axes | None = None
) -> Axes:
    """The predicted field of one row x on a two-dimensional mesh; or, with its true values y, the error."""
    points = _points(model, coordinates, 2)
    values = _of_quantity(model, model.predict(x, coordinates=coordinates), len(points), quantity)
    if len(values) != 1:
        raise ValueError(f"x has {len(values)} rows, but a picture shows the field of one")
    colours: dict[str, Any] = {}
    if y is not None:
        values = values - _true_values(model, y, values.shape, quantity)
        colours = {"cmap": "RdBu_r", "norm": CenteredNorm()}
    ax = axes(ax)
    mesh = ax.tripcolor(points[:, 0], points[:, 1], values[0], shading="gouraud", **colours)
    ax.figure.colorbar(mesh, ax=ax, label="prediction" if y is None else "predicted minus true")
    ax.set(xlabel="coordinate 0", ylabel="coordinate 1")
    return ax


def _points(model: Any, coordinates: Any, dimensions: int) -> Array:
    own = built(model)
    if coordinates is None:
        coordinates = np.arange(len(own.outputs)) if own.coordinates is None else own.coordinates.points
    return read_points(coordinates, dimensions)


def _quantities(model: Any) -> int:
    coordinates = built(model).coordinates
    return 1 if coordinates is None else coordinates.quantities


def _of_quantity(model: Any, values: Array, points: int, quantity: int) -> Array:
    """The values (rows, points) of one quantity."""
    check_number("quantity", quantity, 0, _quantities(model) - 1, whole=True)
    return values.reshape(-1, points, _quantities(model))[..., quantity]


def _true_values(model: Any, y: Any, shape: tuple[int, ...], quantity: int) -> Array:
    truth = np.asarray(y, dtype=float)
    if truth.size != shape[0] * shape[1] * _quantities(model):
        raise ValueError(f"y has shape {truth.shape}, but there are {shape[0]} row(s) of {shape[1]} points")
    return _of_quantity(model, truth, shape[1], quantity)
