"""A checkpoint is a folder of ordinary models, numbered from 0 in the order in which a build recorded them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.text import listing
from . import folder


@dataclass(frozen=True)
class CheckpointEntry:
    """One recorded model. `error` is that of its worst output."""

    number: int
    n_links: int
    error: float
    path: Path


def recorded(path: folder.PathLike) -> dict[int, Path]:
    """The folders of the whole models, by rising number. One that a kill left without its TOML does not count."""
    names = [manifest.parent.name for manifest in Path(path).glob(f"*/{folder.MANIFEST}")]
    numbers = sorted(int(name) for name in names if name.isdecimal())
    return {number: _place(path, number) for number in numbers if _place(path, number).name in names}


def next_place(path: folder.PathLike) -> Path:
    """The folder for one more model, after those that are there."""
    return _place(path, max(recorded(path), default=-1) + 1)


def _place(path: folder.PathLike, number: int) -> Path:
    return Path(path) / f"{number:04d}"


def pick(path: folder.PathLike, number: int = -1) -> Path:
    """The folder of model `number` in a checkpoint. A saved model counts as a checkpoint of one."""
    found = _existing(path)
    from_the_end = dict(zip(range(-len(found), 0), found.values()))
    places = found | from_the_end
    if not isinstance(number, int | np.integer) or isinstance(number, bool) or number not in places:
        has_gaps = len(found) <= max(found)
        held = listing(list(found)) if has_gaps else f"0 to {max(found)}"
        raise ValueError(f"{path} holds models {held}, so there is no model {number!r}; -1 is the last")
    return places[number]


def read_checkpoint(path: folder.PathLike) -> list[CheckpointEntry]:
    """List the models that a build recorded at `checkpoint_address`."""
    entries = []
    for number, place in _existing(path).items():
        arrays = folder.read(place)[1]
        with folder.reading(place):
            links, error = arrays["report.history"][-1].tolist()
        entries.append(CheckpointEntry(number, int(links), error, place))
    return entries


def _existing(path: folder.PathLike) -> dict[int, Path]:
    found = recorded(path)
    if not found and not (Path(path) / folder.MANIFEST).is_file():
        raise FileNotFoundError(f"there is no checkpoint in {path}; give the folder that was the checkpoint_address")
    return found or {0: Path(path)}
