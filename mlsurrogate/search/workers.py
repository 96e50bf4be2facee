"""Running the tasks of builds and sweeps: here, in the processes of `n_jobs`, or on the user's executor.

concurrent.futures and subprocess are imported only if there are workers, since a browser has neither.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any, TypeVar
from weakref import WeakSet

from ..data import RunOptions
from .fitting import Task
from .remote import run_in_worker

State = TypeVar("State")
# A lane yields where it stands and its next tasks, and is sent their results. It depends on no other lane.
Lane = Generator[tuple[State, list[Task]], Any, None]

LONGEST_WAIT = 0.1  # seconds; Windows hears no Ctrl-C during a wait
DIED = "a worker of the executor died, perhaps out of memory"


class Workers:
    """Hands out tasks, and waits for them."""

    def __init__(self, submit: Callable[[Any], Any], run_one_here: Callable[[], bool] = lambda: False) -> None:
        self._submit = submit
        self._run_one_here = run_one_here
        self._futures: WeakSet[Any] = WeakSet()
        self._one_ended = Event()

    def submit(self, task: Callable[[], Any]) -> Any:
        """Return the task's future."""
        future = self._submit(task)
        self._futures.add(future)
        future.add_done_callback(lambda _: self._one_ended.set())
        return future

    def wait(self) -> None:
        """Return when a task has ended since the last call, or sooner."""
        if not self._run_one_here():
            self._one_ended.wait(LONGEST_WAIT)
        self._one_ended.clear()

    def as_they_end(self, tasks: Sequence[Callable[[], Any]], way_on: str) -> Generator[tuple[int, Any], None, None]:
        """The position of each task, with its result or the exception that it raised.

        If the executor breaks or cancels a task, that is raised only when all that did end have been handed over.
        """
        from concurrent.futures import BrokenExecutor

        running = {self.submit(task): i for i, task in enumerate(tasks)}
        stop = ""
        while running:
            self.wait()
            for future in [future for future in running if future.done()]:
                i = running.pop(future)
                if future.cancelled():
                    stop = stop or "the executor cancelled a run"
                elif isinstance(future.exception(), BrokenExecutor):
                    stop = DIED
                elif isinstance(future.exception(), Exception):
                    yield i, future.exception()
                else:
                    yield i, future.result()
        if stop:
            raise RuntimeError(f"{stop}. {way_on}")

    def withdraw(self) -> None:
        for future in list(self._futures):
            future.cancel()


@contextmanager
def workers_for(options: RunOptions, shared: Sequence[Any], brief: bool, way_on: str) -> Iterator[Workers]:
    """The workers that the options ask for. What has not started by the end is withdrawn.

    shared, brief: see `WorkerPool`.
    way_on: what the user can do if the executor breaks.
    """
    from concurrent.futures import BrokenExecutor

    with ExitStack() as stack:
        if options.executor is None:
            from .pool import WorkerPool

            pool = WorkerPool(options.cores, shared, brief)
            stack.callback(pool.close)
            workers = Workers(pool.submit, pool.run_one_here)
        else:
            workers = Workers(lambda task: options.executor.submit(partial(run_in_worker, task)))
        stack.callback(workers.withdraw)
        try:
            yield workers
        except BrokenExecutor as error:
            raise RuntimeError(f"{DIED}. {way_on}") from error


def _timed(task: Task, deadline: float) -> Task | None:
    """The task with the seconds that are left, or None if there are none."""
    seconds = deadline - time.monotonic()
    return task if task.owed else replace(task, seconds=seconds) if seconds > 0 else None


def in_turn(lane: Lane[State], deadline: float) -> Iterator[State]:
    """A lane's states. Its tasks run in this process, when the next state is asked for."""
    results = None
    while step := _next_step(lane, results):
        yield step[0]
        results = [(timed := _timed(task, deadline)) and timed() for task in step[1]]


def running_ahead(lanes: Sequence[Lane[State]], workers: Workers, deadline: float) -> list[Iterator[State]]:
    """Each lane's states. While one is waited for, all lanes go on, so that no worker waits for the slowest task."""
    reached: dict[Lane[State], deque[State]] = {lane: deque() for lane in lanes}
    running: dict[Lane[State], dict[Task, Any]] = {}  # with the future of each task

    def advance(lane: Lane[State], results: list[Any] | None) -> None:
        running.pop(lane, None)
        if step := _next_step(lane, results):
            state, tasks = step
            reached[lane].append(state)
            longest_first = sorted(tasks, key=lambda task: -task.work)  # so that none is left to run alone
            futures = {task: workers.submit(_timed(task, deadline) or _late) for task in longest_first}
            running[lane] = {task: futures[task] for task in tasks}

    def states(lane: Lane[State]) -> Iterator[State]:
        while reached[lane] or lane in running:
            withdrawn = _withdraw(running.values()) if time.monotonic() > deadline else set()
            ended = [other for other, futures in running.items() if all(f.done() for f in futures.values())]
            for other in ended:
                advance(other, [None if f in withdrawn else f.result() for f in running[other].values()])
            if reached[lane]:
                yield reached[lane].popleft()
            elif not ended:
                workers.wait()

    for lane in lanes:
        advance(lane, None)
    return [states(lane) for lane in lanes]


def _withdraw(rounds: Iterable[dict[Task, Any]]) -> set[Any]:
    """Cancel the waiting tasks whose time is up. They know only the seconds that were left when they were submitted."""
    return {future for futures in rounds for task, future in futures.items() if not task.owed and future.cancel()}


def _late() -> None:
    """Stands in for a task whose time is up."""


def _next_step(lane: Lane[State], results: list[Any] | None) -> tuple[State, list[Task]] | None:
    try:
        return lane.send(results)
    except StopIteration:
        return None
