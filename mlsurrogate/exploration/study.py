"""`explore`: design, simulate, build and suggest, until fresh runs confirm the error that was asked for."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Column
from ..core.arrays import Array
from ..core.choices import check_number, warn
from ..core.text import Tabular, listing
from ..data import RunOptions, Settings
from ..data.curves import read_points
from ..data.dataset import FEWEST_ROWS
from ..data.geometry import nearest, numbered
from ..data.tables import Table
from ..estimators import Regressor
from ..loading import load
from ..progress import ProgressLine
from ..protocol import OPTION_NAMES, check_keywords
from ..storage.folder import MANIFEST, PathLike, check_writable
from .journal import BARE, TABLE, Journal
from .running import Simulate, as_they_end
from .space import Space
from .trial import Trial

MODEL = "model"
FIRST_RUNS = 10  # or four more than there are inputs, or three for each level of a category
FEWEST_RESULTS = 5  # from which models are built
FEWEST_RUNS = 3  # in a round of suggestions
GROWTH = 0.12  # of the runs, in such a round
FEWEST_TESTS = 4  # runs with a result
TEST_GROWTH = 0.06
PROMISING = 1.5  # times the target; a model that is expected to be this good is tested
NEAR = 5.0  # times the target; from here a standard build saves runs
FEW_LEFT = 100  # untried rows, among which suggestions would be little better than a draw
MOST_FAILURES = 20  # in a row
MOST_BATCH = 1000
SAME_RUN = 0.01  # of a range; a spreadsheet may have kept three digits


@dataclass(frozen=True, eq=False, repr=False)
class Study(Tabular):
    """What `explore` found.

    model: a built `Regressor`.
    x, y: all runs. x is a `Table`; y is an array with one row a run, or a `Table` for dicts, and NaN for failures.
    reason: "target_error", "max_runs", "exhausted" (discrete inputs allow no other run) or "failures" (20 in a row).
    error: as the last test on fresh runs measured it; NaN if there was none.
    failures: the message of each run that failed, by its row.
    """

    model: Regressor
    x: Table
    y: Any
    reason: str
    error: float
    failures: dict[int, str]

    def tables(self) -> list[list[list[str]]]:
        figures = [str(len(self.x)), str(len(self.failures)), f"{self.error:.2e}", self.reason]
        return [[["runs", "failed", "error on fresh runs", "stopped"], figures]]

    def remarks(self) -> list[str]:
        return [f"The first failure, in row {row}: {message}" for row, message in list(self.failures.items())[:1]]


def explore(
    simulate: Simulate,
    inputs: Sequence[Column],
    target_error: float | None = 1e-3,
    max_runs: int = 300,
    folder: PathLike | None = None,
    executor: Any = None,
    *,
    batch: int = 1,
    first_runs: int | None = None,
    coordinates: Any = None,
    **settings: Any,
) -> Study:
    """Run a simulation where it teaches a model the most, until that model is good enough.

    simulate: takes one run as a dict by name, and returns a number, an array, or a dict of those. A run that raises or
        returns NaN is recorded, and its region is avoided.
    inputs: a `Column` for each, as for `design`.
    target_error: RMSE / std of the worst output over all inputs, with a curve as one output; None to use all runs.
    max_runs: counts those that failed, and those of earlier calls.
    folder: gets each run as it ends, in runs.csv, and the latest model. A second call goes on from there.
    executor: a `concurrent.futures.Executor` for the simulations; by default they run one after another.
    batch: the fewest runs that start together, such as the number of your workers.
    first_runs: the size of the first design, which is small by default. Raise it if a narrow feature could be missed.
    coordinates: the points of a curve or a field, which all runs share.
    settings: any setting or run option of `Regressor`, such as `seed`, `outputs` or `verbose`.
    """
    if not callable(simulate):
        raise TypeError(f"simulate must be a function that takes one run as a dict, not {simulate!r}")
    space = Space.of(inputs)
    check_keywords(settings, ["max_runs", "folder", "batch", "first_runs", "coordinates"])
    check_number("max_runs", max_runs, FEWEST_RESULTS, whole=True)
    check_number("batch", batch, 1, MOST_BATCH, whole=True)
    if first_runs is None:
        usual = max(FIRST_RUNS, len(inputs) + 4, *(3 * len(column.levels or ()) for column in inputs))
        first_runs = max(min(max(usual, batch), max_runs - FEWEST_TESTS), FEWEST_RESULTS)
    check_number("first_runs", first_runs, FEWEST_RESULTS, max_runs, whole=True)
    if space.size < FEWEST_ROWS:
        raise ValueError(f"these inputs allow only {space.size} different runs, which need no model; widen them")
    options = {name: settings.pop(name) for name in OPTION_NAMES if name in settings}
    verbose = RunOptions(executor, verbose=options.pop("verbose", None)).verbose
    RunOptions(**options)  # checked now, and not after the first design has been simulated
    seed = Settings(target_error=target_error, **settings).seed
    if coordinates is not None:
        coordinates = read_points(coordinates)
    if folder is not None:
        check_writable(Path(folder) / MODEL)
    journal = Journal(space, None if folder is None else Path(folder))
    journal.read()
    first_runs = int(min(first_runs, space.size))
    arguments = Arguments(target_error or 0.0, max_runs, batch, first_runs, seed, coordinates, settings, options)
    with closing(ProgressLine(verbose)) as line:
        try:
            return Explorer(simulate, executor, journal, arguments, line).run()
        except BaseException:
            if folder is None and journal.outputs:  # which took longer to simulate than anything here
                journal.folder = Path(tempfile.mkdtemp(prefix="runs-"))
                journal.write()
                warn(f"The runs so far are in {journal.folder / TABLE}; go on with folder={str(journal.folder)!r}.")
            raise


@dataclass(frozen=True, eq=False)
class Arguments:
    """The checked arguments of a study."""

    target: float  # 0 for none
    max_runs: int
    batch: int
    first_runs: int
    seed: int
    coordinates: Array | None
    settings: dict[str, Any]
    options: dict[str, Any]


class Explorer:
    """One call of `explore`."""

    def __init__(
        self, simulate: Simulate, executor: Any, journal: Journal, arguments: Arguments, line: ProgressLine
    ) -> None:
        self.simulate = simulate
        self.executor = executor
        self.journal = journal
        self.space = journal.space
        self.arguments = arguments
        self.line = line
        self.earlier_runs = len(journal)
        self.first_error: Exception | None = None
        self.error = np.nan  # by the last test
        self.guess = np.nan  # by the last round, of either kind

    @property
    def left(self) -> int:
        return self.arguments.max_runs - len(self.journal)

    def run(self) -> Study:
        self._first_design()
        trial = self._stored() or self._better(None)
        while not (reason := self._reason(trial)):
            tested = self._round(trial)
            trial = self._better(trial, is_last=tested and self.error <= self.arguments.target)
        self.journal.note(ended={"study": self._identity(), "error": self.error, "misfit": trial.misfit()})
        y = self.journal.shaped(self.journal.y)
        return Study(trial.model, self.space.table(self.journal.x), y, reason, self.error, self.journal.failures)

    def _reason(self, trial: Trial) -> str:
        """Why to stop, if at all."""
        if self.arguments.target and self.error <= self.arguments.target:
            return "target_error"
        if self.left <= 0:
            return "max_runs"
        if not len(trial.untried):
            return "exhausted"
        recent = len(self.journal) - max(MOST_FAILURES, self.arguments.batch)
        return "failures" if recent >= self.earlier_runs and not self.journal.results_since(recent) else ""

    def _first_design(self) -> None:
        """Complete it, and add further designs until a model can be built."""
        journal, count = self.journal, self.arguments.first_runs
        self._simulate(self._new_design(count, self.arguments.seed)[: max(min(count - len(journal), self.left), 0)])
        if not journal.outputs:
            raise self.first_error or ValueError(
                f"every run of the first design failed; the first {journal.failures[0]}"
            )
        while journal.results_since(0) < FEWEST_RESULTS and self.left > 0:
            rows = self._new_design(count, self.arguments.seed + len(journal))
            if not len(rows):
                break
            self._simulate(rows[: self.left])
        if journal.results_since(0) < FEWEST_ROWS:
            raise ValueError(
                f"only {journal.results_since(0)} of {len(journal)} runs gave a result, too few for a model; raise "
                f"max_runs or narrow the ranges. The failures: {listing(list(journal.failures.values()), 1)}"
            )

    def _new_design(self, count: int, seed: int) -> Array:
        """The rows of a design that have not been run."""
        rows = self.space.design(count, seed)
        if not len(self.journal):
            return rows
        distances = nearest(self.space.places(rows), self.space.places(self.journal.x))[1][:, 0]
        return rows[distances > min(SAME_RUN, 0.2 / count)]

    def _round(self, trial: Trial) -> bool:
        """Make the next runs, and return whether they were a test."""
        start = len(self.journal)
        # The first model is tested in any case, since a report on so few runs is cautious even where it is exact.
        promising = math.isnan(self.guess) or min(trial.expected, self.guess) <= PROMISING * self.arguments.target
        # The last runs are a test too, so that every study can tell its error.
        is_test = promising or self.left < FEWEST_TESTS + FEWEST_RUNS or len(trial.untried) < FEW_LEFT
        if is_test:
            count = max(FEWEST_TESTS, round(TEST_GROWTH * start), self.arguments.batch)
            count = self.left if self.left < count + FEWEST_TESTS else count
            self._test(trial, count)
        else:
            count = max(FEWEST_RUNS, min(round(GROWTH * start), MOST_BATCH), self.arguments.batch)
            self._simulate(trial.suggested(min(count, self.left - FEWEST_TESTS, len(trial.untried) // 4)))
        self.guess = trial.error(self.journal.x[start:], self.journal.y[start:, self._columns(trial.model)])
        if is_test and self.journal.results_since(start) >= FEWEST_TESTS:
            self.error = self.guess
        return bool(is_test)

    def _test(self, trial: Trial, count: int) -> None:
        """Simulate so many drawn runs, and up to as many again in place of those that fail."""
        start = len(self.journal)
        rows = trial.drawn(min(2 * count, self.left, len(trial.untried)))
        while count > 0 and len(rows):
            self._simulate(rows[:count])
            rows = rows[count:]
            count = FEWEST_TESTS - self.journal.results_since(start)

    def _simulate(self, rows: Array) -> None:
        runs = [self.space.run(row) for row in rows]
        with closing(as_they_end(self.simulate, runs, self.executor)) as ending:
            for i, result in ending:
                if isinstance(result, Exception) and not self.journal.outputs:
                    self.first_error = self.first_error or result
                self.journal.add(rows[i], result)
                self._show()
        self.journal.order_last(rows)

    def _show(self) -> None:
        failed = len(self.journal.failures)
        error = "" if math.isnan(self.guess) else f"  error about {self.guess:.1e}"
        runs = f"{len(self.journal)} of at most {self.arguments.max_runs} runs"
        self.line.say(f"exploring  {runs}  {failed} failed  {self.line.seconds:.0f} s{error}")

    def _better(self, old: Trial | None, is_last: bool = False) -> Trial:
        """Build on all runs. Builds have good and bad luck, so the old model goes on if it is better."""
        is_last = is_last or self.left <= 0
        if "effort" in self.arguments.settings or "layers" in self.arguments.settings:
            best = self._built()
        elif is_last:
            best = self._built(effort="standard")
        else:
            best = self._built(effort="fast")
            if (
                self.arguments.target / 2 < best.expected
                and np.fmin(best.expected, self.guess) < NEAR * self.arguments.target
            ):
                best = min(self._built(effort="standard"), best, key=lambda trial: trial.expected)
        # A report can flatter, so it lowers what fresh runs have shown only by half the way.
        if old is not None and np.fmax(np.sqrt(old.expected * self.guess), self.guess) < best.expected:
            best = self._retrained(old) or best
        if self.journal.folder is not None:
            self.journal.note()  # what it said of the earlier model no longer holds
            best.model.save(self.journal.folder / MODEL)
        return best

    def _retrained(self, old: Trial) -> Trial | None:
        """The old model's members, trained on all runs; None if those do not suit its maps or levels."""
        with tempfile.TemporaryDirectory() as folder, suppress(ValueError):
            old.model.save(folder)
            return self._built(checkpoint_to_start_build_from=folder, freeze_structure=True)
        return None

    def _built(self, **keywords: Any) -> Trial:
        settings = {**self.arguments.settings, "inputs": self.space.columns, "missing": "drop"}
        if self.journal.outputs == [BARE]:
            settings.setdefault("outputs", [BARE])  # as in the table, so that the command line finds it
        model = Regressor(**settings)
        x = self.space.table(self.journal.x)
        model.build(
            x,
            self._targets(),
            coordinates=self.arguments.coordinates,
            verbose=False,
            **self.arguments.options,
            **keywords,
        )
        return self._trial(model)

    def _targets(self) -> Any:
        """The results as a build takes them."""
        journal, points = self.journal, self.arguments.coordinates
        if points is None:
            y = journal.shaped(journal.y)
            return journal.y if getattr(y, "ndim", 0) == 3 else y
        quantities, rest = divmod(len(journal.outputs), len(points))
        y = journal.y[:, journal.by_point()]
        return y if rest or quantities == 1 else y.reshape(len(y), len(points), quantities)

    def _trial(self, model: Regressor) -> Trial:
        columns = self._columns(model)
        quantities = numbered(self.journal.quantities(self.arguments.coordinates is not None)[columns])
        return Trial(model, self.space, self.journal.x, self.journal.y[:, columns], quantities, self.arguments.seed)

    def _columns(self, model: Regressor) -> list[int]:
        """Where the model's outputs are in the table. The setting `outputs` may pick some of a dict's entries."""
        if self.arguments.coordinates is not None:
            return self.journal.by_point()
        positions = {name: j for j, name in enumerate(self.journal.outputs)}
        is_picked = self.journal.is_dict and "outputs" in self.arguments.settings
        return [positions[name] for name in (model.report_.names if is_picked else positions)]

    def _stored(self) -> Trial | None:
        """The model with which an earlier call ended, if neither the study nor its runs have changed since."""
        ended = self.journal.notes().get("ended", {})
        folder = self.journal.folder
        if folder is None or ended.get("study") != self._identity() or not (folder / MODEL / MANIFEST).exists():
            return None
        trial = self._trial(load(folder / MODEL))
        if trial.misfit() > ended["misfit"] + max(self.arguments.target, np.nan_to_num(ended["error"])) / 10:
            return None
        self.error = self.guess = ended["error"]
        return trial

    def _identity(self) -> str:
        points = None if self.arguments.coordinates is None else self.arguments.coordinates.tolist()
        facts = (len(self.journal), self.space.columns, sorted(self.arguments.settings.items()), points)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
