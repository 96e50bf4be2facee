"""Ways out of the library: C, ONNX, a single Python file, and fixed point.

`model.describe` states a model as a graph of floats, and fixed/ as one of integers. c_code.py, onnx_file.py and
python_file.py write those graphs as files.

So a new map, activation or member is exported as it stands, provided that the writers know the numpy functions
that it calls. Those are listed at the top of c_code.py and onnx_file.py.
"""

from .c_files import to_c
from .fidelity import Errors, PrecisionWarning
from .files import Export
from .fixed import QuantizedModel, QuantizedReport, quantize
from .onnx_file import to_onnx
from .python_file import to_python

__all__ = [
    "Errors",
    "Export",
    "PrecisionWarning",
    "QuantizedModel",
    "QuantizedReport",
    "quantize",
    "to_c",
    "to_onnx",
    "to_python",
]
