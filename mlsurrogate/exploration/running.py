"""Running simulations, here or on the user's executor."""

import pickle
from collections.abc import Callable, Generator
from queue import Empty, SimpleQueue
from typing import Any

Simulate = Callable[[dict[str, Any]], Any]
Ended = Generator[tuple[int, Any], None, None]

LONGEST_WAIT = 0.2  # seconds; Windows hears no Ctrl-C during a wait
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
    from concurrent.futures import BrokenExecutor

    # Not as_completed, which never hears of the futures that a pool cancels as it shuts down.
    ended: SimpleQueue[Any] = SimpleQueue()
    running = {}
    stop: BaseException | None = None
    try:
        for i, run in enumerate(runs):
            future = executor.submit(_on_worker, simulate, run)
            running[future] = i
            future.add_done_callback(ended.put)
        while running:
            try:
                future = ended.get(timeout=LONGEST_WAIT)
            except Empty:
                continue
            i = running.pop(future)
            if future.cancelled():
                stop = stop or RuntimeError("the executor cancelled a run; call explore again on a new one")
            elif isinstance(future.exception(), BrokenExecutor):
                stop = RuntimeError(f"a worker of the executor died, perhaps out of memory. {WAY_ON}")
            elif isinstance(future.exception(), Exception):
                yield i, future.exception()
            else:
                yield i, future.result()
    finally:
        for future in running:
            future.cancel()
    if stop:  # only now, when every run that did end has been handed over
        raise stop


def _on_worker(simulate: Simulate, run: dict[str, Any]) -> Any:
    try:
        return simulate(run)
    except Exception as error:
        try:  # an exception that cannot travel back would break a whole pool
            pickle.loads(pickle.dumps(error))
        except Exception:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise
