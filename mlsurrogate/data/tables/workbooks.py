"""Excel workbooks. A sheet is read as the text that it would be saved as, so the same rules find its table."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.choices import keyword
from .options import Options
from .pattern import NoRowsError
from .rows import read_text
from .table import Table, quoted

WORKBOOKS = (".xlsx", ".xlsm")


def import_openpyxl() -> Any:
    try:
        import openpyxl
    except ImportError:
        raise ImportError("workbooks need openpyxl: pip install 'mlsurrogate[excel]'") from None
    return openpyxl


def read_workbook(path: Path, options: Options, most_bytes: int) -> Table:
    """The table on the chosen sheet, or on the only visible one that has rows of numbers."""
    if options.delimiter is not None:
        raise ValueError(f"a workbook has cells already; leave out {keyword('delimiter')}")
    results: dict[str, Table | ValueError] = {}
    for title, rows in _sheets(path, options.sheet, most_bytes).items():
        text = io.StringIO(_as_text(rows, options.decimal or "."))
        try:
            results[title] = read_text(text, replace(options, delimiter="\t"), f"{path}, sheet {title!r}")
        except NoRowsError:
            continue
        except ValueError as error:
            results[title] = ValueError(f"sheet {title!r}, {error}")
    if not results:
        raise ValueError("found no rows of numbers; give each number a cell of its own, on a visible sheet")
    if len(results) > 1:
        titles = list(results)
        raise ValueError(f"the sheets {quoted(titles)} all hold numbers; choose one, as {keyword('sheet', titles[0])}")
    (result,) = results.values()
    if isinstance(result, ValueError):
        raise result
    return result


def _sheets(path: Path, wanted: str | int | None, most_bytes: int) -> dict[str, list[list[Any]]]:
    """The values of the wanted sheet, or of every visible one, by title."""
    with _opened(path, most_bytes, results=False) as book:
        titles = [sheet.title for sheet in book.worksheets]
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        by_number = {str(number): title for number, title in enumerate(titles, 1)}
        chosen = [wanted] if wanted in titles else visible if wanted is None else [by_number.get(str(wanted))]
        cells = {str(title): _cells(book[title]) for title in chosen if title}
    if None in chosen:
        raise ValueError(f"there is no sheet {wanted!r}; there are {quoted(titles)}, which count from 1")
    for title, rows in cells.items():
        formulas = [(i, j) for i, row in enumerate(rows) for j, cell in enumerate(row) if cell.data_type == "f"]
        if formulas:
            with _opened(path, most_bytes, results=True) as book:
                cells[title] = _cells(book[title])
        for i, j in formulas:
            result = cells[title][i][j]
            if result.value is None and result.data_type == "n":
                raise ValueError(
                    f"the formula in {title}!{result.coordinate} was never calculated; "
                    "open the workbook in a spreadsheet program and save it"
                )
    return {title: [[cell.value for cell in row] for row in rows] for title, rows in cells.items()}


@contextmanager
def _opened(path: Path, most_bytes: int, results: bool) -> Iterator[Any]:
    """A workbook that shows either its formulas or their results."""
    openpyxl = import_openpyxl()
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which do not matter here
        try:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > most_bytes:
                raise ValueError(f"it unpacks to over the limit of {most_bytes:,} bytes")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)) as book:
                yield book
        except Exception as error:  # zipfile, the XML parser and openpyxl each have errors of their own
            raise ValueError(f"not a workbook that can be read ({error}); save it again, with no password") from None


def _cells(sheet: Any) -> list[Any]:
    sheet.reset_dimensions()  # some programs state a wrong size, and the rows beyond it would be lost
    return list(sheet.iter_rows())


def _as_text(rows: list[list[Any]], decimal: str) -> str:
    """One line for each row. Text is quoted, so only a cell that is alone in its row can start a comment."""
    width = max(map(len, rows), default=0)
    lines = []
    for row in rows:
        filled = [value for value in row if value is not None]
        cells = [_cell_text(value, decimal) for value in row] + [""] * (width - len(row)) if filled else []
        if len(filled) == 1 and isinstance(row[0], str) and '"' not in row[0]:
            cells[0] = cells[0].strip('"')
        lines.append("\t".join(cells) + "\n")
    return "".join(lines)


def _cell_text(value: Any, decimal: str) -> str:
    if value is None:
        return ""
    if type(value) in (int, float):
        return repr(value).replace(".", decimal)
    text = str(value).upper() if isinstance(value, bool) else str(value)
    return '"' + " ".join(text.replace("\t", " ").splitlines()).replace('"', '""') + '"'
