"""A sweep's single builds: doing them, here or on workers, and keeping them in its folder."""

import hashlib
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data import RunOptions
from ..estimators import Estimator
from ..progress import ProgressLine
from ..search.workers import workers_for
from ..storage import surrogates
from ..storage.folder import MANIFEST

WAY_ON = "If the sweep has a `folder`, call it again on a new executor, and it goes on where it stopped"


@dataclass(frozen=True, eq=False)
class Run:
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

    def folder_name(self, data_hash: str) -> str:
        """A name that changes with whatever changes the model, so that a stale run is never taken for this one."""
        identity = repr((data_hash, self.estimator.kind, sorted(self.settings.items()), self.repeat))
        return f"run-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def results_of(runs: list[Run], places: Mapping[Run, Path], options: RunOptions) -> list[Estimator | str]:
    """Load the runs that were saved, and do and save the others. Only this process touches the folder."""
    results: dict[Run, Estimator | str] = {
        run: run.estimator._holding(*surrogates.load(place))
        for run, place in places.items()
        if (place / MANIFEST).is_file()
    }
    left = [run for run in runs if run not in results]
    ending = ((run, run()) for run in left) if options.serial else _as_they_end(left, options)
    with closing(ProgressLine(options.verbose)) as line, closing(ending):
        for run, result in ending:
            results[run] = result
            if isinstance(result, Estimator):
                if run in places:
                    result.save(places[run])
                line.show(len(results) / len(runs), result.n_links_, result.report_.overall)
    return [results[run] for run in runs]


def _as_they_end(runs: list[Run], options: RunOptions) -> Generator[tuple[Run, Estimator | str], None, None]:
    data = [item for run in runs for item in (run.x, run.y, run.arguments)]
    with workers_for(options, data, brief=False, way_on=WAY_ON) as workers:
        for i, result in workers.as_they_end(runs, WAY_ON):
            yield runs[i], _described(result) if isinstance(result, Exception) else result


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
