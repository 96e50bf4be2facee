"""What a sweep returns: how each configuration did."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.text import Tabular
from ..storage.csv_text import csv_line
from ..storage.folder import PathLike, replace_file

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


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Tabular):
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

    def tables(self) -> list[list[list[str]]]:
        front = self.front
        lines = [["", *COLUMNS[1:6], "front", COLUMNS[0]]]
        for rank, o in enumerate(self.outcomes, 1):
            figures = zip((o.links, o.error, o.spread, o.seconds), (".0f", ".2e", ".1e", ".2f"))
            cells = ["-" if np.isnan(value) else format(value, form) for value, form in figures]
            runs = f"{len(o.models)}/{len(o.models) + len(o.failures)}"
            lines.append([str(rank), *cells, runs, "*" if o in front else "", o.name])
        return [lines]

    def remarks(self) -> list[str]:
        return [f"{o.name} failed with {o.failures[0]}" for o in self.outcomes if o.failures]


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan
