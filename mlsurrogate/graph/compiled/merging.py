"""Steps that can run side by side, as one.

Functions of single entries run on longer arrays, and products become one with a block-diagonal matrix. So a row costs
the same few calls however many heads and members a model has.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from .steps import Step, is_cheap, is_constant, producers, summed_columns


def merged(steps: list[Step], rows: int) -> list[Step]:
    """Fewer steps that fill the same registers."""
    groups = _groups(steps, rows)
    # From the last group back, sort each one's steps as their first reader takes them, so that it finds them in a row.
    wanted: dict[int, tuple[int, ...]] = {}
    for i, group in reversed(list(enumerate(groups))):
        group.sort(key=lambda step: wanted.get(step.out[0], (len(groups),)))
        for k, step in enumerate(group if group[0].is_elementwise else []):
            wanted |= {operand[0]: (i, j, k) for j, operand in enumerate(step.operands) if not is_constant(operand)}
    return [_as_one(group) for group in groups]


def _groups(steps: list[Step], rows: int) -> list[list[Step]]:
    """Take turns: everything else that is ready, one kind after another, and then all the products."""
    before = producers(steps)
    after = defaultdict(list)
    height = dict.fromkeys(steps, 0)
    for step in reversed(steps):
        for earlier in before[step]:
            after[earlier].append(step)
            height[earlier] = max(height[earlier], height[step] + 1)
    missing = {step: len(before[step]) for step in steps}
    ready = [step for step in steps if not missing[step]]
    groups = []
    while ready:
        kind = _kind(max(ready, key=lambda step: (step.op != "dot", height[step])))
        chosen = [step for step in ready if _kind(step) == kind]
        ready = [step for step in ready if _kind(step) != kind]
        groups += _narrow_enough(chosen, rows) if kind == "dot" else [chosen]
        for later in (later for step in chosen for later in after[step]):
            missing[later] -= 1
            if not missing[later]:
                ready.append(later)
    return groups


def _kind(step: Step) -> Any:
    """Steps of one kind can be merged."""
    if step.is_elementwise:
        return step.op, *map(is_constant, step.operands)
    return "dot" if step.op == "dot" else step


def _narrow_enough(products: list[Step], rows: int) -> list[list[Step]]:
    """Start another group where the zeros between the blocks of one would cost more than two calls."""
    groups: list[list[Step]] = []
    units = 0
    entries = 0
    read = set[int]()
    for step in products:
        own = set(step.operands[0].tolist())
        zeros = (units + len(step.out)) * len(read | own) - entries - step.matrix.size
        if not groups or not is_cheap(zeros // 2, rows):
            groups.append([])
            units = 0
            entries = 0
            read = set()
        groups[-1].append(step)
        units += len(step.out)
        entries += step.matrix.size
        read |= own
    return groups


def _as_one(group: list[Step]) -> Step:
    if len(group) == 1:
        return group[0]
    out = np.concatenate([step.out for step in group])
    operands = tuple(map(np.concatenate, zip(*(step.operands for step in group))))
    if group[0].is_elementwise:
        return Step(group[0].op, operands, out)
    read = np.unique(operands[0])
    blocks = [summed_columns(step.matrix, np.searchsorted(read, step.operands[0]), len(read)) for step in group]
    return Step("dot", (read,), out, np.vstack(blocks), np.concatenate([step.bias for step in group]))
