"""What a model says by itself: its response to one input, and the course of its build."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Array
from ..data.categories import Coder
from ..inspection import Uniform, as_sampled, built, ignoring, position
from .canvas import axes, input_scale, output_scale, plain, with_readable_ticks

POINTS = 300
MOST_MARKS = 30


def input_sweep(
    model: Any,
    input: int | str,
    output: int | str | None = None,
    *,
    at: Any = None,
    limits: tuple[float, float] | None = None,
    coverage: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """An output and its interval as one input moves. For a classifier, the probability of each class, or of one.

    at: the other inputs, as one row, or as a dict that names some; those left open are in the middle of their range.
    limits: the ends of the sweep; by default the training range. What lies beyond that range is shaded.
    """
    own = built(model)
    j = position("input", input, own.inputs.names)
    names = own.outputs.names
    trained = Uniform.of(own.inputs, j)
    low, high = (trained.low, trained.high) if limits is None else limits
    kind = own.inputs.kind(j)
    if not (kind.values or -np.inf < low < high < np.inf):
        raise ValueError(f"{own.inputs.names[j]!r} cannot be swept from {low:g} to {high:g}; give limits=(low, high)")
    swept = Uniform(low, high, trained.log and np.sign(low) == np.sign(high))
    p = np.unique(kind.snapped(swept.ppf(np.linspace(0, 1, POINTS)))) if not kind.values else np.array(kind.values)
    x = np.tile(_base_row(model, at), (len(p), 1))
    x[:, j] = p
    p = np.arange(len(p)) if kind.values else p
    style = "o" if kind.values else "o-" if kind.integer and len(p) <= MOST_MARKS else "-"
    k = position("output", 0 if output is None else output, names)
    if own.classes is None:
        y = ignoring(own, "warn").predict(x)[:, k]  # the interval says what there is to say
        ends = [end.reshape(len(p), -1)[:, k] for end in model.predict_interval(x, coverage)]
        ax = axes(ax)
        (line,) = ax.plot(p, y, style, label="prediction")
        draw: Any = ax.vlines if kind.values else ax.fill_between
        told = f"{100 * coverage:g}% interval"
        draw(p, *ends, color=line.get_color(), alpha=0.25, linewidth=8 if kind.values else 0, label=told)
        ax.set_yscale(**output_scale(y[np.isfinite(y)]))
        ax.set_ylabel(plain(names[k]))
    else:
        y = own.predict(x)
        ax = axes(ax)
        for shown in range(len(names)) if output is None else [k]:
            ax.plot(p, y[:, shown], style, label=f" {plain(names[shown])}")  # or a legend would skip a name like _a
        ax.set_ylabel("probability")
    ax.set_xlabel(plain(own.inputs.names[j]))
    if kind.values:
        ax.legend()
        with_readable_ticks(ax).set_xticks(p, [plain(kind.label(value)) for value in kind.values])
        ax.set_xlim(-0.5, len(p) - 0.5)
        return ax
    whole_circle = kind.period and trained.high - trained.low >= kind.period
    beyond = [(a, b) for a, b in ((low, min(trained.low, high)), (max(trained.high, low), high)) if a < b]
    beyond = [] if whole_circle else beyond
    for span, label in zip(beyond, ("outside the training range", None)):
        ax.axvspan(*span, color="0.92", zorder=0, label=label)
    ax.set_xscale(**input_scale(p, swept.log))
    ax.set_xlim(low, high)
    ax.legend()
    return with_readable_ticks(ax)


def _base_row(model: Any, at: Any) -> Array:
    inputs = built(model).inputs
    if at is None or isinstance(at, Mapping):
        row = np.array([marginal.ppf(0.5) for marginal in as_sampled(built(model))])
        for key, value in (at or {}).items():
            j = position("a key of at", key, inputs.names)
            row[j] = Coder(inputs.kind(j))(value) if inputs.kind(j).values else value
        return row
    rows: Array = model.rows(at)[0]
    if len(rows) != 1:
        raise ValueError(f"at has {len(rows)} rows; give one, or a dict from input to value")
    return rows[0].astype(float)


def error_against_links(model: Any, *, ax: Axes | None = None) -> Axes:
    """The error on unseen rows and the number of links after each round of the build. A star marks the result."""
    own, ax = built(model), axes(ax)
    links, errors = np.reshape(own.report.history, (-1, 2)).T
    ax.plot(links, errors, color="0.75", linewidth=0.8, zorder=1)
    rounds = ax.scatter(links, errors, c=np.arange(len(links)) + 1, s=22, cmap="viridis", zorder=2)
    ax.plot(own.n_links, own.report.overall, "*", color="tab:red", markersize=14, label="the model")
    ax.figure.colorbar(rounds, ax=ax, label="round", ticks=MaxNLocator(integer=True))
    for set_scale, values in ((ax.set_xscale, links), (ax.set_yscale, errors)):
        set_scale("log" if 0 < 5 * values.min(initial=np.inf) < values.max(initial=0) else "linear")
    ax.set(xlabel="links", ylabel="error of the worst output" if own.classes is None else "share of wrong labels")
    ax.legend()
    return with_readable_ticks(ax)
