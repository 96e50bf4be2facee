"""A built surrogate's answers. Its graphs are compiled when first asked for, and most rows need nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..core import OutOfSampleWarning
from ..core.arrays import Array, blocks
from ..core.choices import warn
from ..core.text import listing
from ..core.threads import on_one_thread
from ..data.categories import coders_for
from ..data.frames import Coders
from ..graph import Compiled, Function, Value, argument
from .evaluation import Evaluation, wired
from .intervals import field_variance, interval, levels_for, variances
from .pointwise import PointByPoint, some_ranges, spread_head
from .policies import around, message, settled
from .relations import Relations
from .structure import Structure

BLOCK_ROWS = 1024
BLOCK_VALUES = 2**20
RELATED_ROWS = 2000  # in which relations among the outputs are sought
RELATED_OUTPUTS = 300
IN_LIBRARY = ("nan",)  # the policies that give NaN here, where `raise` can raise

Runner = Compiled | PointByPoint


class Flags(NamedTuple):
    """Which values lie outside the training ranges."""

    inputs: Array  # (n, d)
    outputs: Array  # (n, m)
    rows: Array  # (n,)


@dataclass(frozen=True, eq=False)
class Model(Structure):
    """Its methods take checked rows (n, d) in physical units, and may run in several threads."""

    @cached_property
    def row_shape(self) -> tuple[int]:
        return (len(self.inputs),)

    @cached_property
    def coders(self) -> Coders:
        return coders_for(self.inputs.kinds, len(self.inputs))

    @property
    def pointwise(self) -> "Model | None":
        """The model of inputs and coordinates that serves this field, if one does. It may be this model itself."""
        return self if self.coordinates is not None and not len(self.coordinates.points) else self.source

    def at(self, points: Array) -> "Model":
        """The field that this pointwise model gives at the points (k, dimensions)."""
        assert self.coordinates is not None
        count, quantities = len(self.inputs) - points.shape[1], len(self.outputs)
        outputs = some_ranges(self.outputs, np.tile(np.arange(quantities), len(points)))
        return replace(
            self,
            inputs=some_ranges(self.inputs, np.arange(count)),
            outputs=replace(outputs, names=tuple(f"y{j}" for j in range(len(outputs)))),
            heads=tuple(spread_head(head, count, points, quantities) for head in self.heads),
            flat=False,
            coordinates=replace(self.coordinates, points=points),
            source=self,
        )

    def row_blocks(self, count: int) -> list[slice]:
        """Cut a batch so that the memory in use does not grow with its length."""
        return blocks(count, min(BLOCK_ROWS, BLOCK_VALUES // max(len(self.inputs), len(self.outputs)) + 1))

    def predict(self, x: Array) -> Array:
        """The outputs (n, m) under the policies; a classifier's are its probabilities."""
        if len(x) == 1:
            return self.predict_row(x[0])[None]
        return self._answers(self._values, x, ("raw",))["raw"]

    def predict_row(self, p: Array) -> Array:
        """The outputs (m,) for one row (d,)."""
        y = self._values.row(p)
        if y is None and self._clipped_values:
            y = self._clipped_values.row(p)
        return self._answers(self._values, p[None], ("raw",))["raw"][0] if y is None else y

    def with_jacobian(self, x: Array) -> tuple[Array, Array]:
        """The outputs (n, m) and their derivatives (n, m, d) from one pass. What a policy clips has no slope."""
        if len(x) == 1:
            y, slopes = self.row_with_jacobian(x[0])
            return y[None], slopes[None]
        y, slopes = self._answers(self._slopes, x, ("raw", "jacobian")).values()
        return y, slopes.reshape(*y.shape, len(self.inputs))

    def row_with_jacobian(self, p: Array) -> tuple[Array, Array]:
        """The outputs (m,) and their derivatives (m, d) for one row (d,)."""
        both = self._slopes.row(p, "jacobian")
        y, slopes = both or (part[0] for part in self._answers(self._slopes, p[None], ("raw", "jacobian")).values())
        return y, slopes.reshape(len(y), -1)

    def interval(self, x: Array, coverage: float) -> tuple[Array, Array]:
        """The low and high ends (n, m). They are NaN where the prediction is, and an output's `clip` clips them."""
        low, high = self._answers(self._ends, x, ("low", "high"), self._levels(coverage)).values()
        return low, high

    @on_one_thread
    def out_of_sample(self, x: Array) -> Flags:
        """Flag each input outside its range or the region, and each output outside its range before its policy acts."""
        inputs = np.empty(x.shape, dtype=bool)
        outputs = np.empty((len(x), len(self.outputs)), dtype=bool)
        for rows in blocks(len(x), self._values.most_rows):
            p = self.inputs.wrapped(x[rows])
            found = settled(self, p, self._results(self.inputs.clipped(p)), IN_LIBRARY)
            inputs[rows], outputs[rows] = found["inputs_outside"], found["outputs_outside"]
        return Flags(inputs, outputs, np.asarray(inputs.any(axis=1) | outputs.any(axis=1)))

    def raw(self, p: Array) -> Array:
        """The outputs (n, m) with no policy on either side."""
        return np.concatenate([self._results(p[rows])["raw"] for rows in blocks(len(p), self._values.most_rows)])

    def _results(self, p: Array) -> dict[str, Array]:
        results = {name: np.empty((len(p), width)) for name, width in self._values.widths.items()}
        return self._values.block(p, results) or results

    def keeping_relations(self, x: Array, y: Array) -> "Model":
        """This model, held to any linear relations that the outputs y of the runs x keep."""
        if self.classes is not None or self.relations is not None or not 1 < len(self.outputs) <= RELATED_OUTPUTS:
            return self
        relations = Relations.found(y[:RELATED_ROWS], self.raw(x[:RELATED_ROWS]), self.report.error)
        if relations is None:
            return self
        related = ([self.outputs.names[j] for j in relations.columns[row != 0]] for row in relations.matrix)
        notes = [
            f"Predictions keep the linear relation among {listing(names, 8)} that all runs kept." for names in related
        ]
        return replace(self, relations=relations, report=replace(self.report, notes=(*self.report.notes, *notes)))

    def combine(self, values: Array) -> Array:
        """The outputs (n, m) before their policies, from the physical values (n, len(tail)) of the heads."""
        given = argument("values", len(self.tail))
        return Function("combine", given, {"y": wired(self, given)}).run_in_blocks(values)

    def field_variance(self, p: Array) -> Array:
        """The variance (n, outputs served) that its coefficients put on the normalized field."""
        found = self._evaluation()
        return Function("variance", found.p, {"y": field_variance(self, variances(found))}).run_in_blocks(p)

    @on_one_thread
    def _answers(
        self, compiled: Runner, x: Array, names: Sequence[str], levels: Array | None = None
    ) -> dict[str, Array]:
        """These results after the policies have acted on them."""
        count = len(x)
        answers = {}
        for name in names:
            answers[name] = np.empty((count, compiled.widths[name]))
        if 0 < count <= compiled.most_rows:
            said = self._answer_block(compiled, x, answers, levels, 0, "")
        else:
            said = ""
            for rows in blocks(count, compiled.most_rows):
                out = {name: answer[rows] for name, answer in answers.items()}
                said = self._answer_block(compiled, x[rows], out, levels, rows.start, said)
        if said:
            warn(said, OutOfSampleWarning)
        return answers

    def _answer_block(
        self, compiled: Runner, x: Array, out: dict[str, Array], levels: Array | None, first_row: int, said: str
    ) -> str:
        """Fill `out`, and return what `warn` has to say, unless it has `said` something of an earlier block."""
        x = self.inputs.wrapped(x)
        p = self.inputs.clipped(x)
        results = compiled.block(p if levels is None else np.hstack([p, levels[None].repeat(len(p), axis=0)]), out)
        if results is None:
            if p is not x and "jacobian" in out:
                out["jacobian"].reshape(len(p), -1, p.shape[1]).swapaxes(1, 2)[p != x] = 0
            return said
        if self._only_warns and all(np.isfinite(values).all() for values in results.values()):
            for name, array in out.items():
                array[...] = results[name]
            return said or message(self, x, results, first_row)
        found = settled(self, x, results, IN_LIBRARY)
        for name, array in out.items():
            array[...] = found["y" if name == "raw" else name]
        said_here = message(self, x, results | found, first_row)  # which may raise
        return said or said_here

    @cached_property
    def _only_warns(self) -> bool:
        """Whether the policies leave all finite results as they are."""
        return all(ranges.under(["warn", "ignore"]).all() for ranges in (self.inputs, self.outputs))

    def _evaluation(self) -> Evaluation:
        return Evaluation(self, argument("p", len(self.inputs)))

    def _compiled(self, given: Value, results: Mapping[str, Value]) -> Compiled:
        """With the limits within which no policy has anything to do."""
        limits: dict[str, Any] = {"inputs": np.clip(self.inputs.bounds, *self.inputs.turns), "raw": self.outputs.bounds}
        limits |= {name: np.nan_to_num(self.outputs.clips) for name in ("low", "high") if name in results}
        for i, boundary in enumerate(self.region):
            if self.inputs.under(["raise", "warn", "nan"])[boundary.inputs.columns].any():
                limits[f"boundary{i}"] = boundary.depths_inside
        return Compiled(Function("model", given, dict(results)), limits)

    def _point_by_point(self, point: Compiled, *names: str) -> PointByPoint:
        """These results from the source, under this model's own limits."""
        assert self.coordinates is not None
        count = len(self.inputs)
        widths = [len(self.outputs) * (count if name == "jacobian" else 1) for name in names]
        ends = np.cumsum([count, *widths])
        given = argument("p_and_results", ends[-1])
        results = {name: given[start:stop] for name, start, stop in zip(names, ends, ends[1:])}
        results["inputs"] = given[:count]
        results |= {f"boundary{i}": boundary.depth(given[:count]) for i, boundary in enumerate(self.region)}
        return PointByPoint(point, self.coordinates.points, count, names, self._compiled(given, results))

    @cached_property
    def _values(self) -> Runner:
        if self.source is not None:
            return self._point_by_point(self.source._values, "raw")
        found = self._evaluation()
        return self._compiled(found.p, found.results())

    @cached_property
    def _slopes(self) -> Runner:
        if self.source is not None:
            return self._point_by_point(self.source._slopes, "raw", "jacobian")
        found = self._evaluation()
        return self._compiled(found.p, found.results() | {"jacobian": found.jacobian()})

    @cached_property
    def _ends(self) -> Runner:
        if self.source is not None:
            return self._point_by_point(self.source._ends, "low", "high", "raw")
        count = len(self.inputs)
        given = argument("p_and_levels", count + len(levels_for(self, 0.5)))
        found = Evaluation(self, given[:count])
        return self._compiled(given, around(found.outputs, *interval(found, given[count:])) | found.results())

    @cached_property
    def _levels(self) -> Any:
        return lru_cache(8)(partial(levels_for, self))

    @cached_property
    def _clipped_values(self) -> Compiled | None:
        """A second try for a row that is wrapped or clipped, or None if none ever is."""
        if self.source is not None:
            return None
        if not (self.inputs.any_clips or self.inputs.any_periods or self.outputs.any_clips):
            return None
        x = argument("x", len(self.inputs))
        results = Evaluation(self, self.inputs.clipped(self.inputs.wrapped(x))).results()
        results["raw"] = self.outputs.clipped(results["raw"])
        return self._compiled(x, results)
