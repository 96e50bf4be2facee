"""Going on from a recorded model: what the new build takes over from it, and what it may not change."""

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
) -> tuple[Model | None, Settings]:
    """Return the model to go on from, if any, and the settings completed by those that it was built with."""
    check_flag("freeze_structure", frozen)
    if not checkpoint:
        if frozen or number != -1:
            name = "freeze_structure" if frozen else "start_build_from_model_number"
            raise ValueError(f"{name} has no effect without checkpoint_to_start_build_from")
        return None, settings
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
    inherited = [name for name in (*kept, "inputs", "outputs") if getattr(settings, name) is None]
    return model, replace(settings, **{name: getattr(stored, name) for name in inherited})


def _listed(value: Any) -> Any:
    """Sequences of any kind as lists, so that they compare by content."""
    return [_listed(entry) for entry in value] if isinstance(value, list | tuple | range | np.ndarray) else value


def _modelled(column: Column) -> Column:
    """The column without what concerns only its range."""
    return replace(column, out_of_sample=None, phys_bounds_mode="empirical")
