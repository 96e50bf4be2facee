"""Ways out of the library: C, Fortran, an FMU, CasADi, ONNX, a single Python file, and fixed point.

`model.describe` states a model as a graph of floats, and fixed/ as one of integers. Each target has one writer over
those graphs; loops.py holds what C and Fortran share, and an FMU wraps the C.

So a new map, activation or member is exported as it stands, provided that the writers know the numpy functions
that it calls. Those are listed at the top of c_code.py, fortran_code.py, casadi_function.py and onnx_file.py.
"""

from .c_files import to_c
from .casadi_function import to_casadi
from .files import Export
from .fixed import QuantizedModel, QuantizedReport, quantize
from .fmu import to_fmu
from .fortran_file import to_fortran
from .onnx_file import to_onnx
from .precision import Errors, PrecisionWarning
from .python_file import to_python

__all__ = [
    "Errors",
    "Export",
    "PrecisionWarning",
    "QuantizedModel",
    "QuantizedReport",
    "quantize",
    "to_c",
    "to_casadi",
    "to_fmu",
    "to_fortran",
    "to_onnx",
    "to_python",
]
