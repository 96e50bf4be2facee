"""Sweeps: build several configurations a few times each, on one validation split, and rank them."""

import hashlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .arguments import SETTING_NAMES, RunOptions, Settings
from .arguments.frames import columns_like, row_weights
from .core.arrays import Array
from .core.choices import check_choice, check_number, warn
from .estimators import Estimator, Regressor
from .model.report import aligned
from .progress import ProgressLine
from .protocol import OPTION_NAMES, check_keywords
from .search import Dataset, Validation
from .search.plan import Plan
from .search.workers import handing_out
from .storage import surrogates
from .storage.csv_text import csv_line
from .storage.folder import MANIFEST, PathLike, check_writable, replace_file

VALID_PERCENTAGE = 15
WAY_ON = "If the sweep has a `folder`, call it again on a new executor, and it goes on where it stopped"
COLUMNS = ("configuration", "links", "error", "spread", "seconds", "runs", "failed", "failure")


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one configuration did. The figures are over its finished runs, and NaN if there are none."""

    name: str
    settings: dict[str, Any]  # the shared ones with its own
    models: tuple[Any, ...] = field(repr=False)  # one for each finished run, in the order of the seeds
    failures: tuple[str, ...]  # the error of each other run

    @property
    def errors(self) -> list[float]:
        """Each run's error on the validation rows; of its worst output, if there are several."""
        return [model.report_.overall for model in self.models]

    @property
    def error(self) -> float:
        return _mean(self.errors)

    @property
    def spread(self) -> float:
        """The sample standard deviation of the errors."""
        return float(np.std(self.errors, ddof=1)) if len(self.models) > 1 else np.nan

    @property
    def links(self) -> float:
        return _mean([model.n_links_ for model in self.models])

    @property
    def seconds(self) -> float:
        return _mean([model.report_.seconds for model in self.models])

    @property
    def best(self) -> Any:
        """The model of the run with the lowest error."""
        if not self.models:
            raise ValueError(f"every run of {self.name} failed, the first with {self.failures[0]}")
        return self.models[int(np.argmin(self.errors))]


@dataclass(frozen=True, eq=False)
class Sweep:
    """The outcomes, lowest mean error first. It prints as a table."""

    outcomes: tuple[Outcome, ...]
    validation: Array  # marks the rows of x on which every run was scored; none if you gave validation arrays

    @property
    def best(self) -> Any:
        """The best model of the first configuration."""
        return self.outcomes[0].best

    @property
    def front(self) -> list[Outcome]:
        """The outcomes that no other beats in both links and mean error, smallest first."""
        front: list[Outcome] = []
        for outcome in self.outcomes:
            if outcome.models and (not front or outcome.links < front[-1].links):
                front.append(outcome)
        return front[::-1]

    def to_frame(self) -> Any:
        """A pandas data frame with one row a configuration."""
        import pandas

        return pandas.DataFrame(self._rows(), columns=COLUMNS)

    def to_csv(self, path: PathLike) -> None:
        """Write one row a configuration."""
        replace_file(Path(path), "".join(map(csv_line, [COLUMNS, *self._rows()])).encode())

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (o.name, o.links, o.error, o.spread, o.seconds, len(o.models), len(o.failures), "".join(o.failures[:1]))
            for o in self.outcomes
        ]

    def __repr__(self) -> str:
        front, lines = self.front, [["", *COLUMNS[1:6], "front", COLUMNS[0]]]
        for rank, o in enumerate(self.outcomes, 1):
            figures = zip((o.links, o.error, o.spread, o.seconds), (".0f", ".2e", ".1e", ".2f"))
            cells = ["-" if np.isnan(value) else format(value, form) for value, form in figures]
            runs = f"{len(o.models)}/{len(o.models) + len(o.failures)}"
            lines.append([str(rank), *cells, runs, "*" if o in front else "", o.name])
        failures = [f"{o.name} failed with {o.failures[0]}" for o in self.outcomes if o.failures]
        return "\n".join([aligned(lines), *failures])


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
    shared: any setting or run option of the estimator.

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
    count = len(columns_like(x, "x", common.picked("inputs")))
    weight = _kept_weights(keep, sample_weight, count)
    data = Dataset.checked(x, y, common, estimator.kind == "classifier", validation, weight, groups)
    shared.pop("valid_percentage", None)
    held = _validation_rows(data, common, count)
    arguments = {"sample_weight": weight, "use_gpu": options.use_gpu, "gpu_id": options.gpu_id}
    if validation.x is None:
        arguments["validation_indices"] = held
    else:
        arguments.update(validation_input_data=validation.x, validation_output_data=validation.y)

    runs = [_Run(estimator, shared | own, repeat, x, y, arguments) for _, own in named for repeat in range(repeats)]
    stamp = _stamp(data, held)
    places = {} if folder is None else {run: Path(folder) / run.folder_name(stamp) for run in runs}
    results = _results(runs, places, options)
    outcomes = []
    for i, (name, own) in enumerate(named):
        ends = results[i * repeats : (i + 1) * repeats]
        models, failures = (tuple(end for end in ends if isinstance(end, kind)) for kind in (Estimator, str))
        outcomes.append(Outcome(name, shared | own, models, failures))  # type: ignore[arg-type]
    _report_failures(outcomes, len(runs))
    return Sweep(tuple(sorted(outcomes, key=lambda o: (o.error, o.links) if o.models else (np.inf, np.inf))), held)


@dataclass(frozen=True, eq=False)
class _Run:
    """One build as a pure task."""

    estimator: type[Estimator]
    settings: dict[str, Any]
    repeat: int
    x: Any
    y: Any
    arguments: dict[str, Any]

    def __call__(self) -> Estimator | str:
        """The built model, or else the error as text, which unlike an exception can always travel back."""
        try:
            model = self.estimator(**{**self.settings, "seed": self.settings.get("seed", 0) + self.repeat})
            model.build(self.x, self.y, verbose=False, **self.arguments)
            return model
        except Exception as error:
            return _described(error)

    def folder_name(self, stamp: str) -> str:
        """A name that changes with whatever changes the model, so that a stale run is never taken for this one."""
        identity = repr((stamp, self.estimator.kind, sorted(self.settings.items()), self.repeat))
        return f"run-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _results(runs: list[_Run], places: Mapping[_Run, Path], options: RunOptions) -> list[Estimator | str]:
    """Load the runs that were saved, and do and save the others. Only this process touches the folder."""
    results: dict[_Run, Estimator | str] = {
        run: run.estimator._holding(*surrogates.load(place))
        for run, place in places.items()
        if (place / MANIFEST).is_file()
    }
    left = [run for run in runs if run not in results]
    ending = ((run, run()) for run in left) if options.executor is None else _as_they_end(options.executor, left)
    with closing(ProgressLine(options.verbose)) as line, closing(ending):
        for run, result in ending:
            results[run] = result
            if isinstance(result, Estimator):
                if run in places:
                    result.save(places[run])
                line.show(len(results) / len(runs), result.n_links_, result.report_.overall)
    return [results[run] for run in runs]


def _as_they_end(executor: Any, runs: list[_Run]) -> Generator[tuple[_Run, Estimator | str], None, None]:
    from concurrent.futures import BrokenExecutor, as_completed

    with handing_out(executor, WAY_ON) as submit:
        futures = {submit(run): run for run in runs}
        for future in as_completed(futures):
            if not isinstance(error := future.exception(), BrokenExecutor):
                yield futures[future], future.result() if error is None else _described(error)
        for future in futures:  # only now, when every run that did end has been handed over
            if isinstance(error := future.exception(), BrokenExecutor):
                raise error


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
    """What the split and the stamp rest on. They cover every column that any run may read."""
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
    return np.isin(np.arange(count), data.origin[Plan(data, settings, None).split.folds[0]])


def _stamp(data: Dataset, held: Array) -> str:
    digest = hashlib.sha256(repr((data.inputs.names, data.outputs.names, data.x.shape, data.flat)).encode())
    for array in (data.x, data.y, data.weight, data.groups, data.origin, held):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _report_failures(outcomes: list[Outcome], count: int) -> None:
    failures = [f"{o.name} with {failure}" for o in outcomes for failure in o.failures]
    if len(failures) == count:
        raise ValueError(f"every run of the sweep failed, first {failures[0]}")
    if failures:
        warn(f"{len(failures)} of {count} runs failed, first {failures[0]}")


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan
