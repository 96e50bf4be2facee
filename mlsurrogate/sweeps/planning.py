"""From a sweep's arguments to its runs, which all share one validation split."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import check_choice, check_number, warn
from ..core.threads import on_one_thread
from ..data import SETTING_NAMES, RunOptions, Settings
from ..data.dataset import Dataset, Validation, read_inputs
from ..data.frames import row_weights
from ..estimators import Estimator, Regressor
from ..protocol import OPTION_NAMES, check_keywords
from ..search.splits import split_rows
from ..storage.folder import PathLike, check_writable
from .outcomes import Outcome, Sweep
from .runs import Run, results_of

VALID_PERCENTAGE = 15


@on_one_thread
def sweep(
    x: Any,
    y: Any,
    configurations: Sequence[Any] | Mapping[str, Any],
    repeats: int = 3,
    executor: Any = None,
    *,
    estimator: type[Estimator] = Regressor,
    folder: PathLike | None = None,
    keep: Any = None,
    validation_input_data: Any = None,
    validation_output_data: Any = None,
    validation_indices: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    **shared: Any,
) -> Sweep:
    """Build each configuration `repeats` times, with the seeds from `seed` up, and rank them by validation error.

    configurations: each is a dict of settings that override the shared ones, or just a list of layers.
        To name them, give a dict from name to configuration.
    executor: a `concurrent.futures.Executor` for the runs; by default they run one after another.
    estimator: `Regressor` or `Classifier`.
    folder: where each run is saved as it ends. A run found there, for the same data and settings, is not repeated.
    keep: a boolean mask of the rows to use, such as `y < 4.2` to leave out saturated targets.
    validation_*, sample_weight, groups: as for `build`. By default 15% of the rows, in whole groups, validate.
    shared: any setting or run option of the estimator. With `n_jobs`, that many runs are built at a time.

    A run that fails is recorded in its outcome, and the others go on.
    """
    check_keywords(shared)
    check_number("repeats", repeats, 1, whole=True)
    if not (isinstance(estimator, type) and issubclass(estimator, Estimator)):
        raise TypeError(f"estimator must be the class ms.Regressor or ms.Classifier, not {estimator!r}")
    options = RunOptions(executor, **{name: shared.pop(name) for name in OPTION_NAMES if name in shared})
    named = _named(configurations)
    if folder is not None:
        check_writable(folder)

    validation = Validation(validation_input_data, validation_output_data, validation_indices)
    common = _common_settings(shared, [own for _, own in named])
    count = len(read_inputs(x, None, common)[0])
    weight = _kept_weights(keep, sample_weight, count)
    data = Dataset.checked(x, y, common, estimator.kind == "classifier", validation, weight, groups)
    shared.pop("valid_percentage", None)
    held = _validation_rows(data, common, count)
    arguments = {"sample_weight": weight, "use_gpu": options.use_gpu, "gpu_id": options.gpu_id}
    if validation.x is None:
        arguments["validation_indices"] = held
    else:
        arguments.update(validation_input_data=validation.x, validation_output_data=validation.y)

    runs = [Run(estimator, shared | own, repeat, x, y, arguments) for _, own in named for repeat in range(repeats)]
    data_hash = _data_hash(data, held)
    places = {} if folder is None else {run: Path(folder) / run.folder_name(data_hash) for run in runs}
    results = results_of(runs, places, options)
    outcomes = []
    for i, (name, own) in enumerate(named):
        repeated = results[i * repeats : (i + 1) * repeats]
        models = tuple(result for result in repeated if isinstance(result, Estimator))
        failures = tuple(result for result in repeated if isinstance(result, str))
        outcomes.append(Outcome(name, shared | own, models, failures))
    _report_failures(outcomes, len(runs))
    return Sweep(tuple(sorted(outcomes, key=lambda o: (o.error, o.links) if o.models else (np.inf, np.inf))), held)


def _named(configurations: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each configuration's name and settings."""
    if isinstance(configurations, Mapping) and configurations and set(configurations) <= set(SETTING_NAMES):
        raise ValueError("configurations looks like the settings of one configuration; put it in a list")
    given = configurations.items() if isinstance(configurations, Mapping) else enumerate(configurations)
    named = []
    for key, entry in given:
        if not isinstance(entry, Mapping | list | tuple):
            raise ValueError(f"configurations[{key!r}] = {entry!r} must be a dict of settings, or a list of layers")
        own = dict(entry) if isinstance(entry, Mapping) else {"layers": entry}
        for name in own:
            check_choice(f"a setting of configurations[{key!r}]", name, SETTING_NAMES)
        if "valid_percentage" in own:
            raise ValueError(
                f"configurations[{key!r}] sets valid_percentage, but all share one split; give it to sweep"
            )
        spelled = ", ".join(f"{name}={value!r}" for name, value in own.items()) or "the shared settings"
        named.append((str(key) if isinstance(configurations, Mapping) else spelled, own))
    if not named:
        raise ValueError("configurations is empty; give at least one, such as [[16, 16, 1]]")
    return named


def _common_settings(shared: dict[str, Any], configurations: list[dict[str, Any]]) -> Settings:
    """The settings for the split and the hash of the data. They cover every column that any run may read."""
    sides = [side for side in ("inputs", "outputs") if not any(side in own for own in configurations)]
    common = Settings(**{key: shared[key] for key in ("seed", "missing", "valid_percentage", *sides) if key in shared})
    return replace(common, inputs=common.picked("inputs"), outputs=common.picked("outputs"))


def _kept_weights(keep: Any, sample_weight: Any, count: int) -> Any:
    """A build leaves out a row of no weight altogether, and the other rows keep their numbers in its messages."""
    if keep is None:
        return sample_weight
    keep = np.asarray(keep)
    if keep.dtype != bool or not keep.any() or keep.shape not in ((count,), (count, 1)):
        raise ValueError(f"keep must be a boolean mask of the {count} rows, with True for those to use")
    return keep.ravel() * row_weights(sample_weight, count)


def _validation_rows(data: Dataset, common: Settings, count: int) -> Array:
    """Mark among the user's `count` rows those that a build would hold out."""
    settings = replace(common, valid_percentage=common.valid_percentage or VALID_PERCENTAGE)
    return np.isin(np.arange(count), data.origin[split_rows(data, settings).folds[0]])


def _data_hash(data: Dataset, held: Array) -> str:
    digest = hashlib.sha256(repr((data.inputs.names, data.outputs.names, data.x.shape, data.flat)).encode())
    for array in (data.x, data.y, data.weight, data.layout.groups, data.origin, held):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _report_failures(outcomes: list[Outcome], count: int) -> None:
    failures = [f"{o.name} with {failure}" for o in outcomes for failure in o.failures]
    if len(failures) == count:
        raise ValueError(f"every run of the sweep failed, first {failures[0]}")
    if failures:
        warn(f"{len(failures)} of {count} runs failed, first {failures[0]}")
