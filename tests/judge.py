"""A model of stacks evaluated slowly and plainly, as docs/format.md says. It uses nothing of the graph."""

import numpy as np

from mlsurrogate.core import softmax


def plainly(model, p):
    """The outputs (n, m) at the rows p, with no policy on either side."""
    count, lost, slots = len(model.outputs), ~np.isfinite(p).all(axis=1), {}

    def fill(columns, values):
        for slot, column in zip(columns, values.T):
            slots[slot] = slots.get(slot, 1.0) * column

    with np.errstate(all="ignore"):
        for head in model.heads:
            lost |= ~np.isfinite(head.inputs.mapped(p)).all(axis=1)
            n = head.inputs.forward(p)
            mean = sum(weight * stack.network(n) for stack, weight in zip(head.members, head.weights))
            fill(head.outputs.columns, head.outputs.inverse(mean))
        if model.field is not None:
            coefficients = np.column_stack([slots[count + i] for i in range(len(model.field.basis))])
            fill(model.field.outputs.columns, model.field.outputs.inverse(coefficients @ model.field.basis))
        y = np.column_stack([slots[j] for j in range(count)])
        y = y if model.classes is None else softmax(y)
    y[lost] = np.nan
    return y
