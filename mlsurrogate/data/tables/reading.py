"""`read_table`: its options, the kinds of file that it takes, and folders of them."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.choices import keyword
from .options import Options
from .pattern import check_width
from .rows import read_text
from .table import Table, completed, quoted
from .workbooks import WORKBOOKS, read_workbook

MAX_BYTES = 2**31

_MARKED = re.compile(r"(.+)\((lin|log|res|meta)\)")
BINARY_FORMATS = {".xls", ".xlsb", ".ods", ".npz", ".mat", ".h5", ".parquet", ".pkl", ".gz", ".zip"}


def read_table(
    file_or_folder: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    skip: Collection[int] = (),
    labels: Collection[str] = (),
    comments: Collection[str] | None = None,
    sheet: str | int | None = None,
) -> Table:
    """Read a text table, an .xlsx workbook, a .npy file, or all the .txt files of a folder, as neurosynchro's.

    The layout is taken from the file. What is ambiguous raises a ValueError that names the line and the option
    that settles it. Empty cells and the usual spellings of NaN are read as NaN. Lines are numbered from 1.

    encoding: of the text, such as "cp1252" or "utf-16".
    delimiter: the character between cells; " " stands for any run of white space.
    decimal: "." or ",". Stating it also allows thousands separators.
    header: the number of the line that holds the names, or 0 if there is none.
    skip: the numbers of lines to leave out.
    labels: the names of columns to read as text, although some of their cells look like numbers.
    comments: what a comment starts with, such as "#" or ["# ", "!"]; "" if there are none.
    sheet: the name of a workbook's sheet, or its number from 1; needed if several hold tables.
    """
    return _read(Path(file_or_folder), Options(encoding, delimiter, decimal, header, skip, labels, comments, sheet))


def read_cells(path: Path, **options: Any) -> Table:
    """`read_table` with the cells of the file as text, just as they are written."""
    return _read(path, Options(**options, as_text=True))


def _read(path: Path, options: Options) -> Table:
    files = _text_files(path) if path.is_dir() else [path]
    size = sum(file.stat().st_size for file in files)
    if size > MAX_BYTES:
        raise ValueError(f"{path}: {size:,} bytes is over the limit of {MAX_BYTES:,}; save fewer rows or columns")
    return _stack(files, [_read_file(file, options) for file in files])


def _text_files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.glob("[!.]*.[tT][xX][tT]") if file.is_file())
    if not files:
        raise ValueError(f"{folder}: the folder holds no .txt files; give the path of the table itself")
    return files


def _stack(files: list[Path], tables: list[Table]) -> Table:
    first = tables[0]
    if len(tables) == 1:
        return first
    for file, table in zip(files, tables):
        differing = set(table.names) ^ set(first.names) or set(table.labels) ^ set(first.labels)
        if differing:
            raise ValueError(
                f"{file}: its columns differ from those of {files[0].name} in {quoted(sorted(differing))}; "
                "keep only files of one table in the folder"
            )
    values = np.concatenate([t.values if t.names == first.names else t[first.names].values for t in tables])
    labels = {name: np.concatenate([table[name] for table in tables]) for name in first.labels}
    return replace(first, values=values, labels=labels)


def _read_file(path: Path, options: Options) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix in BINARY_FORMATS:
            raise ValueError(f"{suffix} files are not read; save the table as CSV, .xlsx or .npy")
        if suffix in WORKBOOKS:
            return _without_marks(read_workbook(path, options, MAX_BYTES))
        if options.sheet is not None:
            raise ValueError(f"only a workbook has sheets; leave out {keyword('sheet')}")
        if suffix == ".npy":
            return _without_marks(_read_array(path, options.as_text))
        with path.open(encoding=options.encoding) as file:
            return _without_marks(read_text(file, options, path))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: not {options.encoding} text near {error.object[max(error.start - 20, 0) : error.end + 10]!r}; "
            f"save it as UTF-8, or pass {keyword('encoding', 'cp1252')} (Excel's CSV) or "
            f"{keyword('encoding', 'utf-16')} (Unicode text, PowerShell)"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_array(path: Path, as_text: bool) -> Table:
    try:
        # Mapping the file checks its stated shape against its size before anything is allocated.
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"not a whole .npy file of numbers ({error}); write it again with np.save") from None
    if array.size == 0 or array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise ValueError(f"the array has shape {array.shape}; save one row per run and one column per quantity")
    if not array.dtype.names:
        check_width(array.size // len(array))
        rows = array.reshape(len(array), -1)
        names = completed([""] * rows.shape[1])
        return Table(names, _real(rows), dict(zip(names, rows.T.astype(str).astype(object))) if as_text else {})
    values = np.full((len(array), len(array.dtype.names)), np.nan)
    labels = {}
    for j, name in enumerate(array.dtype.names):
        column = array[name]
        if column.ndim > 1:
            raise ValueError(f"field {name!r} has shape {column.shape}; save one field per column")
        if as_text or column.dtype.kind in "SU":
            labels[name] = np.array(column.astype(str), dtype=object)
        else:
            values[:, j] = _real(column)
    return Table(list(array.dtype.names), values, labels)


def _real(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the array holds {array.dtype}; save real numbers")
    return np.array(array, dtype=np.float64)


def _without_marks(table: Table) -> Table:
    """Apply neurosynchro's name(kind) header. Only a header marked throughout is one: "gain(log)" alone is a name."""
    marks = [match for match in map(_MARKED.fullmatch, table.names) if match]
    kept = [mark for mark in marks if mark[2] != "meta"]
    if len(marks) < len(table.names) or not kept or len({mark[1] for mark in kept}) < len(kept):
        return table
    return Table(
        [mark[1] for mark in kept],
        table.values if kept == marks else table[[mark[0] for mark in kept]].values,
        {mark[1]: table.labels[mark[0]] for mark in kept if mark[0] in table.labels},
        inputs=[mark[1] for mark in kept if mark[2] != "res"],
        results=[mark[1] for mark in kept if mark[2] == "res"],
    )
