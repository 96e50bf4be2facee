"""Every setting and run option of a build, declared, documented and checked once."""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from ..core import ACTIVATIONS, INITIALIZERS, SCALES, SHIFTS, Column
from ..core.choices import check_choice, check_flag, check_number, keyword
from ..core.columns import POLICIES

EFFORTS = {"fast": 0.085, "standard": 1.0, "thorough": 5.0}


@dataclass(frozen=True)
class Settings:
    """seed: fixes every random step; the same seed gives the same model on the same machine.
    effort: "fast", "standard" or "thorough": about a tenth of, or five times, the standard amount of work.
    target_error: stop at this error on unseen rows, and return the smallest model that meets it.
    time_limit: seconds after which the build returns its best model so far.
    inputs, outputs: lists of `Column`, to fix single columns; with a plain name in it, a list picks from a table.
    layers: your own widths, such as [16, "pa", 16, 1]; the last is the number of outputs or classes.
    paths: groups of inputs that run apart through the first entries of `layers`, which give one width a path.
    activation: a name for the hidden layers, or with `layers` a list that names every dense layer.
    initializer: how weights start: "scaled", "glorot", "he", "uniform" or "normal".
    trainer: `Momentum`, `Adam`, `Soap` or `LevenbergMarquardt`; by default the build chooses.
    out_of_sample: the policy of columns without their own: "warn" (the default), "ignore", "clip", "nan" or "raise".
    missing: for NaN and inf in the data, "raise", or "drop" to leave out just the rows that each output lacks.
    screen_failed_runs: set aside values that look like failed runs, such as a code of -999.
    class_weight: "balanced", or a weight for each label.
    valid_percentage: the share of rows held out to validate, from 10 to 50; by default the build chooses how.
    final_learning: train on the validation rows too, at the very end.
    initial_beta_reg: where Levenberg-Marquardt's inferred weight penalty starts.
    links_maximum_number: a hard cap on live weights and biases; 0 for none.
    disconnect_inputs_if_possible: leave out inputs that do not help.
    inputs_shifting, outputs_shifting: "none", "mean", "min", "min_centered", "quantile" or "auto"; default mean.
    inputs_scaling, outputs_scaling: "none", "std", "max", "max_centered", "range", "quantile" or "auto"; default std.
    inputs_normalize_per_feature, outputs_normalize_per_feature: False for one shift, scale and map for all columns.
    """

    seed: int = 0
    effort: str = "standard"
    target_error: float | None = None
    time_limit: float | None = None
    inputs: Sequence[Column | str] | None = None
    outputs: Sequence[Column | str] | None = None
    layers: Sequence[int | str | Sequence[int]] | None = None
    paths: Sequence[Sequence[int | str]] | None = None
    activation: str | Sequence[str] | None = None
    initializer: str = "scaled"
    trainer: Any = None
    out_of_sample: str | None = None  # so that a resumed build can tell "warn" from no choice
    missing: str = "raise"
    screen_failed_runs: bool = True
    class_weight: str | Mapping[Any, float] | None = None
    valid_percentage: float | None = None
    final_learning: bool = True
    initial_beta_reg: float = 0.1
    links_maximum_number: int = 0
    disconnect_inputs_if_possible: bool = True
    inputs_shifting: str | None = None
    inputs_scaling: str | None = None
    inputs_normalize_per_feature: bool | None = None
    outputs_shifting: str | None = None
    outputs_scaling: str | None = None
    outputs_normalize_per_feature: bool | None = None

    def __post_init__(self) -> None:
        check_number("seed", self.seed, 0, 2**63 - 1, whole=True)
        check_number("links_maximum_number", self.links_maximum_number, 0, whole=True)
        check_number("initial_beta_reg", self.initial_beta_reg, 0, open_low=True)
        for name in ("target_error", "time_limit"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, open_low=True)
        if self.valid_percentage is not None:
            check_number("valid_percentage", self.valid_percentage, 10, 50)
        check_choice("effort", self.effort, EFFORTS)
        check_choice("initializer", self.initializer, INITIALIZERS)
        check_choice("out_of_sample", self.policy, POLICIES)
        check_choice("missing", self.missing, ("raise", "drop"))
        for f in fields(self):
            value = getattr(self, f.name)
            if f.type is bool or (f.type == bool | None and value is not None):
                check_flag(f.name, value)
            if f.name.endswith(("_shifting", "_scaling")) and value is not None:
                check_choice(f.name, value, SHIFTS if f.name.endswith("_shifting") else SCALES)
        for name in ("inputs", "outputs", "layers", "paths", "activation"):
            value = getattr(self, name)
            ordered = hasattr(value, "__len__") and not isinstance(value, str | Mapping | Set)
            if not (value is None or ordered or (name == "activation" and isinstance(value, str))):
                raise ValueError(f"{name} must be a list, not {value!r}")
        self._check_columns()
        self._check_training()

    @property
    def policy(self) -> str:
        return "warn" if self.out_of_sample is None else self.out_of_sample

    def columns(self, side: str) -> list[Column]:
        """The columns given for "inputs" or "outputs", with plain names turned into columns."""
        entries = getattr(self, side)
        return [c if isinstance(c, Column) else Column(c) for c in ([] if entries is None else entries)]

    def picked(self, side: str) -> tuple[str, ...] | None:
        """The columns to take from a table. A plain name fixes nothing, so a list with one is meant to be complete."""
        entries = getattr(self, side)
        complete = entries is not None and any(isinstance(entry, str) for entry in entries)
        return tuple(column.name for column in self.columns(side)) if complete else None

    def _check_columns(self) -> None:
        for side in ("inputs", "outputs"):
            names = [column.name for column in self.columns(side)]
            if len(set(names)) < len(names):
                raise ValueError(f"{side} names {next(n for n in names if names.count(n) > 1)!r} twice")
        for column in self.columns("inputs"):
            if column.trainer is not None:
                raise ValueError(f"input {column.name!r} has a trainer, but only outputs are trained; remove it")
        for column in self.columns("outputs"):
            if column.levels or column.integer or column.period:
                raise ValueError(
                    f"output {column.name!r} has levels, integer or period, which only inputs take; use a Classifier "
                    "for classes, and the sine and cosine for an angle"
                )

    def _check_training(self) -> None:
        if self.trainer is not None and (isinstance(self.trainer, type) or not hasattr(self.trainer, "steps")):
            raise ValueError(f"trainer must be one like ms.Momentum() or ms.LevenbergMarquardt(), not {self.trainer!r}")
        if isinstance(self.activation, str):
            check_choice("activation", self.activation, ACTIVATIONS)
        elif self.activation is not None and self.layers is None:
            raise ValueError("a list of activations needs `layers`; give one name for the automatic build")
        if self.paths is not None and self.layers is None:
            raise ValueError(f"paths needs `layers`, such as {keyword('layers', [(8, 8), 16, 1])} for two paths")
        if self.trainer is not None and self.initial_beta_reg != Settings.initial_beta_reg:
            own = "initial_penalty" if hasattr(self.trainer, "initial_penalty") else "regularization"
            raise ValueError(f"initial_beta_reg has no effect with your own trainer; set that trainer's {own}")
        if self.trainer is not None and self.layers is not None and self.effort != Settings.effort:
            raise ValueError("effort has no effect with both layers and trainer; set the trainer's iterations")


@dataclass(frozen=True)
class RunOptions:
    """n_jobs: the number of cores to build on; -1 for all, -2 for all but one. The model is the same on any number.
    executor: a `concurrent.futures.Executor` to use instead, such as a Dask cluster's.
    verbose: show progress; by default only in a terminal or a notebook.
    use_gpu, gpu_id: train on this card, with CuPy.
    """

    executor: Any = None
    n_jobs: int | None = None
    verbose: bool | None = None
    use_gpu: bool = False
    gpu_id: int = 0

    def __post_init__(self) -> None:
        check_flag("use_gpu", self.use_gpu)
        check_flag("verbose", self.verbose or False)
        check_number("gpu_id", self.gpu_id, 0, whole=True)
        if self.gpu_id and not self.use_gpu:
            raise ValueError(f"{keyword('gpu_id', self.gpu_id)} has no effect without {keyword('use_gpu', True)}")
        if hasattr(self.executor, "get_executor") or not (self.executor is None or hasattr(self.executor, "submit")):
            raise ValueError("executor must be a concurrent.futures.Executor; from Dask, pass client.get_executor()")
        whole = isinstance(self.n_jobs, Integral) and not isinstance(self.n_jobs, bool)
        if self.n_jobs is not None and (not whole or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be a number of cores, or -1 for all, not {self.n_jobs!r}")
        if self.n_jobs not in (None, 1) and self.executor is not None:
            raise ValueError("n_jobs has no effect beside an executor, which has its own workers; give only one")

    @property
    def cores(self) -> int:
        """How many `n_jobs` asks for."""
        if self.n_jobs is None or self.n_jobs > 0:
            return self.n_jobs or 1
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(available + 1 + self.n_jobs, 1)

    @property
    def serial(self) -> bool:
        return self.executor is None and self.cores == 1


SETTING_NAMES = tuple(f.name for f in fields(Settings))
