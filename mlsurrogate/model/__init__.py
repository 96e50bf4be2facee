"""A built surrogate as one immutable value, and its evaluation."""

from .members import MEMBERS, Member, Mixture, Stack, Stored, Sum
from .parts import Calibration, Field, Head
from .report import HeadReport, Report
from .surrogate import Flags, Model

__all__ = [
    "MEMBERS",
    "Calibration",
    "Field",
    "Flags",
    "Head",
    "HeadReport",
    "Member",
    "Mixture",
    "Model",
    "Report",
    "Stack",
    "Stored",
    "Sum",
]
