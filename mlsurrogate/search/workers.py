"""Running tasks on the user's executor, for builds and sweeps. concurrent.futures is imported only if there is one."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakSet

from .fitting import Task

State = TypeVar("State")
Submit = Callable[[Callable[[], Any]], Any]  # from a task to its future
# A lane yields where it stands and its next tasks, and is sent their results. It depends on no other lane.
Lane = Generator[tuple[State, list[Task]], Any, None]


@contextmanager
def handing_out(executor: Any, way_on: str) -> Iterator[Submit]:
    """Give a function that submits a task. What has not started by the end is withdrawn."""
    from concurrent.futures import BrokenExecutor

    futures: WeakSet[Any] = WeakSet()

    def submit(task: Callable[[], Any]) -> Any:
        futures.add(future := executor.submit(task))
        return future

    try:
        yield submit
    except BrokenExecutor as error:
        raise RuntimeError(f"a worker of the executor died, perhaps out of memory. {way_on}") from error
    finally:
        for future in list(futures):
            future.cancel()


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


def running_ahead(lanes: Sequence[Lane[State]], submit: Submit, deadline: float) -> list[Iterator[State]]:
    """Each lane's states. While one is waited for, all lanes go on, so that no worker waits for the slowest task."""
    from concurrent.futures import FIRST_COMPLETED, wait

    reached: dict[Lane[State], deque[State]] = {lane: deque() for lane in lanes}
    running: dict[Lane[State], list[Any]] = {}

    def advance(lane: Lane[State], results: list[Any] | None) -> None:
        running.pop(lane, None)
        if step := _next_step(lane, results):
            state, tasks = step
            reached[lane].append(state)
            # The longest first, so that none is left to run alone.
            futures = {
                task: submit(_timed(task, deadline) or _late) for task in sorted(tasks, key=lambda task: -task.work)
            }
            running[lane] = [futures[task] for task in tasks]

    def states(lane: Lane[State]) -> Iterator[State]:
        while reached[lane] or lane in running:
            unfinished = {other: [f for f in futures if not f.done()] for other, futures in running.items()}
            for other in [other for other, futures in unfinished.items() if not futures]:
                advance(other, [future.result() for future in running[other]])
            if reached[lane]:
                yield reached[lane].popleft()
            elif all(unfinished.values()):
                wait([future for futures in unfinished.values() for future in futures], return_when=FIRST_COMPLETED)

    for lane in lanes:
        advance(lane, None)
    return [states(lane) for lane in lanes]


def _late() -> None:
    """Stands in for a task whose time is up."""


def _next_step(lane: Lane[State], results: list[Any] | None) -> tuple[State, list[Task]] | None:
    try:
        return lane.send(results)
    except StopIteration:
        return None
