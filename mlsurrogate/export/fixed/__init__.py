"""A model in integer arithmetic.

quantizer.py chooses the bits, and correction.py rounds the weights to them. integers.py then describes the model as a
graph, from these parts: formats.py (numbers), headroom.py (their ranges), curves.py and exponentials.py
(activations), boundaries.py (the region), and ports.py (what enters and leaves).
"""

from .model import QuantizedModel
from .quantizer import quantize
from .report import QuantizedReport

__all__ = ["QuantizedModel", "QuantizedReport", "quantize"]
