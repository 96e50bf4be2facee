"""A built surrogate as one immutable value, and its evaluation."""

from .errors import ErrorScale
from .members import MEMBERS, Chain, Member, Mixture, Polynomial, Process, Selection, Stack, Stored, Sum
from .parts import Calibration, Coordinates, Field, Head
from .policies import describe
from .region import Boundary
from .report import HeadReport, Report
from .surrogate import Flags, Model

__all__ = [
    "MEMBERS",
    "Boundary",
    "Calibration",
    "Chain",
    "Coordinates",
    "ErrorScale",
    "Field",
    "Flags",
    "Head",
    "HeadReport",
    "Member",
    "Mixture",
    "Model",
    "Polynomial",
    "Process",
    "Report",
    "Selection",
    "Stack",
    "Stored",
    "Sum",
    "describe",
]
