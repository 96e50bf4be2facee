"""How the library's keywords and values are spelt on the command line."""

import re
from contextlib import suppress
from dataclasses import fields
from typing import Any

from ..data import RunOptions, Settings

SETTINGS = [f for kind in (Settings, RunOptions) for f in fields(kind) if f.name != "executor"]
READING: dict[str, dict[str, Any]] = {
    "encoding": {},
    "delimiter": {"type": lambda text: text.replace(r"\t", "\t")},
    "decimal": {},
    "header": {"type": int},
    "skip": {"type": int, "nargs": "+"},
    "labels": {"nargs": "+"},
    "comments": {"nargs": "+"},
}
_KEYWORD = re.compile(
    rf"(?<=\s)({'|'.join([*READING, *(f.name for f in SETTINGS)])})=(?:\[([^\]]*)\]|('[^']*'|\w+))?(?=[\s,;.)]|$)"
)


def word(text: str) -> Any:
    """A number, a list with commas such as 8,8, or the text itself."""
    if "," in text:
        return [word(part) for part in text.split(",") if part]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_options(message: str) -> str:
    """The library's messages offer keywords, such as skip=[4]; here they are options, such as --skip 4."""

    def as_option(match: re.Match[str]) -> str:
        return f"{option(match[1])} {(match[2] or '').replace(', ', ' ') or match[3] or ''}".rstrip()

    return _KEYWORD.sub(as_option, message)
