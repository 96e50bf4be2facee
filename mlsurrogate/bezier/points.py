"""Control points by their indices, and the files in which PyTorch-BSF keeps them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..data.frames import numbers
from ..data.tables import read_table
from ..storage.folder import PathLike, replace_file
from .basis import Basis, Index

LARGEST_FILE = 2**28


def as_index(key: Any) -> Index:
    """An index as tuples, from tuples, lists or their text."""
    try:
        if isinstance(key, str):
            text = re.sub(r",\s*\]", "]", key.replace("(", "[").replace(")", "]"))
            entries = json.loads(text)
        else:
            entries = list(key)
        factors = [tuple(factor) for factor in (entries if np.ndim(entries[0]) else [entries])]
        if all(factor and all(np.issubdtype(type(a), np.integer) and a >= 0 for a in factor) for factor in factors):
            return tuple(factors) if len(factors) > 1 else factors[0]
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise ValueError(f"{key!r} is not the index of a control point, such as (2, 0) or ((2, 0, 0), (1, 0))")


def arranged(pairs: Iterable[tuple[Any, Any]]) -> tuple[Basis, Array]:
    """The basis that the indices belong to, and the points (size, m) in its order."""
    points: dict[Any, Array] = {}
    for key, values in pairs:
        index = as_index(key)
        if index in points:
            raise ValueError(f"control point {index} is given twice; remove one")
        points[index] = np.atleast_1d(numbers(values, f"control point {index}")).astype(float)
    if not points:
        raise ValueError("there are no control points")
    first = next(iter(points))
    factors = first if isinstance(first[0], tuple) else [first]
    basis = Basis(tuple(map(len, factors)), tuple(int(sum(factor)) for factor in factors))
    indices = basis.indices()
    odd = points.keys() - set(indices)
    if odd:
        raise ValueError(f"control points {first} and {min(odd, key=str)} differ in degree or length; correct one")
    for index in indices:
        if index not in points:
            raise ValueError(f"control point {index} is missing; degree {basis.degree} needs all {basis.size}")
        point = points[index]
        if point.shape != (points[first].size or 1,) or not np.isfinite(point).all():
            raise ValueError(
                f"control point {index} is {point.tolist()}, but each needs the same number of finite values"
            )
    return basis, np.array([points[index] for index in indices])


def read_control_points(path: PathLike) -> tuple[Basis, Array]:
    file = Path(path)
    suffix = _suffix(file, (".csv", ".tsv", ".json", ".yml", ".yaml"))
    if file.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{file} is larger than the limit of {LARGEST_FILE >> 20} MB for control points")
    try:
        if suffix in (".csv", ".tsv"):
            return arranged(_table_pairs(file))
        text = file.read_text(encoding="utf-8-sig")
        return arranged(_json_pairs(text) if suffix == ".json" else _yaml_pairs(text))
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{file}: {error}") from None


def write_control_points(path: PathLike, basis: Basis, points: Array) -> None:
    file = Path(path)
    suffix = _suffix(file, (".csv", ".tsv", ".json"))
    rows = dict(zip(map(str, basis.indices()), points.tolist()))
    if suffix == ".json":
        text = json.dumps(rows) + "\n"
    else:
        quote, delimiter = ('"', ",") if suffix == ".csv" else ("", "\t")
        text = "".join(delimiter.join([quote + key + quote, *map(repr, row)]) + "\n" for key, row in rows.items())
    replace_file(file, text.encode())


def _suffix(file: Path, known: tuple[str, ...]) -> str:
    if file.suffix.lower() not in known:
        raise ValueError(f"{file}: the ending picks the format of the control points; use one of {', '.join(known)}")
    return file.suffix.lower()


def _table_pairs(file: Path) -> Iterable[tuple[str, Any]]:
    try:
        table = read_table(file, header=0)
    except ValueError as error:  # its advice is about options that this reader does not have
        cause = str(error).removeprefix(f"{file}: ").rpartition("; ")[0]
        raise ValueError(f"{cause}; each line must hold an index and its numbers, in UTF-8") from None
    return zip(table[table.names[0]].tolist(), table.values[:, 1:])


def _json_pairs(text: str) -> Iterable[tuple[str, Any]]:
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)  # a dict would hide a key that is given twice
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error})") from None
    if not isinstance(pairs, tuple):
        raise ValueError('the file must hold one object, such as {"(1, 0)": [0.5], "(0, 1)": [2.0]}')
    return pairs


def _yaml_pairs(text: str) -> Iterable[tuple[str, Any]]:
    try:
        import yaml
    except ImportError:
        raise ImportError("reading YAML needs PyYAML: pip install 'mlsurrogate[yaml]'") from None
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):  # a few can stand for gigabytes
            raise ValueError("aliases such as *name are not read; write out the numbers")
        loader = yaml.SafeLoader(text)
        document = loader.get_single_node()
        if not isinstance(document, yaml.MappingNode):
            raise ValueError("the file must hold indices with their numbers, such as (2, 0): [1.5, 0.25]")
        return loader.construct_pairs(document, deep=True)  # a dict would hide a key that is given twice
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML ({' '.join(str(error).split())})") from None
