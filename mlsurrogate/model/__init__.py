"""A built surrogate as one immutable value, and its evaluation."""

from .errors import ErrorScale
from .members import MEMBERS, Member, Mixture, Stack, Stored, Sum
from .parts import Calibration, Field, Head
from .policies import describe
from .region import Boundary
from .report import HeadReport, Report
from .surrogate import Flags, Model

__all__ = [
    "MEMBERS",
    "Boundary",
    "Calibration",
    "ErrorScale",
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
    "describe",
]
