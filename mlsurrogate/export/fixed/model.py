"""A model in fixed point, and its emulation in Python."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from ...core import OutOfSampleWarning
from ...core.arrays import Array
from ...core.choices import check_choice, warn
from ...estimators import Classifier, Regressor
from ...graph import NAN, Function, argument
from ...model import Flags, Model
from ...model.policies import message
from ...storage import folder, surrogates
from ..precision import Errors
from . import integers
from .formats import Scheme
from .ports import MOST, Ports
from .report import QuantizedReport, array_sizes


class QuantizedModel:
    """A model in integer arithmetic, made by `quantize`. It computes what the C from `to_c` does, bit for bit."""

    report_: QuantizedReport

    def __init__(self, model: Model, scheme: Scheme) -> None:
        self.model_, self.scheme = model, scheme  # the model holds the rounded weights, as floats
        self.ports = Ports.around(model)
        self._estimator = Regressor() if model.classes is None else Classifier()
        self._estimator.model_ = model

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("graph", "_coders")}

    def __repr__(self) -> str:
        return f"QuantizedModel({', '.join(f'{key}={value!r}' for key, value in asdict(self.scheme).items())})"

    @cached_property
    def graph(self) -> Function:
        return integers.describe(self.model_, self.scheme, *self.ports)

    @cached_property
    def _coders(self) -> tuple[Function, Function]:
        return self.ports[0].encoder(), self.ports[1].decoder()

    @property
    def n_links_(self) -> int:
        return self.model_.n_links

    @property
    def classes_(self) -> Array:
        if self.model_.classes is None:
            raise AttributeError("only a quantized Classifier has classes")
        return self.model_.classes

    def rows(self, x: Any) -> tuple[Array, bool]:
        """Check x against the model. Return it as rows (n, d), and whether it was a single row."""
        return self._estimator.rows(x)

    def encode(self, x: Any) -> Array:
        """Physical rows as the int32 rows that the C function takes."""
        return self._coders[0].run(self.rows(x)[0])[0].astype(np.int32)

    def predict_integers(self, codes: Any) -> tuple[Array, Array]:
        """The C function on each of the rows: its int32 outputs, and the statuses that it returns."""
        y, inputs, outputs = self._run(_checked_codes(codes, self.ports[0]))
        return y.astype(np.int32), np.add(inputs.any(axis=1), 2 * outputs.any(axis=1))

    def decode(self, codes: Any) -> Array:
        """The int32 rows that the C function gives, as physical rows (n, m)."""
        return self._coders[1].run(_checked_codes(codes, self.ports[1]))[0]

    @cached_property
    def _depths(self) -> list[Function]:
        p = argument("p", len(self.model_.inputs))
        return [Function("depth", p, {"depth": boundary.depth(p)}) for boundary in self.model_.region]

    def _run(self, codes: Array) -> list[Array]:
        blocks = [self.graph.run(codes[rows]) for rows in self.model_.row_blocks(len(codes)) or [slice(0)]]
        return [np.concatenate(parts) for parts in zip(*blocks)]

    def values(self, rows: Array) -> Array:
        """The outputs (n, m) of checked rows, without a warning or an error from any policy."""
        return self.decode(self._run(self.encode(rows))[0])

    def _outputs(self, x: Any) -> Array:
        rows, single = self.rows(x)
        model = self.model_
        y = self.values(rows)
        if np.isnan(y[:, model.outputs.policies == "raise"]).any():
            model.predict(rows)  # the integers hold no value to name in the message, so let the floats raise
        rows = model.inputs.wrapped(rows)
        p = model.inputs.clipped(rows)
        depths = {f"boundary{i}": depth.run_in_blocks(p) for i, depth in enumerate(self._depths)}
        if said := message(model, rows, {"raw": y} | depths, 0):
            warn(said, OutOfSampleWarning)
        return y[0] if single else y

    def predict(self, x: Any) -> Any:
        """As the float model's `predict`: physical values, or labels."""
        return self._estimator._shaped(self._outputs(x))

    def predict_proba(self, x: Any) -> Array:
        """A classifier's probabilities, in the order of `classes_`."""
        if self.model_.classes is None:
            raise TypeError("only a quantized Classifier has probabilities; use predict")
        return self._outputs(x)

    def out_of_sample(self, x: Any) -> Flags:
        """The flags that the C function sums up in its status."""
        (rows, single), sides = self.rows(x), []
        for ports, flags in zip(self.ports, self._run(self.encode(rows))[1:]):
            sides.append(np.zeros((len(rows), len(ports.ranges)), dtype=bool))
            np.logical_or.at(sides[-1].T, ports.all("column"), flags.T)
        whole = Flags(sides[0], sides[1], np.asarray(np.hstack(sides).any(axis=1)))
        return Flags(*(part[0] for part in whole)) if single else whole

    def plot_errors(self, output: int | str = 0, ax: Any = None) -> Any:
        """Draw the histogram of one output's differences from the float model, and return the axes."""
        from matplotlib import pyplot

        loss = self.report_.loss
        if isinstance(output, str):
            check_choice("output", output, loss.names)
            output = loss.names.index(output)
        ax, differences = ax or pyplot.subplots(layout="constrained")[1], loss.differences[:, output]
        ax.hist(differences[np.isfinite(differences)], bins=50, label=f"format per {self.scheme.granularity}")
        ax.set_xlabel(f"{loss.names[output]}: {self.scheme.bits}-bit minus float", parse_math=False)
        ax.set_ylabel("rows")
        return ax

    def save(self, path: folder.PathLike) -> None:
        """Write the model into the folder `path`. `ms.load` reads it."""
        (document, arrays), report = surrogates.encode(self.model_), self.report_
        numbers = {"differences": report.loss.differences, "loss": report.loss.error, "error": report.error}
        arrays |= {f"quantized.{key}": value for key, value in numbers.items() if value is not None}
        told = {key: getattr(report, key) for key in ("corrected", "rows_given", "changed", "taught")}
        told = {key: value for key, value in told.items() if value is not None}
        folder.write(path, "quantized", {**document, "scheme": asdict(self.scheme), "quantized": told}, arrays)

    @classmethod
    def load(cls, path: folder.PathLike) -> "QuantizedModel":
        document, arrays = folder.read(path)
        with folder.reading(path):
            result, told = cls(surrogates.decode(document, arrays), Scheme(**document["scheme"])), document["quantized"]
            names = result.model_.outputs.names
            differences, error = arrays["quantized.differences"], arrays["quantized.loss"]
            loss = Errors(names, differences.reshape(-1, len(names)), error.reshape(len(names)))
            result.report_ = QuantizedReport(
                result.scheme,
                told["corrected"],
                told["rows_given"],
                loss,
                arrays.get("quantized.error"),
                told.get("changed"),
                array_sizes(result.graph),
                told.get("taught", 0),
            )
        return result


def _checked_codes(codes: Any, ports: Ports) -> Array:
    array = np.asarray(codes)
    if array.dtype.kind not in "iu" or array.shape[1:] != (len(ports),) or ((array < NAN) | (array > MOST)).any():
        raise ValueError(f"give rows of {len(ports)} integers that fit an int32, not {array.dtype} of {array.shape}")
    return array
