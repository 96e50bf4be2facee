"""A graph of floats as the fewest numpy calls, bound to their buffers.

folding.py turns the graph into steps, with all that is linear between two of them folded into one matrix. For small
work, where a call costs more than its arithmetic, merging.py joins the steps that can run side by side. placement.py
gives each result its place in memory, and program.py binds the calls and runs them. kernels.py holds the quickest forms
of some activations.
"""

from .program import Compiled

__all__ = ["Compiled"]
