"""Running simulations, here or on the user's executor."""

import pickle
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

Simulate = Callable[[dict[str, Any]], Any]
Ended = Generator[tuple[int, Any], None, None]

WAY_ON = "Call explore again on a new executor, and with another seed if one of the runs itself brings a worker down"


def as_they_end(simulate: Simulate, runs: list[dict[str, Any]], executor: Any) -> Ended:
    """The position of each run, with what it returned or the exception that it raised."""
    return _in_turn(simulate, runs) if executor is None else _on_executor(simulate, runs, executor)


def _in_turn(simulate: Simulate, runs: list[dict[str, Any]]) -> Ended:
    for i, run in enumerate(runs):
        try:
            result = simulate(run)
        except Exception as error:
            result = error
        yield i, result


def _on_executor(simulate: Simulate, runs: list[dict[str, Any]], executor: Any) -> Ended:
    from ..search.workers import Workers  # here, so that the command line starts without the search

    workers = Workers(executor.submit)
    try:
        yield from workers.as_they_end([partial(_on_worker, simulate, run) for run in runs], WAY_ON)
    finally:
        workers.withdraw()


def _on_worker(simulate: Simulate, run: dict[str, Any]) -> Any:
    try:
        return simulate(run)
    except Exception as error:
        try:  # an exception that cannot travel back would break a whole pool
            pickle.loads(pickle.dumps(error))
        except Exception:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise
