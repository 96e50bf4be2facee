"""A member of a model: a network with its live links, or any other kind as one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from ..core import Dense, Network, Pool, Transform
from ..core.arrays import Array
from ..core.choices import check_number
from ..core.layers import skipping
from ..core.maps import Direct
from ..inspection import built, position
from ..model import Member, Selection, Stack
from .canvas import axes, plain

COLOURS = {"positive weight": "tab:blue", "negative weight": "tab:red"}
MOST_LINKS = 3000  # a layer with more shows its strongest; the rest would only make it one solid colour
MOST_NAMES = 30


def network(model: Any, head: int | str = 0, member: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw one network. A link's width is its weight's size within its layer; pruned links and biases are left out.

    A member that is no network is drawn as one node, with a line from each input that it reads.

    head: a position or a name from the report's table of heads, which for most models is an output's name.
    member: which member, where the head weighs several.
    """
    own = built(model)
    served = [told.serves for told in own.report.heads]
    i = position("head", head, served)
    chosen = own.heads[i]
    check_number("member", member, 0, len(chosen.members) - 1, whole=True)
    drawn = chosen.members[member]
    ax = axes(ax)
    inputs = chosen.inputs
    if isinstance(drawn, Selection):
        inputs = inputs.select(drawn.entries)
        drawn = drawn.member
    kept = _own_entries(drawn, inputs)
    if isinstance(drawn, Stack):
        net, rates = drawn.reading(kept).network.unwarped()
        labels = [f"{layer.units} {_kind(layer)}" for layer in net.layers]
        keys = [Line2D([], [], color=colour, label=label) for label, colour in COLOURS.items()]
        ax.legend(handles=keys, loc="lower center", ncols=2, frameon=False, fontsize="small")
    else:
        matrices = [np.append(drawn.reads[kept], 0.0)[None], np.tile([1.0, 0.0], (drawn.outputs, 1))]
        net, rates = Network.from_matrices([Dense(0, 0)] * 2, matrices).unwarped()
        labels = [plain(str(drawn)), f"{drawn.outputs} outputs"]
    widths = [net.inputs, *(layer.units for layer in net.layers)]
    # Narrow layers spread out less than wide ones, so that the shape shows, yet enough to tell their units apart.
    heights = [((n - 1) / 2 - np.arange(n)) / np.sqrt(max(n, 1) * max(widths)) for n in widths]
    live = _draw_links(ax, net, heights, weighted=isinstance(drawn, Stack))
    for depth, (height, used) in enumerate(zip(heights, live)):
        size = np.clip(150 / max(len(height), 1), 1, 10) ** 2
        ax.scatter(np.full(len(height), depth), height, size, np.where(used, "0.2", "0.85"), linewidths=0, zorder=3)
    slots = [*own.outputs.names, *(f"component {k + 1}" for k in range(len(own.field.basis) if own.field else 0))]
    _write_names(ax, inputs.select(np.flatnonzero(kept)), own.inputs.names, 0, heights[0], rates)
    _write_names(ax, chosen.outputs, slots, len(net.layers), heights[-1], np.zeros(net.outputs))
    ax.set_xticks(
        range(len(widths)), [f"{net.inputs} inputs", *labels], rotation=30, ha="right", rotation_mode="anchor"
    )
    which = f", member {member + 1} of {len(chosen.members)}" if len(chosen.members) > 1 else ""
    ax.set(yticks=[], ylim=(-0.62, 0.52), frame_on=False, title=f"{plain(served[i])}{which}: {drawn.n_links} links")
    ax.tick_params(length=0)
    return ax


def _kind(layer: Any) -> str:
    return f"{layer.kind} pool" if isinstance(layer, Pool) else layer.activation


def _own_entries(member: Member, inputs: Transform) -> Array:
    """A head may list a column more than once. Leave out the repeats that this member does not read."""
    kept = member.reads.copy()
    columns, first = np.unique(inputs.columns, return_index=True)
    kept[first[~np.isin(columns, inputs.columns[kept])]] = True
    return kept


def _draw_links(ax: Axes, net: Network, heights: list[Array], weighted: bool) -> list[Array]:
    """Return which units of each layer have a link onward. The outputs all count."""
    places = np.column_stack([np.repeat(np.arange(len(heights)), list(map(len, heights))), np.concatenate(heights)])
    live = places[:, 0] == len(net.layers)
    read = np.arange(net.inputs)
    for depth, (layer, matrix) in enumerate(zip(net.layers, net.matrices()), 1):
        dense = isinstance(layer, Dense)
        weights = matrix[:, :-1] if dense else np.repeat(np.eye(layer.units), 2, axis=1)
        units = np.flatnonzero(places[:, 0] == depth)
        live[read] |= weights.any(axis=0)
        target, source = np.nonzero(weights)
        strongest = np.argsort(np.abs(weights[target, source]))[-MOST_LINKS:]
        target, source = target[strongest], source[strongest]
        w = weights[target, source]
        size = np.abs(w) / np.abs(w).max(initial=0)
        crowding = min(1, np.sqrt(150 / max(len(w), 1)))
        lines = np.stack([places[read[source]], places[units[target]]], axis=1)
        colours = np.where(w > 0, *COLOURS.values()).tolist() if dense and weighted else "0.6"
        thickness = crowding * (0.3 + 2.2 * size) if dense and weighted else 1.0
        ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=thickness, alpha=0.7))
        read = np.append(units, read[: skipping(layer)])
    return [live[places[:, 0] == depth] for depth in range(len(heights))]


def _write_names(ax: Axes, end: Transform, names: Sequence[str], depth: int, heights: Array, rates: Array) -> None:
    """Beside the units of the first or the last layer, each under its map."""
    if not 0 < len(end) <= MOST_NAMES:
        return
    side = "left" if depth else "right"
    offset = (9 if depth else -9, 0)
    size = min(10, 220 / len(end))
    for j, m, rate, height in zip(end.columns, end.maps, rates, heights):
        text = ("warped " if rate else "") + plain(names[j] if isinstance(m, Direct) else f"{m.name}({names[j]})")
        ax.annotate(text, (depth, height), offset, textcoords="offset points", ha=side, va="center", size=size)
