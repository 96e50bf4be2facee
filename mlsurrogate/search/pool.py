"""The worker processes of `n_jobs`.

multiprocessing either forks, which is unsafe beside threads, or runs the user's script again in every worker. These
are fresh interpreters that import only what their tasks need. A thread here serves each, with pickles through its
standard input and output.

What a worker cannot do, the caller does. So a trainer whose class is defined in a notebook works, and an error is
raised where its traceback can be read.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from ..core.choices import warn
from ..core.threads import find_blas
from .remote import run_in_worker

START = f"""
import sys
sys.path[:] = sys.argv[1:]
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle
from {__name__} import serve
serve()
"""
READY = b"ready for tasks\n"
DIED = "a worker of n_jobs died, perhaps out of memory; its tasks run elsewhere, and the result is the same"


@dataclass(frozen=True)
class _Job:
    task: Callable[[], Any]
    future: Future[Any]


class WorkerPool:
    """Up to `count` workers, which start as tasks call for them.

    shared: large objects that many tasks refer to and none changes. A worker is sent each of them once.
    brief: whether tasks are so short that the caller may run some while the workers start.
    """

    def __init__(self, count: int, shared: Sequence[Any], brief: bool) -> None:
        if getattr(sys, "frozen", False):  # sys.executable would start the whole program again
            raise ValueError("n_jobs needs a Python interpreter, which a frozen program lacks; pass an executor")
        self.count = count
        self.shared = {id(item): item for item in shared}
        self.brief = brief
        self.started: list[_Worker] = []
        self.ready: set[_Worker] = set()
        self.lost: set[_Worker] = set()
        self.unfinished: set[Future[Any]] = set()
        self.waiting: SimpleQueue[_Job | None] = SimpleQueue()  # None ends a thread
        self.returned: SimpleQueue[_Job] = SimpleQueue()  # to the caller
        self.warnings: list[Warning] = []
        self.closed = False

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self.unfinished.add(future)
        future.add_done_callback(self.unfinished.discard)
        self.waiting.put(_Job(task, future))
        if len(self.started) < min(self.count, len(self.unfinished)):
            self.started.append(_Worker(self.shared))
            threading.Thread(target=self._attend, args=self.started[-1:], daemon=True).start()
        return future

    def run_one_here(self) -> bool:
        """Run a task that no worker can take, and tell whether there was one."""
        self._warn()
        none_ready = self.ready <= self.lost
        none_left = len(self.lost) == len(self.started)
        unattended = none_ready if self.brief else none_left
        jobs = self.waiting if unattended and self.returned.empty() else self.returned
        try:
            job = jobs.get_nowait()
        except Empty:
            return False
        if job and (job.future.running() or job.future.set_running_or_notify_cancel()):
            job.future.set_result(job.task())
        return True

    def close(self) -> None:
        """End the workers at once, whatever they are doing."""
        self.closed = True
        for worker in self.started:
            worker.kill()
            self.waiting.put(None)
        self._warn()

    def _warn(self) -> None:
        while self.warnings:
            warning = self.warnings.pop(0)
            warn(str(warning), type(warning))

    def _attend(self, worker: "_Worker") -> None:
        """Pass jobs to one worker until the pool closes or the worker dies."""
        job = None
        try:
            with worker.process:
                worker.wait_until_ready()
                self.ready.add(worker)
                while job := self.waiting.get():
                    if job.future.set_running_or_notify_cancel():
                        self._finish(job, worker.run(job.task))
        except Exception:  # a pipe that breaks, or a message that is cut short
            if not self.closed:
                self.warnings.append(UserWarning(DIED))
            self.lost.add(worker)
            if job:
                self.returned.put(job)

    def _finish(self, job: _Job, answer: tuple[Any, list[Warning]] | None) -> None:
        if answer is None:
            self.returned.put(job)
        else:
            self.warnings.extend(answer[1])
            job.future.set_result(answer[0])


class _Worker:
    """One process, as seen from here."""

    def __init__(self, shared: dict[int, Any]) -> None:
        self.shared = shared
        self.sent: set[int] = set()
        home = str(Path(__file__).parents[2])  # the way to it may have been relative to another directory
        path = sys.path if home in sys.path else [home, *sys.path]
        # OpenBLAS starts a thread for each core as it loads, which no task would use.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"} if find_blas() else None
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", START, *map(str, path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # on Windows
        )

    def wait_until_ready(self) -> None:
        """Skip whatever the interpreter prints as it starts."""
        if not any(line.endswith(READY) for line in self.process.stdout):
            raise EOFError

    def run(self, task: Callable[[], Any]) -> tuple[Any, list[Warning]] | None:
        """The task's result and its warnings, or None if it fails there or cannot travel."""
        try:
            message, used = _pickled(task, self.shared)
            unsent = {key: pickle.dumps(self.shared[key]) for key in used - self.sent}
        except Exception:  # pickle raises many kinds
            return None
        _send(self.process.stdin, (message, unsent))
        self.sent |= used
        answer = pickle.load(self.process.stdout)
        return None if answer is None else pickle.loads(answer)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _pickled(task: Any, shared: dict[int, Any]) -> tuple[bytes, set[int]]:
    """The task with a key in the place of each shared object, and those keys."""
    used = set()

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if id(item) not in shared:
                return None
            used.add(id(item))
            return id(item)

    message = io.BytesIO()
    Pickler(message).dump(task)
    return message.getvalue(), used


def _send(pipe: IO[bytes], item: Any) -> None:
    pickle.dump(item, pipe)
    pipe.flush()


def serve() -> None:
    """The main program of a worker."""
    # Move the pipes out of the way of tasks that print or read.
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: SimpleQueue[tuple[bytes, dict[int, bytes]]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    shared: dict[int, Any] = {}
    with suppress(OSError):  # the caller is gone
        answers.write(READY)
        answers.flush()
        while True:
            _send(answers, _answer(*inbox.get(), shared))
    os._exit(0)


def _listen(requests: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    """However the caller ends, its pipe closes. That ends this process, even in the middle of a task."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def _answer(message: bytes, unsent: dict[int, bytes], shared: dict[int, Any]) -> bytes | None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return shared[key]

    try:
        while unsent:
            key, item = unsent.popitem()
            shared[key] = pickle.loads(item)
        task = Unpickler(io.BytesIO(message)).load()
        with warnings.catch_warnings(record=True) as caught:
            result = run_in_worker(task)
        return pickle.dumps((result, [warning.message for warning in caught]))
    except Exception:
        return None
