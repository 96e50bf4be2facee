"""Tables of runs, read from text files, .npy files and neurosynchro's folders.

A text file is cut into lines and cells (lines.py), of which the first show its layout (layout.py). The cells then
become columns (columns.py), by the ways in which numbers are written (cells.py). text.py joins these steps.
"""

from .reading import BINARY_FORMATS, read_table
from .table import Table

__all__ = ["BINARY_FORMATS", "Table", "read_table"]
