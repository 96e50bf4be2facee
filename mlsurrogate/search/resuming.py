"""The plan for going on from a stored model: its heads, maps and normalizers stay, and its stacks are the start."""

from dataclasses import replace

import numpy as np

from ..core import CrossEntropy, Transform
from ..core.arrays import Array
from ..core.maps import AbsLog, Logit, Sign
from ..core.normalizers import is_constant
from ..model import Head, Model
from ..model.parts import stacks_of
from ..training import LevenbergMarquardt, Progress, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.ridge import Ridge
from .fields import Basis, field_scale
from .fitting import Fit
from .growth import MOST_LINKS
from .job import Job
from .kriging import PROCESS
from .mapping import Features, input_features
from .plan import Plan
from .surgery import activations


def add_stored_heads(plan: Plan, model: Model, frozen: bool) -> None:
    data, table = plan.data, plan.data.y
    natural = input_features(data.x, data.inputs, data.given_inputs, plan.settings, probe=False).transform
    if model.field is not None:
        outputs = model.field.outputs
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
        absent = natural.select(np.flatnonzero(~np.isin(natural.columns, head.inputs.columns)))
        features = Features.only(head.inputs if frozen or plan.design else Transform.joined([head.inputs, absent]))
        _add_head(plan, told.serves, head, features, y)
        job = plan.parts[-1].job
        trainer = _trainer(plan, job, head)
        fold = None if job.split.leave_one_out and not isinstance(trainer, FirstOrder) else 0
        error = model.report.error[slots[slots < len(data.outputs)] if data.classes is None else 0].max(initial=0.0)
        starts = (Progress(stack.network, 0) for stack in stacks_of(head))
        origin = tuple(
            Fit(np.arange(len(head.inputs)), 0, trainer, start, fold, score=float(error)) for start in starts
        )
        plan.parts[-1] = replace(plan.parts[-1], origin=origin, design=plan.design)


def _add_head(plan: Plan, serves: str, head: Head, features: Features, y: Array) -> None:
    slots, maps = head.outputs.columns, head.outputs.maps
    if maps == (Sign(),) or (maps == (Logit(),) and np.isin(y[~np.isnan(y)], (0, 1)).all()):
        plan.add_binary(serves, int(slots[0]), features, maps[0])
    elif plan.data.classes is not None:
        plan.add(serves, slots, y, features, [Transform.identity(slots)], CrossEntropy())
    else:
        target = replace(head.outputs, columns=np.arange(len(slots)))
        _check_domain(target, y, (serves,) * len(slots))
        plan.add(serves, slots, np.where([isinstance(m, AbsLog) for m in maps], np.abs(y), y), features, [target])


def _trainer(plan: Plan, job: Job, head: Head) -> Trainer:
    """One that suits the stored stacks, and is gentle enough not to undo them."""
    network, settings = stacks_of(head)[0].network.unwarped()[0], plan.settings
    solved = len(network.layers) == 1 or activations(network) == PROCESS
    if solved and plan.design is None and plan.data.classes is None:
        return Ridge()
    if settings.trainer is not None:
        return settings.trainer
    if job.regression and network.weights.size <= MOST_LINKS:
        return LevenbergMarquardt(initial_penalty=1e-8 * settings.initial_beta_reg)
    return Soap(step_size=0.005, regularization=0.05, batch_size=128)


def _check_domain(transform: Transform, table: Array, names: tuple[str, ...]) -> None:
    for m, entries in transform.by_map.items():
        p = table[:, transform.columns[entries]]
        if (bad := ~m.accepts(p) & ~np.isnan(p)).any():
            row, i = np.argwhere(bad)[0]
            raise ValueError(
                f"the model to resume has a {m.name} map for {names[transform.columns[entries[i]]]!r}, which cannot "
                f"take the new value {p[row, i]:g}; build afresh, or remove such rows"
            )
