"""A model with its columns, as text for a terminal and as HTML for a notebook."""

from ..core.text import LISTED, aligned, html_line, html_table, listing
from .surrogate import Model


def model_text(model: Model) -> str:
    """The columns with their ranges and policies, and then the report."""
    return "\n".join([aligned(_columns(model)), *_kinds(model), *_classes(model), "", str(model.report)])


def model_html(title: str, model: Model) -> str:
    """The same under a title."""
    classes = "".join(map(html_line, [*_kinds(model), *_classes(model)]))
    return f"<div><b>{html_line(title)}</b>{html_table(_columns(model))}{classes}{model.report._repr_html_()}</div>"


def _columns(model: Model) -> list[list[str]]:
    rows = [["column", "role", "from", "to", "outside"]]
    for ranges in (model.inputs, model.outputs) if model.classes is None else (model.inputs,):
        for j, name in enumerate(ranges.names[:LISTED]):
            ends = ["", ""] if ranges.kind(j).values else [f"{ranges.low[j]:.6g}", f"{ranges.high[j]:.6g}"]
            rows.append([name, ranges.side, *ends, ranges.policies[j]])
        if len(ranges) > LISTED:
            rows.append([f"and {len(ranges) - LISTED} more", ranges.side, "", "", ""])
    return rows


def _kinds(model: Model) -> list[str]:
    lines = []
    for j, kind in list(model.inputs.kinds.items())[:LISTED]:
        told = [f"has the levels {listing([kind.label(value) for value in kind.values])}"] if kind.values else []
        told += ["takes whole numbers"] if kind.integer else []
        told += [f"has the period {kind.period:g}"] if kind.period else []
        lines.append(f"{model.inputs.names[j]} {' and '.join(told)}.")
    return lines


def _classes(model: Model) -> list[str]:
    return [] if model.classes is None else [f"Classes: {listing(model.outputs.names)}."]
