"""What the rows cannot show of a model's error, however well they are met. It raises the report, but no rank."""

from dataclasses import replace

import numpy as np

from ..data.layout import Layout
from .region import Region, unseen_across
from .validation import Validator

HANDFUL = 12
FEW_HELD = 4
UNKNOWN_CURVE = 0.5  # the error between two levels, where a single run shows how the response bends


def cautious(validator: Validator, region: Region, unknown: float) -> Validator:
    """With a floor and a factor. `unknown` is the share of the response that a coarser level leaves to be learned."""
    problem, layout = validator.problem, validator.layout
    across = unseen_across(layout, region, problem.scale.forward(problem.y))
    floor = max(across, _luck(layout, validator.groups) * unknown, UNKNOWN_CURVE if layout.has_only_a_centre else 0.0)
    factor = 1.0
    # A few long runs differ in ways that none of them shows, and the best fit is the one that they happen to suit.
    if layout.curves and len(problem) > 3 * validator.groups:
        factor *= np.exp(problem.tuning.few_runs / max(validator.groups, 5))
    if validator.split.fixed:
        factor *= np.exp(FEW_HELD / max(len(validator.scored), 3))
    return replace(validator, floor=floor, caution=factor)


def _luck(layout: Layout, groups: int) -> float:
    """The error of the one among many candidates that meets a handful of left-out rows by chance."""
    checks = np.sqrt(groups * len(np.unique(layout.unit[:1000].round(2), axis=0)))
    checks = max(checks - (len(layout.box) - 1) / 2, checks / 2)
    return float(np.exp(1 - checks / 2) * (1 - checks / HANDFUL)) if checks < HANDFUL else 0.0
