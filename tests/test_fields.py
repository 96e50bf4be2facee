"""Which tables get a basis, and what is measured of very many columns at once."""

import numpy as np
import pytest

from mlsurrogate.core import Ranges
from mlsurrogate.search.fields import find_basis
from mlsurrogate.search.mapping import Scaling

X = np.random.default_rng(0).random((200, 4))


def basis_of(y):
    return find_basis(y, np.arange(y.shape[1]), Scaling("mean", "std", True), {})


def unrelated(rng):
    return np.column_stack([np.tanh((X - 0.5) @ rng.normal(size=4)) * 10 ** rng.uniform(-3, 3) for _ in range(50)])


def test_unrelated_smooth_outputs_get_no_basis_although_a_few_components_dominate():
    y = unrelated(np.random.default_rng(1))
    sizes = np.linalg.svd((y - y.mean(axis=0)) / y.std(axis=0), compute_uv=False)
    assert sizes[4] < 0.2 * sizes[0]
    assert basis_of(y) is None


@pytest.mark.parametrize("noise", [0, 0.05])
def test_outputs_that_repeat_each_other_share_a_basis_in_any_order(noise):
    rng = np.random.default_rng(2)
    y = np.sin(3 * X) @ rng.normal(size=(4, 50)) + noise * rng.normal(size=(200, 50))
    assert basis_of(y) is not None


@pytest.mark.parametrize(("runs", "points"), [(300, 1200), (400, 300)])
def test_the_basis_of_a_large_field_gives_it_back(runs, points):
    a, b = np.random.default_rng(3).random((2, runs, 1))
    t = np.linspace(0.1, 1, points)
    y = np.sin(9 * t * (1 + a)) * np.exp(-b * t)
    basis = basis_of(y)
    assert len(basis.vectors) < 30
    assert basis.transform.inverse(basis.coefficients(y) @ basis.vectors) == pytest.approx(y, abs=2e-5)


def test_each_output_warns_half_its_range_beyond_it_on_its_own_scale():
    u = np.linspace(0, 1, 101)
    ranges = Ranges.fit(np.column_stack([4 * u - 1, 10 ** (4 * u), -(10 ** (4 * u)), np.sinh(40 * u - 20)]), "output")
    assert ranges.quiet_low[:3] == pytest.approx([-3, 1e-2, -1e6])
    assert ranges.quiet_high[:3] == pytest.approx([5, 1e6, -1e-2])
    assert ranges.quiet_high[3] > 1e6 * ranges.high[3]
