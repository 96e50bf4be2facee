"""From the searches' best blends to a model: heads, calibrated intervals and the report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import Normalizer, Transform
from ..core.arrays import Array, rms
from ..core.maps import Direct
from ..core.normalizers import is_constant
from ..core.text import listing
from ..model import Calibration, Field, Head, HeadReport, Model, Report, Stack
from ..model.errors import ErrorScale, known_rms
from ..model.parts import COVERAGES, stacks_of
from ..training.ridge import linear_network
from .backstop import shared_out
from .fitting import Fit
from .mapping import WIDE
from .plan import Part, Plan
from .state import Search
from .surgery import live_inputs, rewired, with_inputs

REPORT_VALUES = 4_000_000  # rows times outputs that the report's errors rest on, at most
FEW_LEVELS = 8
CALIBRATION_ROWS = 5000
NO_CALIBRATION = np.zeros(len(COVERAGES))


def assemble(
    plan: Plan, searches: Sequence[Search], seconds: float, history: Sequence[tuple[int, float]], finished: bool
) -> Model:
    data, count = plan.data, len(plan.data.outputs)
    pairs = [pair for pair in shared_out(list(zip(plan.parts, searches)), count) if _useful(*pair, count)]
    heads, told, columns = [], [], []
    for part, search in pairs:
        head, unseen = _head(part, search)
        columns.append(np.full((len(data.x), len(part.slots)), np.nan))
        with np.errstate(all="ignore"):
            columns[-1][part.rows] = _as_expected(search, head.outputs.inverse(unseen))
        heads.append(head)
        told.append(_told(plan, part, search, head))
    if plan.constants:
        heads.append(_constant_head(plan.constants))
        columns.append(np.tile(list(plan.constants.values()), (len(data.x), 1)))
        told.append(
            HeadReport(listing([data.outputs.names[j] for j in plan.constants], 4), "", "constant", 0, 0.0, "constant")
        )
    field = None
    if plan.basis is not None:
        heads, vectors = _renumbered(heads, plan.basis.vectors, count)
        field = Field(vectors, plan.basis.transform, Calibration(np.zeros(vectors.shape[1]), NO_CALIBRATION))
    blank = Report((), (), np.empty(0), np.empty(0))
    model = Model(data.inputs, data.outputs, tuple(heads), blank, field, data.classes, data.flat)
    values = np.hstack(columns)
    rows = np.arange(len(values)) if field is None else np.flatnonzero(~np.isnan(values).any(axis=1))
    rows = rows[~np.isnan(values[rows]).all(axis=1)][: max(REPORT_VALUES // count, 200)]
    with np.errstate(all="ignore"):
        predicted = model.combine(values[rows])
    if data.classes is None:
        report = _errors(plan, predicted, rows)
    else:
        report = _class_errors(plan, predicted, rows, searches[0].result.floor)
    if field is not None:
        field = _calibrated_field(model, field, plan, predicted, rows)
    read = {j for head in heads for j in head.inputs.columns.tolist()}
    report = replace(
        report,
        heads=tuple(told),
        validation=_validation([search for _, search in pairs]),
        seconds=seconds,
        finished=finished,
        disconnected=tuple(name for j, name in enumerate(data.inputs.names) if j not in read),
        suspect_rows=_suspects(plan, pairs),
        notes=(*data.notes, *report.notes, *_notes(plan, pairs, field)),
        history=(*history[:-1], (model.n_links, report.overall)),
    )
    return replace(model, report=report, field=field)


def _useful(part: Part, search: Search, outputs: int) -> bool:
    """A component that is no better known than its mean is noise, and leaves the basis. The first always stays."""
    best = search.result  # measured afresh, since a search voids its scores when the rows that count change
    return part.slots[0] <= outputs or search.job.tempered(best.unseen, best.target) < 0.97


def _renumbered(heads: list[Head], vectors: Array, outputs: int) -> tuple[list[Head], Array]:
    """Drop the basis vectors that no head serves."""
    slots = np.unique(np.concatenate([np.arange(outputs), *(head.outputs.columns for head in heads)]))
    heads = [replace(h, outputs=replace(h.outputs, columns=np.searchsorted(slots, h.outputs.columns))) for h in heads]
    return heads, vectors[slots[outputs:] - outputs]


def _constant_head(constants: dict[int, float]) -> Head:
    count, nothing = len(constants), np.empty(0, dtype=int)
    network = linear_network(0, count)
    stack = Stack.measured(network.with_mask(~network.mask), np.empty((1, 0)))
    outputs = Transform(
        np.array(list(constants)), (Direct(),) * count, Normalizer(np.array(list(constants.values())), np.ones(count))
    )
    return Head.of(Transform.identity(nothing), (stack,), outputs, Calibration(np.zeros(count), NO_CALIBRATION))


def _head(part: Part, search: Search) -> tuple[Head, Array]:
    """The head, and its normalized outputs on unseen rows."""
    job, blend, unseen = search.job, search.result, search.result.corrected(search.job)
    features = _features(blend.fits, keep_all=part.design is not None)
    x = job.x[: max(200, min(20_000, 2_000_000 // (len(features) + 1))), features]
    stacks = tuple(_stack(fit, features, x) for fit in blend.fits)
    outputs = replace(part.ending or job.targets[blend.target], columns=part.slots)
    blank = Calibration(np.zeros(len(outputs)), NO_CALIBRATION)
    head = Head.of(job.features.transform.select(features), stacks, outputs, blank)
    rows = job.known(unseen)[:CALIBRATION_ROWS]
    if not job.regression:
        scale = np.full(len(outputs), 1 / job.temperature(unseen[rows], rows))
        return replace(head, outputs=replace(outputs, normalizer=Normalizer(0 * scale, scale))), unseen
    wrong = unseen[rows] - job.targets[blend.target].forward(job.y[rows])
    if blend.fits[0].fold is None:
        # At a training row the head is surer than it would be had it not seen the row, so take the fits' own record.
        within = np.mean([np.asarray(fit.doubt)[rows, None] for fit in blend.fits], axis=0)
        doubt = within + np.var([np.asarray(fit.unseen)[rows] for fit in blend.fits], axis=0)
        if job.split.unaudited:  # too few rows to show the region's errors by themselves
            wrong *= max(blend.magnification(job), 1)
    else:
        # Members agree more on rows that they trained on than they will on new ones, where they agree more than
        # the two recipes behind `scatter` did. So go halfway between the two.
        doubt = head.mixture.moments(job.x[np.ix_(rows, features)])[1]
        doubt *= max(blend.scatter * np.mean(wrong**2) / (doubt.mean() + 1e-300), 1.0) ** 0.5
    return _pinned(replace(head, calibration=calibrate(wrong, doubt)), job.y, unseen)


def _as_expected(search: Search, predicted: Array) -> Array:
    """Physical predictions of unseen rows, moved so that they miss by the error that is expected on new ones."""
    job, factor = search.job, search.result.magnification(search.job)
    if factor == 1:
        return predicted
    moved = job.judge.inverse(job.judged + factor * (job.judge.forward(predicted) - job.judged))
    return np.where(np.isfinite(moved) & (job.weight[:, None] > 0), moved, predicted)  # a failed run's miss is certain


def _features(fits: Sequence[Fit], keep_all: bool) -> Array:
    """The features that the fits read."""
    return fits[0].features if keep_all else np.unique(np.hstack([f.features[live_inputs(f.network)] for f in fits]))


def _stack(fit: Fit, features: Array, x: Array) -> Stack:
    """The fit as a stack that reads the head's features x."""
    network, samples = with_inputs(fit.network, fit.features, features), fit.directions
    if samples is not None:
        size = fit.plain.weights.size
        moved = [rewired(fit.plain, fit.features, features, samples[:, -size:].T).T]
        if network.unwarped()[1].any():
            moved.insert(0, samples[:, :-size] @ (fit.features[:, None] == features))
        samples = np.hstack(moved)
    return Stack.measured(network, x, samples)


def _pinned(head: Head, y: Array, unseen: Array) -> tuple[Head, Array]:
    """Make the constant outputs of a shared network exact, by cutting their links and shifting what remains."""
    constant = is_constant(y)
    if not constant.any():
        return head, unseen
    stacks = []
    for stack in stacks_of(head):
        mask = stack.network.mask.copy()
        stack.network.matrices(mask)[-1][constant] = False
        stacks.append(replace(stack, network=stack.network.with_mask(mask), samples=stack.samples * mask))
    at_rest, old = stacks[0].network(np.zeros((1, len(head.inputs))))[0], head.outputs
    maps = tuple(Direct() if pinned else m for pinned, m in zip(constant, old.maps))
    scale = np.where(constant, np.abs(y[0]) + (y[0] == 0), old.normalizer.scale)
    outputs = Transform(
        old.columns, maps, Normalizer(np.where(constant, y[0] - at_rest * scale, old.normalizer.shift), scale)
    )
    calibration = replace(head.calibration, floor=head.calibration.floor * ~constant)
    return Head.of(head.inputs, tuple(stacks), outputs, calibration), np.where(constant, at_rest + 0 * unseen, unseen)


def calibrate(wrong: Array, doubt: Array) -> Calibration:
    """Choose the floor that gives the narrowest intervals at equal coverage, and record the quantiles under it."""
    wrong, typical = np.abs(wrong), rms(wrong, axis=0) + 1e-300
    natural = np.sqrt(np.median(doubt, axis=0)) if doubt.any() else typical
    # A finite sample covers a new row less often than its own rows, by about one row's share.
    levels = np.minimum(COVERAGES * (1 + 1 / len(wrong)), 1)

    def width(floor: Array) -> float:
        spread = np.sqrt(floor**2 + doubt)
        return float(np.mean(wrong / spread) * np.exp(np.mean(np.log(spread / typical))))

    floors = [np.maximum(natural, 1e-3 * typical) * size for size in (0.3, 1, 2, 4)] if doubt.any() else [typical]
    floor = min(floors, key=width)
    return Calibration(floor, np.quantile(wrong / np.sqrt(floor**2 + doubt), levels))


def _calibrated_field(model: Model, field: Field, plan: Plan, predicted: Array, rows: Array) -> Field:
    rows, predicted = rows[: 10**6 // len(field.outputs) + 50], predicted[: 10**6 // len(field.outputs) + 50]
    with np.errstate(all="ignore"):
        wrong = np.nan_to_num(field.outputs.forward(predicted) - field.outputs.forward(plan.data.y[rows]))
    floor = rms(wrong, axis=0) + 1e-300
    spread = np.sqrt(floor**2 + model.field_variance(plan.data.x[rows]))
    return replace(field, calibration=Calibration(floor, np.quantile(np.abs(wrong) / spread, COVERAGES)))


def _errors(plan: Plan, predicted: Array, rows: Array) -> Report:
    y, weight = plan.data.y, plan.data.weight[rows, None]
    shared = {} if plan.basis is None else dict.fromkeys(plan.basis.transform.columns.tolist(), plan.basis.scale)
    scale = ErrorScale.fit(y, [shared.get(j) for j in range(y.shape[1])])
    error = scale.error(predicted, y[rows], weight[:, 0])
    error[list(plan.constants)] = 0
    rmse = known_rms(np.clip(predicted - y[rows], -1e300, 1e300), weight[:, 0])
    return Report(plan.data.outputs.names, scale.names, error, rmse)


def _class_errors(plan: Plan, probabilities: Array, rows: Array, floor: float) -> Report:
    y, weight = plan.data.y[rows], plan.data.weight[rows]
    error = np.average(probabilities.argmax(axis=1) != y.argmax(axis=1), weights=weight)
    rmse = np.sqrt(np.average(((probabilities - y) ** 2).mean(axis=1), weights=weight))
    unchecked = [name for name, count in zip(plan.data.outputs.names, y.sum(axis=0)) if not count]
    notes = [f"Too few rows to validate the class {listing(unchecked)}."] if unchecked else []
    return Report(("class",), ("share wrong",), np.array([max(error, floor)]), np.array([rmse]), notes=tuple(notes))


def _told(plan: Plan, part: Part, search: Search, head: Head) -> HeadReport:
    mapped: dict[str, dict[object, None]] = {}  # each column once, though the stacks may bend it differently
    for j, m in zip(head.inputs.columns.tolist(), head.inputs.maps):
        mapped.setdefault(m.name, {})[plan.data.inputs.names[j]] = None
    inputs = "; ".join(f"{name}({listing(list(names), 8)})" for name, names in mapped.items())
    inputs += ", warped" * any(stack.network.unwarped()[1].any() for stack in stacks_of(head))
    outputs = "/".join(dict.fromkeys(m.name for m in head.outputs.maps))
    shapes = [str(fit.network) for fit in search.result.fits]
    network = " + ".join(f"{shapes.count(s)} x {s}".removeprefix("1 x ") for s in dict.fromkeys(shapes))
    maps = inputs if plan.data.classes is not None else f"{inputs} -> {outputs}"
    return HeadReport(part.serves, maps, network, head.n_links, search.seconds, search.reason or "unfinished")


def _validation(searches: Sequence[Search]) -> str:
    ways = [s.job.split.description for s in searches if s.result.fits[0].fold is not None]
    if audits := [s.job.split.audit.sum() for s in searches if s.result.fits[0].fold is None]:
        ways.insert(0, "leave-one-out" + (f", audited on {max(audits)} rows held out" if max(audits) else ""))
    return "; ".join(dict.fromkeys(ways)) or "none needed"


def _suspects(plan: Plan, pairs: Sequence[tuple[Part, Search]]) -> tuple[int, ...]:
    """The rows that an output set aside. In a field, a run that failed shows in more than one component."""
    votes = np.zeros(len(plan.data.x))
    for part, search in pairs:
        alone = part.slots[0] < len(plan.data.outputs) or len(pairs) == 1
        votes[part.rows] += ((search.job.weight == 0) & (part.job.weight > 0)) * (1 if alone else 0.5)
    return tuple(np.sort(plan.data.origin[votes >= 1]).tolist())


def _notes(plan: Plan, pairs: Sequence[tuple[Part, Search]], field: Field | None) -> list[str]:
    notes = []
    x = plan.data.x[:2000, :WIDE]
    levels = [
        plan.data.inputs.names[j] for j, p in enumerate(x.T) if 2 < len(np.unique(p)) <= min(FEW_LEVELS, len(x) / 10)
    ]
    if levels and plan.data.classes is None:
        notes.append(f"Only a few levels of {listing(levels)} were run, so the error between levels is not validated.")
    if field is not None:
        notes.append(f"{len(field.outputs)} outputs share a basis of {len(field.basis)} components.")
    if noisy := [part.serves for part, search in pairs if search.noisy and part.slots[0] < len(plan.data.outputs)]:
        notes.append(
            f"Noise, not the model, limits {listing(noisy)}: different networks end at the same error. "
            "That may also be an input that is missing, or detail finer than the rows resolve."
        )
    return notes
