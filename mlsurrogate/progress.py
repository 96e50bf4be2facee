"""One line of progress that rewrites itself, in a terminal or a notebook."""

import sys
import time
from contextlib import suppress
from typing import TextIO

PATIENCE = 1.0  # seconds before a build that was not asked to be verbose shows anything
# A host program may close a stream, or put None or a bare object with `write` in its place. That must stop no build.
STREAM_FAULTS = (AttributeError, ValueError, OSError)


class ProgressLine:
    """With verbose=None it speaks only to a person: not into a pipe or a file, and not for a short build."""

    def __init__(self, verbose: bool | None) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self.stream = sys.stdout if in_notebook else sys.stderr
        self.in_place = in_notebook or (_is_terminal(sys.stdout) and _is_terminal(sys.stderr))
        self.verbose = verbose
        self.started = time.monotonic()
        self.width = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def show(self, share: float, links: int, error: float) -> None:
        self.say(f"building {share:4.0%}  {self.seconds:5.1f} s  {links} links  error {error:.2e}")

    def say(self, line: str) -> None:
        if self.verbose or (self.verbose is None and self.in_place and self.seconds > PATIENCE):
            self._write(f"\r{line.ljust(self.width)}" if self.in_place else f"{line}\n")
            self.width = len(line)

    def close(self) -> None:
        if self.in_place and self.width:
            self._write("\n" if self.verbose else f"\r{' ' * self.width}\r")

    def _write(self, text: str) -> None:
        with suppress(*STREAM_FAULTS):
            self.stream.write(text)
            self.stream.flush()


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except STREAM_FAULTS:
        return False
