"""Going on from a stored model: its heads, maps and normalizers stay, and its members are the start."""

from dataclasses import dataclass, replace

import numpy as np

from ..core import CrossEntropy, Transform
from ..core.arrays import Array
from ..core.maps import AbsLog, Logit, Sign
from ..core.normalizers import is_constant
from ..data.dataset import Dataset
from ..data.geometry import nearest
from ..model import Chain, Head, Member, Model, Polynomial, Process, Selection, Stack, Sum
from ..model.teaching import draw_rows
from ..training import LevenbergMarquardt, Progress, Soap
from .fields import Basis, field_scale
from .fitting import Candidate
from .mapping import Features, input_features
from .plan import Plan
from .recipes import Expansion, Kriging, Lesson, Linear, Outcome, Recipe
from .refinement import MOST_LINKS
from .stacks import ALL, Descent

TAUGHT_ROWS = 1500
TAUGHT_VALUES = 4_000_000
UNCOVERED = 0.1  # of the stored model's region, from which the new rows cannot stand in for the old


@dataclass(frozen=True, eq=False)
class Kept(Recipe):
    """A stored member as it is."""

    member: Member
    onward: Recipe

    def train(self, lesson: Lesson) -> Outcome:
        return Outcome(self.member, self.onward, len(lesson.samples), 0.0, "")


def with_old_skill(data: Dataset, model: Model, rng: "np.random.Generator") -> Dataset:
    """Add rows that the stored model labels itself, wherever it answers and the new rows do not reach.

    The resumed model answers for both, and would otherwise forget one of them unnoticed.
    """
    count = max(min(TAUGHT_ROWS, TAUGHT_VALUES // (data.x.shape[1] + data.y.shape[1])), 200)
    x = _answered_rows(model, data, count, rng)
    box, unit = data.layout.box, data.layout.unit[:5000]
    with np.errstate(all="ignore"):
        drawn = np.nan_to_num(box.forward(x), nan=-1e3).clip(-1e3, 1e3)
    margin = min(10 / len(data.x), 0.25)
    uncovered = (np.abs(drawn - 0.5) > 0.5 + margin).any(axis=1)
    uncovered |= ((x != data.x[0]) & is_constant(data.x) & (model.inputs.low < model.inputs.high)).any(axis=1)
    if len(box):
        own = np.arange(min(len(unit), 500))
        spacing = nearest(unit[own], unit, apart=(data.layout.groups[own], data.layout.groups[: len(unit)]))[1]
        uncovered |= nearest(drawn, unit)[1][:, 0] > 2 * max(np.quantile(spacing, 0.95), data.layout.query_distance)
    if not len(x) or uncovered.mean() < UNCOVERED:
        return data
    y = model.raw(x[uncovered])
    y = y if model.classes is None else np.eye(y.shape[1])[y.argmax(axis=1)]
    finite = np.isfinite(y).all(axis=1)
    note = (
        f"The new rows cover only part of the stored model's ranges, so it labelled {finite.sum()} rows for the rest."
    )
    return data.extended(x[uncovered][finite], y[finite], note, rng)


def _answered_rows(model: Model, data: Dataset, count: int, rng: "np.random.Generator") -> Array:
    x = draw_rows(model, count)
    # Chance never hits the very level of an input that has only two.
    for j in np.flatnonzero(((data.x == model.inputs.low) | (data.x == model.inputs.high)).all(axis=0)):
        if any(boundary.excludes and j in boundary.inputs.columns for boundary in model.region):
            x[:, j] = rng.choice([model.inputs.low[j], model.inputs.high[j]], len(x))
    return x


def _keep_boundaries(plan: Plan, model: Model) -> None:
    """What the stored model did not answer for stays flagged, unless a new run gave a result there."""
    found = {(new.reason, new.centres.tobytes(), *new.inputs.columns) for new in plan.region.boundaries}
    kept = [old for old in model.region if (old.reason, old.centres.tobytes(), *old.inputs.columns) not in found]
    obtained = plan.data.x[~np.isnan(plan.data.y).all(axis=1)]
    kept = [old for old in kept if old.excludes and not old.beyond(obtained).any()]
    plan.region = replace(plan.region, boundaries=(*plan.region.boundaries, *kept))


def add_stored_heads(plan: Plan, model: Model, frozen: bool) -> None:
    data, table = plan.data, plan.data.y
    _keep_boundaries(plan, model)
    natural = input_features(data.x, data.inputs, data.given_inputs, plan.settings, probe=False)
    if model.field is not None:
        outputs = replace(model.field.outputs, limits=None)
        _check_domain(outputs, data.y, data.outputs.names)
        plan.basis = Basis(outputs, model.field.basis, field_scale(data.y[:, outputs.columns]))
        table = np.hstack([data.y, plan.basis.coefficients(data.y)])
    for head, told in zip(model.heads, model.report.heads):
        slots, y = head.outputs.columns, table[:, head.outputs.columns]
        if not head.n_links and is_constant(y).all():
            plan.constants.update(zip(slots.tolist(), np.nanmax(y, axis=0).tolist()))
            continue
        _check_domain(head.inputs, data.x, data.inputs.names)
        # New data may need an input that the stored head does not read.
        absent = natural.transform.select(np.flatnonzero(~np.isin(natural.transform.columns, head.inputs.columns)))
        inputs = head.inputs if frozen or plan.architecture else Transform.joined([head.inputs, absent])
        warps = np.isin(inputs.columns, natural.transform.columns[natural.warps])
        _add_head(plan, told.serves, head, Features.of(inputs, warps), y)
        part = plan.parts[-1]
        old_errors = model.report.error[slots[slots < len(data.outputs)] if data.classes is None else 0]
        old_error = float(old_errors.max(initial=0.0))
        if slots[0] >= len(data.outputs) and data.taught:  # the field's error, in equal parts for its components
            variances = np.nanvar(table[:, len(data.outputs) :], axis=0)
            old_error = min(model.report.overall * np.sqrt(variances.mean() / (np.nanvar(y) + 1e-300)), 0.9)
        validator = replace(part.validator, floor=max(part.validator.floor, old_error if data.taught else 0.0))
        only_stacks = plan.settings.activation is not None and not frozen
        kept = [i for i, member in enumerate(head.members) if _is_stack(member) or not only_stacks]
        regression = part.validator.problem.regression
        origin = tuple(_stored(plan, head.members[i], len(head.inputs), regression, old_error) for i in kept)
        weights = head.weights[kept] / head.weights[kept].sum()
        plan.parts[-1] = replace(
            part, validator=validator, origin=origin, origin_weights=weights, architecture=plan.architecture
        )


def _is_stack(member: Member) -> bool:
    return isinstance(member.member if isinstance(member, Selection) else member, Stack)


def _stored(plan: Plan, member: Member, inputs: int, regression: bool, error: float) -> Candidate:
    """A stored member may have been trained on the new rows, so its old error is the least that it has."""
    features = np.arange(inputs)
    if isinstance(member, Selection):
        features, member = member.entries, member.member
    return Candidate("stored", Kept(member, _onward(plan, member, regression)), features, 0, fold=0, least=error)


def _onward(plan: Plan, member: Member, regression: bool) -> Recipe:
    """A recipe that keeps the member's structure, and is gentle enough not to undo it."""
    settings = plan.settings
    if isinstance(member, Polynomial):
        return Expansion(terms=member.terms, rows=ALL)
    if isinstance(member, Sum) and isinstance(member.parts[0], Polynomial):
        rest = _onward(plan, member.parts[1], regression)
        return replace(rest, base=member.parts[0]) if isinstance(rest, Kriging) else rest
    if isinstance(member, Process):
        covariance = member.covariance
        return Kriging(
            covariance.kernel,
            covariance.shares is not None,
            trend=member.has_trend,
            start=covariance,
            rows=len(member.weights),
        )
    if isinstance(member, Chain):
        raise ValueError("a build cannot go on from a model that learned from coarser runs; build afresh with all runs")
    if not isinstance(member, Stack):
        raise ValueError(f"a build cannot go on from a member of the kind {member.kind!r}; build afresh")
    network = member.network
    if len(network.layers) == 1 and network.mask.all() and plan.architecture is None and regression:
        return Linear()
    trainer = Soap(step_size=0.005, regularization=0.05, batch_size=128)
    precise = LevenbergMarquardt(initial_penalty=1e-8 * settings.initial_beta_reg)
    ours = precise if regression and network.weights.size <= MOST_LINKS else trainer
    return Descent(settings.trainer or ours, Progress(network, 0))


def _add_head(plan: Plan, serves: str, head: Head, features: Features, y: Array) -> None:
    slots, maps = head.outputs.columns, head.outputs.maps
    if maps == (Sign(),) or (maps == (Logit(),) and np.isin(y[~np.isnan(y)], (0, 1)).all()):
        plan.add_binary(serves, int(slots[0]), features, maps[0])
    elif plan.data.classes is not None:
        plan.add(serves, slots, y, features, [Transform.identity(slots)], CrossEntropy())
    else:
        target = replace(head.outputs, columns=np.arange(len(slots)), limits=None)
        _check_domain(target, y, (serves,) * len(slots))
        plan.add(serves, slots, np.where([isinstance(m, AbsLog) for m in maps], np.abs(y), y), features, [target])


def _check_domain(transform: Transform, table: Array, names: tuple[str, ...]) -> None:
    for m, entries in transform.by_map.items():
        p = table[:, transform.columns[entries]]
        if (bad := ~m.accepts(p) & ~np.isnan(p)).any():
            row, i = np.argwhere(bad)[0]
            raise ValueError(
                f"the model to resume has a {m.name} map for {names[transform.columns[entries[i]]]!r}, which cannot "
                f"take the new value {p[row, i]:g}; build afresh, or remove such rows"
            )
