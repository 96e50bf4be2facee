"""Evaluation in the fewest numpy calls. It gives the values of `Structure.plainly`, which serves whatever it declines.

circuit.py folds a model into matrices, and program.py binds those to buffers as a list of calls, with each activation
from kernels.py. row.py runs such a program on one row, and batch.py on a block.
"""

from .batch import BatchEvaluator
from .circuit import Circuit, safe_limits
from .row import RowEvaluator

__all__ = ["BatchEvaluator", "Circuit", "RowEvaluator", "safe_limits"]
