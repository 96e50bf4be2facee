"""Going on from a recorded model: what the new build takes over from it, and what it may not change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import Column
from ..core.choices import check_flag
from ..data import SETTING_NAMES, Settings
from ..model import Model
from . import checkpoints, surrogates
from .folder import PathLike

NORMALISATION = tuple(name for name in SETTING_NAMES if name.startswith(("inputs_", "outputs_")))
ONLY_FOR_NEW_NETWORKS = ("activation", "initializer", "initial_beta_reg", "disconnect_inputs_if_possible")


def starting_point(
    checkpoint: PathLike | None, number: int, frozen: bool, settings: Settings, classify: bool
) -> tuple[Model | None, Settings, list[dict[str, str]]]:
    """Return the model to go on from, if any, and the settings completed by those that it was built with.

    Last come the policies of its inputs and of its outputs that no setting holds.
    """
    check_flag("freeze_structure", frozen)
    if not checkpoint:
        if frozen or number != -1:
            name = "freeze_structure" if frozen else "start_build_from_model_number"
            raise ValueError(f"{name} has no effect without checkpoint_to_start_build_from")
        return None, settings, [{}, {}]
    if frozen and not settings.final_learning:
        raise ValueError("freeze_structure leaves only the final learning to do, but final_learning is False")
    model, stored = surrogates.load(checkpoints.pick(checkpoint, number))
    if classify != (model.classes is not None):
        kind = "Regressor" if classify else "Classifier"
        raise ValueError(f"{checkpoint} was recorded by a {kind}, so only a {kind} can resume it")
    if frozen and 0 < settings.links_maximum_number < model.n_links:
        raise ValueError(f"with freeze_structure, links_maximum_number needs a minimum of {model.n_links}")
    kept = [*NORMALISATION, "layers", "paths"]
    if stored.layers is not None:
        kept += ["activation", "initializer"]
    if frozen:
        kept += ONLY_FOR_NEW_NETWORKS
    for name in kept:
        if _listed(getattr(settings, name)) not in (getattr(Settings, name), _listed(getattr(stored, name))):
            raise ValueError(
                f"a resumed build keeps the stored {name}={getattr(stored, name)!r}; leave it out, or build afresh"
            )
    for side in ("inputs", "outputs"):
        before = {column.name: _modelled(column) for column in stored.columns(side)}
        for column in map(_modelled, settings.columns(side)):
            if column not in (Column(column.name), before.get(column.name)):
                raise ValueError(
                    f"a resumed build keeps the stored map and normalizer of {column.name!r}; change only its "
                    "out_of_sample and phys_bounds_mode, or build afresh"
                )
    inherited = [name for name in (*kept, "inputs", "outputs", "out_of_sample") if getattr(settings, name) is None]
    completed = {name: getattr(stored, name) for name in inherited}
    for side in ("inputs", "outputs"):
        if side not in completed:
            completed[side] = _with_stored_policies(getattr(settings, side), stored.columns(side))
    edited = [_edited_policies(model, stored, settings, side) for side in ("inputs", "outputs")]
    return model, replace(settings, **completed), edited


def _edited_policies(model: Model, stored: Settings, settings: Settings, side: str) -> dict[str, str]:
    """By column, the policies that were changed by hand in model.toml, unless the new settings name another."""
    if settings.out_of_sample not in (None, stored.out_of_sample) or (side == "outputs" and model.classes is not None):
        return {}
    ranges = getattr(model, side)
    built = {column.name: column.out_of_sample for column in stored.columns(side)}
    wanted = {column.name: column.out_of_sample for column in settings.columns(side)}
    named = {name for name, policy in wanted.items() if policy not in (None, built.get(name))}
    policies = zip(ranges.names, ranges.policies.tolist())
    return {name: own for name, own in policies if own != (built.get(name) or stored.policy) and name not in named}


def _with_stored_policies(entries: Sequence[Column | str], stored: list[Column]) -> list[Column | str]:
    """The user's columns, with the stored policy and range of each for which they name none."""
    before = {column.name: column for column in stored if column != Column(column.name)}
    completed: list[Column | str] = []
    for entry in entries:
        column = Column(entry) if isinstance(entry, str) else entry
        if (old := before.get(column.name)) is not None:
            bounds = old.phys_bounds_mode if column.phys_bounds_mode == "empirical" else column.phys_bounds_mode
            entry = replace(old, out_of_sample=column.out_of_sample or old.out_of_sample, phys_bounds_mode=bounds)
        completed.append(entry)
    return completed


def _listed(value: Any) -> Any:
    """Sequences of any kind as lists, so that they compare by content."""
    return [_listed(entry) for entry in value] if isinstance(value, list | tuple | range | np.ndarray) else value


def _modelled(column: Column) -> Column:
    """The column without what concerns only its range."""
    mode = None if column.normalization_mode == "gaussian" else column.normalization_mode  # which is the default
    return replace(column, out_of_sample=None, phys_bounds_mode="empirical", normalization_mode=mode)
