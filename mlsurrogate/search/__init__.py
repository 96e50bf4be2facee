"""Everything automatic: validation, the choice of maps and networks, growth, pruning, ensembles and fields."""

from .build import Build
from .curves import FieldBuild
from .levels import LevelBuild

__all__ = ["Build", "FieldBuild", "LevelBuild"]
