"""Settings as TOML values, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ..core import Column
from ..data import Settings
from ..training import TRAINERS, Trainer


def plain_label(label: Any) -> Any:
    """A class as a value that TOML can hold."""
    label = label.item() if isinstance(label, np.generic) else label
    if type(label) not in (str, int, float, bool):
        raise TypeError(
            f"the label {label!r} cannot be saved without pickle; use strings, numbers or booleans as labels"
        )
    return label


def plain(value: Any) -> Any:
    """The settings, or one of their values. What is None is left out."""
    if isinstance(value, Settings | Trainer | Column):
        table = {f.name: plain(getattr(value, f.name)) for f in fields(value) if getattr(value, f.name) is not None}
        return {"kind": type(value).__name__, **table} if isinstance(value, Trainer) else table
    if isinstance(value, Mapping):
        return [[plain_label(key), float(weight)] for key, weight in value.items()]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float) else [plain(entry) for entry in value]


def settings_from(table: Mapping[str, Any]) -> Settings:
    values = dict(table)
    for side in ("inputs", "outputs"):
        if side in values:
            values[side] = [entry if isinstance(entry, str) else Column(**entry) for entry in values[side]]
    if "trainer" in values:
        options = dict(values["trainer"])
        kind = TRAINERS.get(options.pop("kind"))  # a user's own subclass is not needed to predict
        values["trainer"] = kind and kind(**options)
    if isinstance(values.get("class_weight"), list):
        values["class_weight"] = dict(values["class_weight"])
    return Settings(**values)
