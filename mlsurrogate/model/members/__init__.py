"""The kinds of member. A new one is a file here and an entry of MEMBERS."""

from .base import Member, Stored
from .chain import Chain
from .combinations import Mixture, Sum
from .polynomial import Polynomial
from .process import Process
from .selection import Selection
from .spread import Spread
from .stack import Stack

MEMBERS: dict[str, type[Member]] = {
    member.kind: member for member in (Stack, Process, Polynomial, Selection, Sum, Mixture, Spread, Chain)
}

__all__ = [
    "MEMBERS",
    "Chain",
    "Member",
    "Mixture",
    "Polynomial",
    "Process",
    "Selection",
    "Spread",
    "Stack",
    "Stored",
    "Sum",
]
