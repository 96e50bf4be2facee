"""Surrogates of formats 1 and 2, rewritten as format 3 holds them before they are decoded."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.layers import SIZE

WITH_PARAMETER = ("offset_log", "asinh")  # every other map stood beside a 0


def upgraded(old: Mapping[str, Any], old_arrays: Mapping[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    """The document and the arrays of the same model in format 3."""
    document = deepcopy(dict(old))
    arrays = dict(old_arrays)
    _number_columns(document)
    document["region"] = []
    ends = {f"head{i}": table for i, table in enumerate(document["heads"])}
    for prefix, table in (ends | ({"field": document["field"]} if "field" in document else {})).items():
        for side in ("output",) if prefix == "field" else ("input", "output"):
            names, values = (
                np.asarray(table[key] if key in table else arrays[f"{prefix}.{key}"])
                for key in (f"{side}_maptype", f"{side}_map_parameter")
            )
            table[f"{side}_map_parameters"] = values[np.isin(names.astype(str), WITH_PARAMETER)]
    if f"stack{len(document['stacks'])}.weights" in arrays:
        raise ValueError("model.toml lists fewer stacks than the weights file holds")
    stacks = document["members"] = document.pop("stacks")
    counts = Counter(stack["head"] for stack in stacks)
    for i, head in enumerate(document["heads"]):
        head["number"] = i
        head["members"] = [k for k, stack in enumerate(stacks) if stack["head"] == i]
        head["weights"] = [1 / counts[i] for _ in head["members"]]
    for k, stack in enumerate(stacks):
        rates = document["heads"][stack["head"]].get("input_bend", arrays.get(f"head{stack['head']}.input_bend", []))
        stack |= {"number": k, "kind": "stack", "warp": bool(len(rates))}
        arrays |= _stack_arrays(k, arrays, np.asarray(rates, dtype=float))
    return document, arrays


def _number_columns(document: dict[str, Any]) -> None:
    """These stanzas went by position, so refuse them if the report shows that one was moved. Renaming does no harm."""
    inputs, outputs = ([stanza["name"] for stanza in document.get(key, [])] for key in ("params", "results"))
    told = {
        "params": (inputs, [pair for head in document["heads"] for pair in _inputs_told(head, inputs)]),
        "results": (outputs, list(enumerate(document["report"].get("names", [])))),
    }
    for key, (names, pairs) in told.items():
        is_class = key == "results" and document["report"].get("scales") == ["share wrong"]
        moved = [name for j, name in pairs if name in names and names[j : j + 1] != [name] and not is_class]
        if moved:
            raise ValueError(f"the [[{key}]] stanza of {moved[0]!r} is not in the place where it was saved")
        for j, stanza in enumerate(document.get(key, [])):
            stanza["number"] = j


def _inputs_told(head: Mapping[str, Any], names: list[str]) -> Iterator[tuple[int, str]]:
    """Columns and their names, from a head's line of the report, such as "log(a, c); direct(b) -> log"."""
    if not re.search(r"[,;()]", "".join(names)):
        entries = dict.fromkeys(zip(head.get("input_maptype", []), head.get("input_columns", [])))
        for maptype, listed in re.findall(r"(\w+)\(([^)]*)\)", head["maps"]):
            yield from zip((j for own, j in entries if own == maptype), listed.split(", "))


def _stack_arrays(k: int, arrays: Mapping[str, Array], rates: Array) -> dict[str, Array]:
    """A head's warp, which was the last step of its input transform, becomes the first layer of each of its stacks."""
    return {
        f"member{k}.weights": np.append(rates / SIZE, arrays[f"stack{k}.weights"]),
        f"member{k}.mask": np.append(rates != 0, arrays[f"stack{k}.mask"]),
        f"member{k}.samples": np.pad(arrays[f"stack{k}.directions"], [(0, 0), (len(rates), 0)]),
        f"member{k}.peaks": arrays[f"stack{k}.peaks"],
    }
