"""Predictions against the truth on test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter

from ..core import Ranges
from ..core.arrays import Array, rms
from ..core.choices import check_number
from ..data.labels import one_hot_like
from ..inspection import Comparison, built, position
from .canvas import axes, input_scale, output_scale, plain, with_readable_ticks

MOST_WRITTEN_CLASSES = 20
MOST_NAMED_CLASSES = 40


def error_histogram(
    model: Any,
    x: Any,
    y: Any,
    output: int | str = 0,
    *,
    over: int | str | Sequence[int | str] = (),
    relative: bool = False,
    bins: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often each error, predicted minus true, occurs. The model is anything with `predict`.

    over: one input, to see the histogram along it; or two, to see the RMS error in each cell of their plane.
    relative: divide each error by the size of the true value, for an output that spans decades.
    """
    found = Comparison.of(model, x, y)
    k = position("output", output, found.outputs)
    along = [
        position("over", key, found.inputs) for key in ([over] if isinstance(over, int | np.integer | str) else over)
    ]
    if len(along) > 2:
        raise ValueError(f"over names {len(along)} inputs, but a picture has room for one or two")
    error = (found.relative if relative else found.error)[:, k]
    known = np.isfinite(error) & np.isfinite(found.x[:, along]).all(axis=1)
    if not known.any():
        raise ValueError(f"no row has a finite {'relative ' * relative}error of {found.outputs[k]!r}")
    error = error[known]
    places = found.x[known][:, along].T
    if bins is None:
        bins = int(np.clip(np.sqrt(len(error)) / (1, 2, 2.5)[len(along)], 5, 50))
    check_number("bins", bins, 1, 1000, whole=True)
    ax = axes(ax)
    label = f"{'relative ' * relative}error of {plain(found.outputs[k])}"
    edges = []
    for side, j, p in zip("xy", along, places):
        getattr(ax, f"set_{side}scale")(**input_scale(p, Ranges.fit(p[:, None]).even_in_log[0]))
        ax.set(**{f"{side}label": plain(found.inputs[j])})
        edges.append(_even_edges(getattr(ax, f"{side}axis"), p, bins))
    error_axis: Axis
    if len(along) == 2:
        error_axis = _draw_cells(ax, places, edges, error).yaxis
    elif along:
        error_axis = _draw_along(ax, places[0], edges[0], error).yaxis
    else:
        error_axis = _draw_bars(ax, error, bins).xaxis
    error_axis.set_label_text(f"RMS {label}" if len(along) == 2 else label)
    formatter = ScalarFormatter(useMathText=True)
    formatter.set_powerlimits((-3, 4))  # errors are small numbers, whose zeros would crowd the axis
    error_axis.set(major_formatter=formatter, major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]))
    return with_readable_ticks(ax)


def _even_edges(axis: Any, p: Array, bins: int) -> Array:
    """Edges of bins that hold all of p and look equally wide on this axis."""
    scale = axis.get_transform()
    ends = (p.min(), p.max())
    if ends[0] == ends[1]:
        ends = axis.get_major_locator().nonsingular(*ends)
    low, high = scale.transform(np.array(ends))
    edges: Array = scale.inverted().transform(np.linspace(low, high, bins + 1))
    edges[[0, -1]] = ends
    return edges


def _draw_bars(ax: Axes, error: Array, bins: int) -> Axes:
    edges = _even_edges(ax.xaxis, error, bins)
    counts = np.histogram(error, edges)[0]
    colours = ScalarMappable(Normalize(0, counts.max()), "viridis").to_rgba(counts)
    ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=colours)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_ylabel("rows")
    if counts.max() > max(len(error) / 2, 50):  # beside such a bar, those of the worst rows would not show
        ax.set_yscale("log")
        ax.set_ylim(bottom=0.5)
    else:
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return ax


def _draw_along(ax: Axes, p: Array, edges: Array, error: Array) -> Axes:
    levels = _even_edges(ax.yaxis, error, len(edges) - 1)
    counts = np.histogram2d(p, error, [edges, levels])[0]
    mesh = ax.pcolormesh(edges, levels, np.ma.masked_equal(counts.T, 0), cmap="viridis", vmin=0)
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.figure.colorbar(mesh, ax=ax, label="rows", ticks=MaxNLocator(integer=True))
    return ax


def _draw_cells(ax: Axes, places: Array, edges: list[Array], error: Array) -> Axes:
    """Return the axes of the colour bar, which is where the error is read."""
    size = rms(error) or 1.0
    counts, squares = (np.histogram2d(places[0], places[1], edges, weights=w)[0] for w in (None, (error / size) ** 2))
    cells = size * np.ma.sqrt(squares / np.ma.masked_equal(counts, 0))
    return ax.figure.colorbar(ax.pcolormesh(*edges, cells.T, cmap="viridis", vmin=0), ax=ax).ax


def predicted_against_true(model: Any, x: Any, y: Any, output: int | str = 0, *, ax: Axes | None = None) -> Axes:
    """One point a row, on the output's natural scale. The model is anything with `predict`."""
    found = Comparison.of(model, x, y)
    k = position("output", output, found.outputs)
    ax = axes(ax)
    known = np.isfinite(found.error[:, k])
    name = plain(found.outputs[k])
    truth, predicted = found.truth[known, k], found.predicted[known, k]
    scale = output_scale(truth)
    if scale["value"] == "log" and predicted.min() <= 0:  # a log axis would hide just the worst predictions
        scale = {"value": "symlog", "linthresh": truth.min()}
    ax.set_xscale(**scale)
    ax.set_yscale(**scale)
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    ax.plot(ends, ends, color="0.3", linewidth=0.8, zorder=0)
    ax.scatter(truth, predicted, s=12, alpha=0.6, linewidths=0, rasterized=len(truth) > 5000)
    ax.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
    ax.set_box_aspect(1)
    return with_readable_ticks(ax)


def confusion_matrix(model: Any, x: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The number of rows of each true class that go to each predicted one, shaded by their share of the true class."""
    if getattr(model, "classes_", None) is None:
        built(model)  # says so if the trouble is that there is no model yet
        raise TypeError("a confusion matrix needs a classifier; for a regressor use predicted_against_true")
    classes = np.asarray(model.classes_)
    truth, predicted = (one_hot_like(labels, classes) for labels in (y, model.predict(x)))
    if len(truth) != len(predicted):
        raise ValueError(f"x has {len(predicted)} rows but y has {len(truth)}")
    counts = np.nan_to_num(truth).T @ np.nan_to_num(predicted)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax = axes(ax)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class", format=PercentFormatter(1))
    if len(classes) <= MOST_WRITTEN_CLASSES:
        size = min(10, 110 / len(classes))
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.6 else "black"
            ax.text(j, i, f"{counts[i, j]:.0f}", ha="center", va="center", color=colour, fontsize=size)
    named = np.arange(0, len(classes), -(-len(classes) // MOST_NAMED_CLASSES))
    names = [plain(label) for label in classes[named]]
    slanted: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len("".join(names)) > 30 else {}
    )
    ax.set_xticks(named, names, **slanted)
    ax.set_yticks(named, names)
    right = np.trace(counts) / max(counts.sum(), 1)
    ax.set(xlabel="predicted", ylabel="true", title=f"{right:.1%} of {counts.sum():.0f} rows right")
    return ax
