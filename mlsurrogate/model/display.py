"""A model with its columns, as text for a terminal and as HTML for a notebook."""

from ..core.text import LISTED, aligned, html_line, html_table, listing
from .surrogate import Model


def model_text(model: Model) -> str:
    """The columns with their ranges and policies, and then the report."""
    return "\n".join([aligned(_columns(model)), *_classes(model), "", str(model.report)])


def model_html(title: str, model: Model) -> str:
    """The same under a title."""
    classes = "".join(map(html_line, _classes(model)))
    return f"<div><b>{html_line(title)}</b>{html_table(_columns(model))}{classes}{model.report._repr_html_()}</div>"


def _columns(model: Model) -> list[list[str]]:
    rows = [["column", "role", "from", "to", "outside"]]
    for ranges in (model.inputs, model.outputs) if model.classes is None else (model.inputs,):
        shown = zip(ranges.names[:LISTED], ranges.low, ranges.high, ranges.policies)
        rows += [[name, ranges.side, f"{low:.6g}", f"{high:.6g}", policy] for name, low, high, policy in shown]
        if len(ranges) > LISTED:
            rows.append([f"and {len(ranges) - LISTED} more", ranges.side, "", "", ""])
    return rows


def _classes(model: Model) -> list[str]:
    return [] if model.classes is None else [f"Classes: {listing(model.outputs.names)}."]
