"""What every export starts from, and what it leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..estimators import Estimator
from ..model import Model
from ..storage.folder import replace_file
from .precision import Errors


@dataclass(frozen=True)
class Export:
    """The files that an export wrote, and what it loses against `predict`; None in double precision."""

    files: tuple[Path, ...]
    loss: Errors | None = None
    binary: str | None = None  # in an FMU: the name of the library for this machine, if it holds one

    def __repr__(self) -> str:
        wrote = f"Wrote {', '.join(map(str, self.files))}."
        if self.files[0].suffix == ".fmu":
            return f"{wrote} It holds C sources and {self.binary or 'no binary, for want of a C compiler'}."
        return wrote if self.loss is None else f"{wrote} Against the model in float64:\n{self.loss}"


def model_of(estimator: Any, caller: str) -> Model:
    if not isinstance(estimator, Estimator):
        raise TypeError(f"{caller} takes a built Regressor or Classifier, not a {type(estimator).__name__}")
    return estimator._built


def levels_of(model: Model) -> dict[int, dict[str, float]]:
    """By the position of each category among the inputs: the number that an export takes for each of its levels."""
    kinds = sorted(model.inputs.kinds.items())
    return {j: {kind.label(code): code for code in kind.codes} for j, kind in kinds if kind.codes}


def levels_by_name(model: Model) -> dict[str, dict[str, float]]:
    return {model.inputs.names[j]: levels for j, levels in levels_of(model).items()}


def write(files: dict[Path, bytes], loss: Errors | None = None) -> Export:
    for path, data in files.items():
        replace_file(path, data)
    return Export(tuple(files), loss)
