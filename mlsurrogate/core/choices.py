"""Telling users about their choices: checks of a name, a flag and a number, and warnings."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

PACKAGE = __name__.partition(".")[0]


def _in_python(name: str, value: Any) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


SPELLING: ContextVar[Callable[[str, Any], str]] = ContextVar("SPELLING", default=_in_python)


def keyword(name: str, value: Any = None) -> str:
    """A keyword that a message offers, as the user would type it: skip=[4], or on the command line --skip 4."""
    return SPELLING.get()(name, value)


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise ValueError, with the nearest right name, unless `value` is one of `choices`."""
    names = list(choices)
    if isinstance(value, str) and value in names:
        return
    import difflib  # only a failure pays for this import

    nearest = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"{what} cannot be {value!r}.{hint} Choose from: {', '.join(names)}")


def check_flag(what: str, value: object) -> None:
    """Raise ValueError unless `value` is a boolean, so that a string such as "no" does not count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{what} must be True or False, not {value!r}")


def check_number(
    what: str, value: Any, low: float, high: float = math.inf, whole: bool = False, open_low: bool = False
) -> None:
    """Raise ValueError unless `value` is a finite number from `low` to `high`."""
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    is_number = isinstance(value, kinds) and not isinstance(value, bool) and math.isfinite(value)
    if is_number and low <= value <= high and not (open_low and value == low):
        return
    limits = f"above {low:g}" if open_low else f"at least {low:g}"
    if high < math.inf:
        limits += f" and at most {high:g}"
    raise ValueError(f"{what} must be a {'whole ' if whole else ''}number, {limits}; got {value!r}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into this package, however deep the cause lies."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == PACKAGE:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
