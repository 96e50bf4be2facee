"""Tables of runs, read from text files, workbooks, .npy files and neurosynchro's folders.

Text is cut into lines and cells (lines.py), and a sheet becomes such text (workbooks.py). Three rules then read it:

1. The last of the first lines are typical rows. Whatever is not like them is a remark (pattern.py).
2. The names are in the nearest remark above the rows that has one for each column (names.py).
3. Remarks between rows start a block, which may reorder the names or change a parameter (rows.py, parameters.py).

Where two readings remain, neither is chosen. Cells become columns (columns.py) by the way they are written (cells.py).
"""

from .reading import BINARY_FORMATS, read_cells, read_table
from .table import Table
from .workbooks import WORKBOOKS

__all__ = ["BINARY_FORMATS", "WORKBOOKS", "Table", "read_cells", "read_table"]
