"""What a build tells: each output's error, each head in words, and how it was all validated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.arrays import Array, blocks
from ..core.text import listing
from ..model import ErrorScale, Head, HeadReport, Member, Model, Process, Report, Selection, Stack
from ..model.errors import known_rms
from .plan import Part, Plan
from .state import Search

Pairs = Sequence[tuple[Part, Search]]


def report(plan: Plan, pairs: Pairs, model: Model, predicted: Array, rows: Array) -> Report:
    """`predicted` holds the model's outputs at these rows, as if it had not been trained on them."""
    data = plan.data
    errors = (
        _errors(plan, pairs, predicted, rows) if data.classes is None else _class_errors(plan, pairs, predicted, rows)
    )
    heads = [_in_words(plan, part, search, head) for (part, search), head in zip(pairs, model.heads)]
    if plan.constants:
        serves = listing([data.outputs.names[j] for j in plan.constants], 4)
        heads.append(HeadReport(serves, "", "constant", 0, 0.0, "constant"))
    read = model.connected
    return replace(
        errors,
        heads=tuple(heads),
        validation=_validation(pairs),
        disconnected=tuple(name for j, name in enumerate(data.inputs.names) if j not in read),
        suspect_rows=data.suspects,
        derivatives=data.derivatives,
        notes=(*data.notes, *errors.notes, *_layout_notes(plan, pairs), *_other_notes(plan, pairs, model)),
    )


def _errors(plan: Plan, pairs: Pairs, predicted: Array, rows: Array) -> Report:
    y, weight = plan.data.y, plan.data.weight[rows]
    shared = {} if plan.basis is None else dict.fromkeys(plan.basis.transform.columns.tolist(), plan.basis.scale)
    error, rmse, names = np.empty(y.shape[1]), np.empty(y.shape[1]), list[str]()
    for block in blocks(y.shape[1], 2**20 // len(y) + 1):
        scale = ErrorScale.fit(y[:, block], [shared.get(j) for j in range(block.start, block.stop)])
        error[block] = scale.error(predicted[:, block], y[rows, block], weight)
        rmse[block] = known_rms(np.clip(predicted[:, block] - y[rows, block], -1e300, 1e300), weight)
        names += scale.names
    error[list(plan.constants)] = 0
    served = np.concatenate([np.empty(0, dtype=int), *(part.slots for part, _ in pairs)])
    for part, search in pairs:
        if (
            search.problem.regression
            and part.slots[0] < len(error)
            and np.isin(served, part.slots).sum() == len(part.slots)
        ):
            rmse[part.slots] = search.validator.physical_error(search.result.estimate)
    return Report(plan.data.outputs.names, tuple(names), error, rmse)


def _class_errors(plan: Plan, pairs: Pairs, probabilities: Array, rows: Array) -> Report:
    y, weight = plan.data.y[rows], plan.data.weight[rows]
    rmse = np.sqrt(np.average(((probabilities - y) ** 2).mean(axis=1), weights=weight))
    unchecked = [name for name, count in zip(plan.data.outputs.names, y.sum(axis=0)) if not count]
    notes = [f"Too few rows to validate the class {listing(unchecked)}."] if unchecked else []
    return Report(("class",), ("share wrong",), np.array([pairs[0][1].error]), np.array([rmse]), notes=tuple(notes))


def _in_words(plan: Plan, part: Part, search: Search, head: Head) -> HeadReport:
    mapped: dict[str, list[str]] = {}
    for j, m in zip(head.inputs.columns.tolist(), head.inputs.maps):
        mapped.setdefault(m.name, []).append(plan.data.inputs.names[j])
    inputs = "; ".join(f"{name}({listing(list(dict.fromkeys(names)), 8)})" for name, names in mapped.items())
    inputs += ", warped" if any(map(_warps, head.members)) else ""
    outputs = "/".join(dict.fromkeys(m.name for m in head.outputs.maps))
    maps = inputs if plan.data.classes is not None else f"{inputs} -> {outputs}"
    return HeadReport(part.serves, maps, str(head.mixture), head.n_links, search.seconds, search.reason or "unfinished")


def _warps(member: Member) -> bool:
    if isinstance(member, Selection):
        return _warps(member.member)
    if isinstance(member, Process):
        return bool(member.covariance.rates.any())
    return isinstance(member, Stack) and bool(member.network.unwarped()[1].any())


def _validation(pairs: Pairs) -> str:
    ways = [
        "leave-one-out" if fit.candidate.fold is None else search.validator.split.description
        for _, search in pairs
        for fit in search.result.fits
    ]
    return "; ".join(dict.fromkeys(ways)) or "none needed"


def _layout_notes(plan: Plan, pairs: Pairs) -> list[str]:
    layout, names = plan.data.layout, plan.data.inputs.names
    notes = []
    if layout.description:
        limiting: dict[str, list[str]] = {}
        for part, search in pairs:
            if (partition := search.result.estimate.partition) and part.slots[0] <= len(plan.data.outputs):
                column = layout.box.columns[layout.axes[partition - 1].columns[0]]
                limiting.setdefault(names[column], []).append(part.serves)
        limits = [f"the spacing of {axis} limits {listing(served, 4)}" for axis, served in limiting.items()]
        whole = ", which were left out whole to validate" if any(s.validator.by_formula for _, s in pairs) else ""
        notes.append("; ".join([f"The rows form {layout.description}{whole}", *limits]) + ".")
    reasons: dict[str, dict[str, None]] = {}
    for boundary in plan.region.boundaries:
        reasons.setdefault(boundary.reason, {}).update(dict.fromkeys(names[j] for j in boundary.inputs.columns))
    return notes + [f"Flagged: values of {listing(list(columns), 8)} {reason}." for reason, columns in reasons.items()]


def _other_notes(plan: Plan, pairs: Pairs, model: Model) -> list[str]:
    notes = []
    if model.field is not None:
        notes.append(f"{len(model.field.outputs)} outputs share a basis of {len(model.field.basis)} components.")
    if noisy := [part.serves for part, search in pairs if part.slots[0] < len(plan.data.outputs) and _noisy(search)]:
        notes.append(
            f"Noise, not the model, limits {listing(noisy)}: different kinds of fit end at the same error. "
            "That may also be an input that is missing, or detail finer than the rows resolve."
        )
    return notes


def _noisy(search: Search) -> bool:
    at_rows = search.result.estimate.at_rows
    close = [fit for fit in search.pool if fit.estimate.at_rows < 1.15 * at_rows]
    alike = {type(fit.members[0]) for fit in close if fit.fitted > 0.2 * at_rows}  # an interpolant shows no noise
    return search.problem.regression and at_rows > search.tuning.rough and len(alike) > 1 and len(search.problem) >= 50
