"""The `mlsurrogate` command: from a file of runs to a model, its predictions and its exports."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial

from ..core.choices import SPELLING
from .options import parser
from .words import as_option

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name must not stop a report
    spelling = SPELLING.set(as_option)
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
        finally:
            SPELLING.reset(spelling)
    return 0


def _described(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def _say(kind: str, message: str) -> None:
    print(f"mlsurrogate: {kind}:", *message.splitlines(), file=sys.stderr)
