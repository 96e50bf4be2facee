"""Small, accurate neural surrogates of expensive simulations, in pure numpy.

Each name is imported on first use, so that `import mlsurrogate` costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import analysis as analysis
    from . import bezier as bezier
    from . import core as core
    from . import export as export
    from . import plots as plots
    from .bezier import BezierSimplex as BezierSimplex
    from .core import Column as Column
    from .core import OutOfSampleError as OutOfSampleError
    from .core import OutOfSampleWarning as OutOfSampleWarning
    from .data.tables import Table as Table
    from .data.tables import read_table as read_table
    from .estimators import Classifier as Classifier
    from .estimators import Regressor as Regressor
    from .estimators import TargetMissedWarning as TargetMissedWarning
    from .exploration import design as design
    from .exploration import explore as explore
    from .export import quantize as quantize
    from .loading import load as load
    from .loading import load_model_from_checkpoint as load_model_from_checkpoint
    from .storage.checkpoints import read_checkpoint as read_checkpoint
    from .storage.config import lock_config as lock_config
    from .storage.config import write_config as write_config
    from .storage.folder import ModelFileError as ModelFileError
    from .sweeps import sweep as sweep
    from .training import Adam as Adam
    from .training import LevenbergMarquardt as LevenbergMarquardt
    from .training import Momentum as Momentum
    from .training import Soap as Soap

__version__ = "0.3.0"

_MODULES = ["analysis", "bezier", "core", "export", "plots"]
_HOMES = {
    "bezier": ["BezierSimplex"],
    "core": ["Column", "OutOfSampleError", "OutOfSampleWarning"],
    "estimators": ["Classifier", "Regressor", "TargetMissedWarning"],
    "exploration": ["design", "explore"],
    "export": ["quantize"],
    "loading": ["load", "load_model_from_checkpoint"],
    "storage.checkpoints": ["read_checkpoint"],
    "storage.config": ["lock_config", "write_config"],
    "storage.folder": ["ModelFileError"],
    "data.tables": ["Table", "read_table"],
    "sweeps": ["sweep"],
    "training": ["Adam", "LevenbergMarquardt", "Momentum", "Soap"],
}

__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])


def _imported(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f".{home}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # so that a type checker still refuses a misspelt name
    __getattr__ = _imported


def __dir__() -> list[str]:
    return __all__
