"""Tables and lists for people to read: as text in a terminal, and as HTML in a notebook."""

from collections.abc import Sequence
from html import escape

LISTED = 20  # a table with more outputs than this shows the worst of them
PLAIN_TEXT = "tex2jax_ignore mathjax_ignore"  # or a notebook would read what stands between two $ as a formula


class Tabular:
    """A result that shows as tables with remarks under them."""

    def tables(self) -> list[list[list[str]]]:
        """Rows of text, each table under a row of headings."""
        raise NotImplementedError

    def remarks(self) -> list[str]:
        """The sentences under the tables."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join([*(aligned(table) for table in self.tables()), "\n".join(self.remarks())]).rstrip()

    def _repr_html_(self) -> str:
        return "".join([*map(html_table, self.tables()), *map(html_line, self.remarks())])


def aligned(rows: list[list[str]]) -> str:
    """Set rows of text in columns."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def html_line(text: str) -> str:
    return f'<p class="{PLAIN_TEXT}">{escape(text)}</p>'


def html_table(rows: list[list[str]]) -> str:
    """Set rows of text as a table whose first row holds the headings."""

    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f'<table class="{PLAIN_TEXT}"><thead>{line("th", rows[0])}</thead><tbody>{body}</tbody></table>'


def listing(items: Sequence[object], most: int = LISTED) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
