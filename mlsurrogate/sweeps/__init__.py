"""Sweeps: build several configurations a few times each, on one validation split, and rank them."""

from .outcomes import Outcome, Sweep
from .planning import sweep

__all__ = ["Outcome", "Sweep", "sweep"]
