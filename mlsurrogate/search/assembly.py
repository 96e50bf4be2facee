"""From the searches' best ensembles to a model."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..core import Normalizer, Transform
from ..core.arrays import Array, rms
from ..core.maps import LN10, Asinh, Direct, Log
from ..core.normalizers import is_constant
from ..graph import argument, function
from ..model import Calibration, ErrorScale, Field, Head, Member, Model, Polynomial, Report, Selection, Stack
from ..model.parts import COVERAGES
from ..model.surrogate import RELATED_ROWS
from ..training.ridge import linear_network
from .calibration import calibrate, calibrate_field
from .plan import Part, Plan
from .problem import differences
from .reporting import report
from .state import Search

REPORT_VALUES = 4_000_000  # rows times outputs that the report's errors rest on, at most
UNPREDICTABLE = 0.97  # the error from which a component is no better known than its mean
PRECISE = 1e-3  # decades
LEAST_MARGIN = 0.15  # decades
NO_CALIBRATION = np.zeros(len(COVERAGES))


def assemble(
    plan: Plan, searches: Sequence[Search], seconds: float, history: Sequence[tuple[int, float]], finished: bool
) -> Model:
    data, count = plan.data, len(plan.data.outputs)
    # A component that cannot be predicted is noise, and leaves the basis. The first always stays.
    pairs = [(p, s) for p, s in zip(plan.parts, searches) if p.slots[0] <= count or _predictable(s)]
    heads, columns = [], []
    for part, search in pairs:
        heads.append(head_of(plan, part, search))
        columns.append(np.full((len(data.x), len(part.slots)), np.nan))
        rows, values = _out_of_fold(search, heads[-1])
        columns[-1][part.rows[rows]] = values
    if plan.constants:
        heads.append(_constant_head(plan.constants))
        columns.append(np.tile(list(plan.constants.values()), (len(data.x), 1)))
    field = None
    if plan.basis is not None:
        heads, vectors = _renumbered(heads, plan.basis.vectors, count)
        field = Field(vectors, plan.basis.transform, Calibration(np.zeros(vectors.shape[1]), NO_CALIBRATION))
    blank = Report((), (), np.empty(0), np.empty(0))
    model = Model(
        data.inputs, data.outputs, tuple(heads), blank, field, data.classes, data.flat, plan.region.boundaries
    )

    values = np.hstack(columns)
    lacking = np.isnan(values).all(axis=1) if field is None else np.isnan(values).any(axis=1)
    rows = np.flatnonzero(~lacking)[: max(REPORT_VALUES // count, 200)]
    with np.errstate(all="ignore"):
        predicted = model.combine(values[rows])
    told = report(plan, pairs, model, predicted, rows)
    if not data.coordinates:  # a pointwise model is spread over its points, where relations would not follow it
        related = replace(model, report=told).keeping_relations(data.x, data.y)
        if related.relations is not None:
            model, told = related, _as_related(plan, related, predicted, rows)
    told = replace(told, seconds=seconds, finished=finished, history=(*history[:-1], (model.n_links, told.overall)))
    if field is not None:
        field = _calibrated(model, field, data.x[rows], data.y[rows], predicted, _fixed(plan))
    return replace(model, report=told, field=field)


def _as_related(plan: Plan, model: Model, predicted: Array, rows: Array) -> Report:
    """Its report, with each error changed as the relations change that of the predictions at these rows."""
    assert model.relations is not None
    whole = np.isfinite(predicted).all(axis=1)
    predicted, y = predicted[whole], plan.data.y[rows[whole]]
    if not whole.any():
        return model.report
    moved = function("related", argument("y", y.shape[1]), model.relations.restored).run_in_blocks(predicted)
    scale, weight = ErrorScale.fit(plan.data.y[:RELATED_ROWS]), plan.data.weight[rows[whole]]
    before, after = (scale.error(each, y, weight) for each in (predicted, moved))
    change = np.where(before > 0, after, 1.0) / np.where(before > 0, before, 1.0)
    return replace(model.report, error=model.report.error * change, rmse=model.report.rmse * change)


def out_of_fold(plan: Plan, searches: Sequence[Search], model: Model) -> Array:
    """The outputs of a model without a basis at the plan's rows, as if it had not been trained on them; or NaN."""
    values = np.full((len(plan.data.x), len(model.tail)), np.nan)
    start = 0
    for part, search, head in zip(plan.parts, searches, model.heads):
        rows, predicted = _out_of_fold(search, head)
        values[part.rows[rows], start : start + len(part.slots)] = predicted
        start += len(part.slots)
    values[:, start:] = list(plan.constants.values())
    with np.errstate(all="ignore"):
        return model.combine(values)


def _predictable(search: Search) -> bool:
    size = rms(search.problem.scale.forward(search.problem.y))
    return bool(rms(search.result.estimate.errors) < UNPREDICTABLE * size)


def _renumbered(heads: list[Head], vectors: Array, outputs: int) -> tuple[list[Head], Array]:
    """Drop the basis vectors that no head serves."""
    slots = np.unique(np.concatenate([np.arange(outputs), *(head.outputs.columns for head in heads)]))
    heads = [replace(h, outputs=replace(h.outputs, columns=np.searchsorted(slots, h.outputs.columns))) for h in heads]
    return heads, vectors[slots[outputs:] - outputs]


def _constant_head(constants: dict[int, float]) -> Head:
    count, network = len(constants), linear_network(0, len(constants))
    stack = Stack.measured(network.with_mask(~network.mask), np.empty((1, 0)))
    normalizer = Normalizer(np.array(list(constants.values())), np.ones(count))
    outputs = Transform(np.array(list(constants)), (Direct(),) * count, normalizer)
    nothing = Transform.identity(np.empty(0, dtype=int))
    return Head.of(nothing, (stack,), outputs, Calibration(np.zeros(count), NO_CALIBRATION))


def _fixed(plan: Plan) -> set[int]:
    """The outputs whose map the user chose."""
    return {j for j, column in plan.data.given_outputs.items() if column.maptype != "auto"}


def head_of(plan: Plan, part: Part, search: Search) -> Head:
    problem, ensemble = search.problem, search.result
    parts = ensemble.parts
    if part.architecture is None and search.settings.disconnect_inputs_if_possible:
        parts = [(*_connected(member, features), weight) for member, features, weight in parts]
    features = parts[0][1] if len(parts) == 1 else np.unique(np.concatenate([own for _, own, _ in parts]))
    is_fed = features >= (np.inf if problem.feed is None else problem.feed.first)
    features, fed = features[~is_fed], features[is_fed]
    if problem.regression:
        features, calibration = _with_calibration(search, features)
    members = tuple(_among(member, own, np.append(features, fed)) for member, own, _ in parts)
    weights = np.array([weight for _, _, weight in parts])
    inputs = problem.features.transform.select(features)
    outputs = replace(part.ending or problem.targets[ensemble.target], columns=part.slots)
    if problem.regression:
        automatic = (~np.isin(part.slots, list(_fixed(plan)))).tolist()
        outputs = limited(outputs, problem.targets[ensemble.target].forward(problem.y), search.error, automatic)
        head = Head(inputs, members, weights, outputs, calibration)
        if part.feed is not None and problem.feed is not None and len(fed):
            head = part.feed.into(head, fed - problem.feed.first)
        return _pinned(head, problem.y)
    known, rows = search.validator.known(ensemble.estimate.evidence)
    scale = np.full(len(outputs), 1 / problem.temperature(ensemble.estimate.evidence.predictions[0, known], rows))
    outputs = replace(outputs, normalizer=Normalizer(0 * scale, scale))
    return Head(inputs, members, weights, outputs, Calibration(np.zeros(len(outputs)), NO_CALIBRATION))


def _with_calibration(search: Search, features: Array) -> tuple[Array, Calibration]:
    """The features that a head must read: the noise may follow an input that does not move the mean."""
    offered = search.problem.features
    columns, natural = offered.transform.columns, offered.subsets[0]
    idle = natural[~np.isin(columns[natural], columns[features])]
    every = features if offered.wide else np.append(features, idle)
    # A field's intervals do not read the noise of its components.
    calibration = calibrate(search.validator, search.result, every[:0] if search.component else every)
    if not isinstance(calibration.noise, Polynomial):
        return features, calibration
    read = calibration.noise.reads | (np.arange(len(every)) < len(features))
    return every[read], replace(calibration, noise=calibration.noise.reading(read))


def limited(outputs: Transform, n: Array, error: float, automatic: Sequence[bool]) -> Transform:
    """Hold predictions under an automatic log to a little beyond the normalized values n, which they were fitted to.

    The inverse of a log turns a modest miss into an absurd value. A precise fit has none, and may go much further.
    """
    steep = np.array([auto and isinstance(m, Log | Asinh) for auto, m in zip(automatic, outputs.maps)])
    decade = np.array([LN10 if isinstance(m, Asinh) else 1.0 for m in outputs.maps]) / np.abs(outputs.normalizer.scale)
    low, high = np.fmin.reduce(n, axis=0), np.fmax.reduce(n, axis=0)
    miss = error * np.nanstd(n, axis=0) / decade
    if not (steep := steep & (miss > PRECISE)).any():
        return outputs
    margin = decade * np.maximum(LEAST_MARGIN, 0.03 / np.maximum(miss, PRECISE))
    two_sided = steep & np.array([isinstance(m, Asinh) for m in outputs.maps])
    return replace(
        outputs, limits=np.array([np.where(two_sided, low - margin, -np.inf), np.where(steep, high + margin, np.inf)])
    )


def _connected(member: Member, features: Array) -> tuple[Member, Array]:
    """The member without the features that it has no link from."""
    if isinstance(member, Stack | Polynomial) and not member.reads.all():
        return member.reading(member.reads), features[member.reads]
    return member, features


def _among(member: Member, own: Array, features: Array) -> Member:
    """A member of its `own` features as one of all the head's."""
    if np.array_equal(own, features):
        return member
    return Selection((own[:, None] == features).nonzero()[1], len(features), member)


def _pinned(head: Head, y: Array) -> Head:
    """Make the constant outputs of a shared head exact, by giving them a scale that no double can show."""
    constant, old = is_constant(y), head.outputs
    if not constant.any():
        return head
    maps = tuple(Direct() if pinned else m for pinned, m in zip(constant, old.maps))
    shift = np.where(constant, y[0], old.normalizer.shift)
    scale = np.where(constant, np.finfo(float).smallest_subnormal, old.normalizer.scale)
    return replace(head, outputs=replace(old, maps=maps, normalizer=Normalizer(shift, scale)))


def _out_of_fold(search: Search, head: Head) -> tuple[Array, Array]:
    """Rows that were left out, and physical predictions of them that miss by the error that is expected of new ones."""
    problem, estimate = search.problem, search.result.estimate
    known, rows = search.validator.known(estimate.evidence)
    with np.errstate(all="ignore"):
        predicted = head.outputs.inverse(estimate.evidence.predictions[0, known])
        if not problem.regression:
            return rows, predicted
        wrong = differences(problem.scale, predicted, problem.y[rows])
        factor = search.validator.reported(estimate) / (search.validator.size(wrong, rows) + 1e-300)
        moved = problem.scale.inverse(problem.scale.forward(problem.y[rows]) + factor * wrong)
    return rows, np.where(np.isfinite(moved), moved, predicted)


def _calibrated(model: Model, field: Field, x: Array, y: Array, predicted: Array, fixed: Collection[int]) -> Field:
    rows = slice(10**6 // len(field.outputs) + 50)
    with np.errstate(all="ignore"):
        wrong = np.nan_to_num(field.outputs.forward(predicted[rows]) - field.outputs.forward(y[rows]))
        n = field.outputs.forward(y[rows])
    error = float(rms(wrong) / (rms(np.nanstd(n, axis=0)) + 1e-300))
    outputs = limited(field.outputs, n, error, [j not in fixed for j in field.outputs.columns.tolist()])
    return replace(field, outputs=outputs, calibration=calibrate_field(wrong, model.field_variance(x[rows])))
