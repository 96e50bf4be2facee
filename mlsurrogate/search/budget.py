"""How a build's work and its cap on links are shared among the heads. All of it is fixed at the start."""

import numpy as np

from ..core.arrays import Array
from ..data.settings import EFFORTS
from .plan import Part, Plan
from .state import Search
from .work import standard_budget

FULL_HEADS = 8  # more heads than this get less work each
LEAST_WORK = 0.5  # below which even `fast` would return too little of a search
SIGN_LINKS = 2000  # for a head that only tells a sign
LEAST_POINTWISE = 2.5  # for the model of a whole field: with less, a stack seldom finds a narrow feature
FIELD_BUDGET = 3.5  # times one head's, for all of a field's components


class Budget:
    """One search for each of the plan's parts, and the choice of those that deserve the next round."""

    def __init__(self, plan: Plan, deadline: float) -> None:
        self.plan, settings, rows = plan, plan.settings, len(plan.data.x)
        caps, effort = self._caps(), EFFORTS[settings.effort]
        self.components = [i for i, part in enumerate(plan.parts) if self._is_component(part)]
        crowding = min(1, (FULL_HEADS / max(len(plan.parts) - len(self.components), 1)) ** 0.7)
        least = LEAST_WORK + rows / 60_000  # long data took long to make, and deserves a look
        if plan.data.coordinates:
            least = max(least, LEAST_POINTWISE / len(plan.data.outputs) ** 0.5)
        budgets, planned = [], 0.0
        for part in plan.parts:
            standard = standard_budget(len(part.rows)) * part.share
            budgets.append(max(standard * effort, min(standard / 2, least)))
            if not self._is_component(part):
                budgets[-1] *= crowding
                planned += budgets[-1]
        field_budget = FIELD_BUDGET * max(standard_budget(rows) * effort, 2 * LEAST_WORK) if self.components else 0.0
        # Under a time limit, plan less work instead of being cut off in the middle of it.
        self.hurry = min(1.0, 0.7 * (settings.time_limit or np.inf) / max(planned + field_budget, 1e-9))
        self.field_budget = field_budget * self.hurry
        self.searches = list[Search]()
        for i, (part, budget, cap) in enumerate(zip(plan.parts, budgets, caps)):
            search = Search(
                part.validator,
                settings,
                np.random.default_rng([settings.seed, i]),
                budget=budget * self.hurry,
                usual=budget * self.hurry / max(effort, 1),
                cap=cap if part.ending is None or part.architecture else min(cap, SIGN_LINKS),
                target=None if self._is_component(part) or part.ending is not None else settings.target_error,
                deadline=deadline,
                component=self._is_component(part),
            )
            self.searches.append(search)

    def _is_component(self, part: Part) -> bool:
        return bool(part.slots[0] >= len(self.plan.data.outputs))

    def _caps(self) -> list[float]:
        """Share the cap evenly, beyond the least that each head needs. A field's lesser components go first."""
        parts, cap = self.plan.parts, self.plan.settings.links_maximum_number
        if not cap:
            return [np.inf] * len(parts)
        first = sum(not self._is_component(part) for part in parts)
        del parts[first + max(cap // 100, min(cap // 10, 4), 1) :]
        least = [self._fewest_links(part) for part in parts]
        if sum(least) > cap:
            raise ValueError(f"links_maximum_number is {cap}, but this model needs a minimum of {sum(least)}")
        return [count + (cap - sum(least)) // len(parts) for count in least]

    def _fewest_links(self, part: Part) -> int:
        features = part.validator.problem.features
        columns = features.transform.columns[features.subsets[0]]
        if part.architecture is not None:
            return part.architecture.network(columns, 0, "scaled").n_links
        return len(part.slots) * (2 if self.plan.settings.disconnect_inputs_if_possible else len(columns) + 1)

    def _variances(self) -> dict[int, float]:
        """The error variance that each component's head adds to the field, as a share of the field's own variance."""
        sizes: dict[int, Array] = {i: self.searches[i].problem.scale.normalizer.scale for i in self.components}
        total = sum(float(size @ size) for size in sizes.values())
        # A component's mean would miss it by no more than its size.
        misses = {i: np.minimum(self.searches[i].result.estimate.errors, 1) * size for i, size in sizes.items()}
        return {i: float(miss @ miss) / total for i, miss in misses.items()}

    def error(self) -> float:
        """The error of the worst output, with a field counted as one."""
        errors = [search.error for i, search in enumerate(self.searches) if i not in self.components]
        return max([*errors, sum(self._variances().values()) ** 0.5])

    def deserving(self, waiting: list[int]) -> list[int]:
        """These components, except those that add too little to the field's error to earn more work."""
        variances = self._variances()
        total, spent = sum(variances.values()), sum(self.searches[i].spent for i in self.components)
        goal = 0.5 * (self.plan.settings.target_error or self.plan.tuning.good_enough)
        least = max(0.1 * max((variances[i] for i in waiting), default=0), 0.005 * total)
        busy = total > goal**2 and spent < self.field_budget
        return [i for i in waiting if busy and variances[i] >= least]
