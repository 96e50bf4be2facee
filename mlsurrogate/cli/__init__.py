"""The `mlsurrogate` command: from a file of runs to a model, its predictions and its exports."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial

from .options import parser
from .words import with_options

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name must not stop a report
    with warnings.catch_warnings():
        warn_once = cache(partial(_say, "warning"))
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        try:
            options = parser().parse_args(argv)
            options.run(options)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (ValueError, TypeError, LookupError, OSError, ImportError, MemoryError, RuntimeError) as error:
            _say("error", _described(error))
            return 1
        except KeyboardInterrupt:
            _say("error", "interrupted")
            return 130
    return 0


def _described(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def _say(kind: str, message: str) -> None:
    print(f"mlsurrogate: {kind}:", *with_options(message).splitlines(), file=sys.stderr)
