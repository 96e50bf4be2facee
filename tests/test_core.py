"""The core against formulas and finite differences, over every entry of its tables."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlsurrogate import core
from mlsurrogate.core import ACTIVATIONS, INITIALIZERS, MAPS, SCALES, SHIFTS, Column, Network, Normalizer, Ranges


def central(f, at, h=1e-6):
    """The derivatives of f by each entry of `at`, along the first axes of the result."""
    steps = h * np.eye(at.size).reshape(-1, *at.shape)
    rates = np.array([(f(at + step) - f(at - step)) / (2 * h) for step in steps])
    return rates.reshape(at.shape + rates.shape[1:])


# For each map: its parameters, a formula, values inside its domain, and values outside.
KNOWN_MAPS = {
    "direct": ((), lambda p: p, [-3.0, 0.5, 1e9], []),
    "log": ((), math.log10, [1e-30, 0.5, 1e30], [0.0, -1.0]),
    "neg_log": ((), lambda p: math.log10(-p), [-1e-30, -0.5, -1e30], [0.0, 1.0]),
    "abs_log": ((), lambda p: math.log10(abs(p)), [-1e-30, 0.5, -1e30], [0.0]),
    "offset_log": ((2.0,), lambda p: math.log10(p + 2), [-1.5, 0.5, 1e9], [-2.0, -3.0]),
    "logit": ((), lambda p: math.log(p / (1 - p)), [1e-30, 0.3, 0.99], [0.0, 1.0, -0.1, 2.0]),
    "ninth_root": ((), lambda p: math.copysign(abs(p) ** (1 / 9), p), [-512.0, 1e-9, 3.0], []),
    "square": ((), lambda p: p**2, [1e-30, 0.5, 1e30], [-1e-9]),
    "sign": ((), lambda p: math.copysign(1, p), [-512.0, 1e-9], [0.0]),
    "asinh": ((0.01,), lambda p: math.asinh(100 * p), [-1e9, 1e-9, 3.0], []),
}


@pytest.mark.parametrize("name", MAPS)
def test_map_has_its_formula_inverse_slope_and_domain(name):
    parameters, formula, inside, outside = KNOWN_MAPS[name]
    m, p = MAPS[name](*parameters), np.array(inside)
    assert_allclose(m.forward(p), [formula(value) for value in inside], rtol=1e-13)
    assert_allclose([m.forward(value) for value in inside], m.forward(p), rtol=1e-14)
    recovered = {"abs_log": np.abs(p), "sign": np.sign(p)}.get(name, p)
    assert_allclose(m.inverse(m.forward(p)), recovered, rtol=1e-12)
    assert_allclose(m.slope(p), (m.forward(p * (1 + 1e-6)) - m.forward(p * (1 - 1e-6))) / (2e-6 * p), rtol=1e-6)
    assert m.accepts(p).all()
    assert not m.accepts(np.array([*outside, np.nan])).any()


@pytest.mark.parametrize("name", ["offset_log", "asinh"])
def test_suited_parameters_accept_the_data_and_follow_its_unit(name):
    p = np.array([-2.0, 0.0, 0.0, 1.0, 50.0])
    plain, tiny = MAPS[name].suited_to(p), MAPS[name].suited_to(1e-20 * p)
    assert plain.accepts(p).all()
    assert_allclose(np.diff(tiny.forward(1e-20 * p)), np.diff(plain.forward(p)), atol=1e-12)


def test_sign_snaps_and_logit_stays_finite():
    assert_array_equal(MAPS["sign"]().inverse(np.array([-0.2, 0.0, 7.0])), [-1, 1, 1])
    assert_array_equal(MAPS["logit"]().inverse(np.array([-1e4, 1e4, np.nan])), [0, 1, np.nan])


@pytest.mark.parametrize(
    ("values", "name"),
    [([1, 900], "direct"), ([1, 2e3], "log"), ([-1, -2e3], "neg_log"), ([-1, 1], "direct"), ([-1, 1, 1e6], "asinh")],
)
def test_natural_scale(values, name):
    assert core.natural_scale(np.array(values, dtype=float)).name == name


def test_one_value_near_zero_does_not_make_a_scale_logarithmic():
    assert core.natural_scale(np.linspace(1e-17, 1, 100)).name == "direct"


KNOWN_ACTIVATIONS = {
    "linear": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: np.where(z > 0, z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "squareplus": lambda z: (z + np.sqrt(z * z + 4)) / 2 - 1,
    "sin": np.sin,
    "exp": lambda z: math.e**z,
    "asinh": lambda z: np.sign(z) * np.log(np.abs(z) + np.sqrt(z * z + 1)),
}


@pytest.mark.parametrize("count", [10, 5000])  # short and long arrays may take different routes
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_has_its_formula_slope_and_bounds(name, count):
    activation, formula, z = ACTIVATIONS[name], KNOWN_ACTIVATIONS[name], np.linspace(-8, 8, count)
    value, slope = np.empty(count), np.empty(count)
    activation.apply(z.copy(), value, slope)
    assert_allclose(value, formula(z), atol=1e-14)
    assert_allclose(activation(z), formula(z), atol=1e-14)
    assert_allclose(slope, (formula(z + 1e-6) - formula(z - 1e-6)) / 2e-6, atol=1e-8)
    far = activation(1e5 * z)
    assert np.isfinite(far).all()
    assert activation.bounds[0] <= far.min() <= far.max() <= activation.bounds[1]


COLUMN = np.array([[1.0], [2.0], [3.0], [10.0]])
KNOWN_SHIFTS = {"none": 0, "mean": 4, "min": 1, "min_centered": 5.5, "quantile": 1.15, "auto": 4}
KNOWN_SCALES = {"none": 1, "std": 12.5**0.5, "max": 6, "max_centered": 4.5, "range": 9, "quantile": 7.8, "auto": 6}


@pytest.mark.parametrize("shift", SHIFTS)
def test_shift(shift):
    assert_allclose(Normalizer.fit(COLUMN, shift).shift, [KNOWN_SHIFTS[shift]])


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_scale_in_any_unit(scale, unit):
    normalizer = Normalizer.fit(unit * COLUMN, "mean", scale)
    assert_allclose(normalizer.scale, [KNOWN_SCALES[scale] * (1 if scale == "none" else unit)])
    assert_allclose(normalizer.inverse(normalizer.transform(unit * COLUMN)), unit * COLUMN)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("scale", [name for name in SCALES if name != "none"])
def test_a_constant_column_is_never_divided_by_its_rounding_noise(shift, scale):
    t = np.tile([[0.1 + 0.2], [0.3]], (500, 1)) * [1e-20, 1.0, 1e20, 0.0]
    n = Normalizer.fit(t, shift, scale).transform(t)
    assert np.ptp(n, axis=0).max() < 1e-15
    assert np.abs(n).max() <= 1


def test_a_rare_value_is_scaled_even_if_the_quantiles_miss_it():
    t = np.zeros((100, 1))
    t[0] = 1e12
    assert Normalizer.fit(t, "quantile", "quantile").transform(t).max() == 1


def test_shared_normalisation_has_one_pair():
    t = np.array([[1.0, 10.0], [3.0, 30.0]])
    shared = Normalizer.fit(t, "min", "range", per_feature=False)
    assert_array_equal([shared.shift, shared.scale], [[1, 1], [29, 29]])


def test_auto_spares_a_mean_near_zero_and_pools_columns_that_look_alike():
    wave = np.array([-1.0, 1.0])[:, None]
    auto = Normalizer.fit(wave * [1, 1, 1, 1.1, 2] + [0.09, 0.5, 300, 300.1, 300], "auto", "auto")
    assert_allclose(auto.shift, [0, 0.5, 300.05, 300.05, 300])
    assert_allclose(auto.scale, [1.09, 1, 1.15, 1.15, 2])


@pytest.mark.parametrize("name", INITIALIZERS)
def test_initializer_has_its_spread_and_follows_the_seed(name):
    spreads = {"scaled": 0.1, "glorot": (2 / 400) ** 0.5, "he": 0.02**0.5, "uniform": 3**-0.5, "normal": 0.05}
    first, again, other = (Network.random(100, [300, 1], "tanh", seed, name) for seed in (1, 1, 2))
    assert first.matrices()[0][:, :-1].std() == pytest.approx(spreads[name], rel=0.03)
    assert_array_equal(first.weights, again.weights)
    assert not np.array_equal(first.weights, other.weights)


LOSSES = {
    "squared": (core.SquaredError(), [[0.3, -2.0], [1.0, 0.5], [0.0, 4.0]], lambda z, y: ((z - y) ** 2).sum() / 2),
    "cross_entropy": (
        core.CrossEntropy(),
        [[1.0, 0.2], [0.0, 0.3], [0.0, 0.5]],
        lambda z, y: -(y * np.log(np.exp(z) / np.exp(z).sum(axis=0))).sum(),
    ),
    "logistic": (
        core.Logistic(),
        [[1.0, 0.0, 0.3]],
        lambda z, y: (y * np.log(1 + np.exp(-z)) + (1 - y) * np.log(1 + np.exp(z))).sum(),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_loss_has_its_formula_slope_and_hessian(name):
    loss, y, formula = LOSSES[name]
    y = np.array(y)
    z = np.random.default_rng(0).normal(0, 2, y.shape)
    assert loss.value(z, y).sum() == pytest.approx(formula(z, y))
    assert_allclose(loss.slope(z, y), central(lambda at: formula(at, y), z), atol=1e-8)
    hessians = np.einsum("injn->ijn", central(lambda at: loss.slope(at, y), z))
    assert_allclose(sum(root[:, None] * root for root in loss.roots(z)), hessians, atol=1e-8)
    assert all(np.isfinite(a).all() for a in (loss.value(1e4 * z, y), loss.slope(1e4 * z, y), *loss.roots(1e4 * z)))


def test_network_equals_the_written_out_formula():
    network = Network.random(3, [8, "pa", 4, "pm", 2], ["sigmoid", "relu", "tanh"], initializer="uniform")
    first, second, third = (matrix for matrix in network.matrices() if matrix.size)
    x = np.random.default_rng(0).normal(size=(5000, 3))
    h = 1 / (1 + np.exp(-(x @ first[:, :-1].T + first[:, -1])))
    h = np.maximum(h.reshape(-1, 4, 2).mean(axis=2) @ second[:, :-1].T + second[:, -1], 0)
    expected = np.tanh(h.reshape(-1, 2, 2).max(axis=2) @ third[:, :-1].T + third[:, -1])
    assert_allclose(network(x), expected, atol=1e-14)
    assert network.n_links == 8 * 4 + 4 * 5 + 2 * 3


def test_with_skips_each_layer_reads_all_before_it():
    network = Network.random(3, [4, 2, 1], "tanh", initializer="uniform", skips=2)
    first, second, third = network.matrices()
    x, ones = np.random.default_rng(0).normal(size=(50, 3)), np.ones((50, 1))
    a = np.tanh(np.hstack([x, ones]) @ first.T)
    b = np.tanh(np.hstack([a, x, ones]) @ second.T)
    assert_allclose(network(x), np.hstack([b, a, x, ones]) @ third.T, atol=1e-14)


STACKS = [([4, 3, 2], [name] * 3, 0) for name in ACTIVATIONS] + [([8, "pa", 4, "pm", 2], "silu", 0), ([2], "tanh", 0)]
STACKS += [([4, 3, 3, 2], "tanh", skips) for skips in (1, 2, 3)]


@pytest.mark.parametrize(("layers", "activation", "skips"), STACKS, ids=str)
def test_all_derivatives_match_finite_differences(layers, activation, skips):
    rng, network = np.random.default_rng(3), Network.random(3, layers, activation, initializer="uniform", skips=skips)
    x, seed, direction = rng.normal(size=(6, 3)), rng.normal(size=(2, 6)), rng.normal(size=network.weights.size)
    network = network.with_weights(network.weights / (2 if "exp" in activation else 1))  # or differences lose digits
    by_weight = central(lambda weights: network.with_weights(weights)(x).T, network.weights)  # (weights, outputs, rows)
    tape, gradient = core.Tape(network.layers), np.empty(network.weights.size)
    tape.forward(network.matrices(), core.inlet(x))
    assert_allclose(tape.tangent(network.matrices(direction)), np.tensordot(direction, by_weight, 1), atol=1e-7)
    tape.backward(seed)
    tape.gradient(network.matrices(gradient))
    assert_allclose(gradient, (by_weight * seed).sum(axis=(1, 2)), atol=1e-7)
    per_row = tape.jacobian(slice(1, 5), np.empty((gradient.size, 4)))
    assert_allclose(per_row, (by_weight * seed).sum(axis=1)[:, 1:5], atol=1e-7)
    assert_allclose(tape.input_gradient().T, central(lambda at: (network(at).T * seed).sum(), x), atol=1e-7)


@pytest.mark.parametrize(
    ("layers", "activation", "complaint"),
    [
        ([], "tanh", "must end with a number"),
        ([3, "pa", 1], "tanh", r"layers\[1\].*width before it is 3"),
        ([4, 0, 1], "tanh", r"layers\[1\] = 0"),
        ([4, 1], ["tanh"], "has 2 dense"),
        ([4, 1], "tahn", "Did you mean 'tanh'"),
    ],
)
def test_a_wrong_layout_is_named(layers, activation, complaint):
    with pytest.raises(ValueError, match=complaint):
        Network.random(2, layers, activation)


def test_transform_picks_maps_and_normalizes_columns():
    table, maps = np.array([[100.0, 7.0, 2.0], [1000.0, 7.0, 4.0]]), (MAPS["direct"](), MAPS["log"]())
    transform = core.Transform(np.array([2, 0]), maps, Normalizer(np.array([3.0, 2.0]), np.array([1.0, 0.5])))
    assert_allclose(transform.forward(table), [[-1, 0], [1, 2]])
    assert_allclose(transform.inverse(transform.forward(table)), table[:, [2, 0]])
    assert_allclose(transform.slope(table[:, [2, 0]])[0], [1, 2 / (100 * np.log(10))])
    assert table[0, 0] == 100


def test_a_column_shows_only_what_was_fixed():
    assert repr(Column("a", "log", out_of_sample="clip")) == "Column('a', maptype='log', out_of_sample='clip')"


def test_ranges_flag_strictly_with_the_ends_inside():
    ranges = Ranges.fit(np.array([[1.0], [np.nan], [2.0]]))
    p = np.array([[1.0], [2.0], [np.nextafter(2, 3)], [np.nextafter(1, 0)], [np.nan]])
    assert ranges.outside(p).ravel().tolist() == [False, False, True, True, True]


def test_warn_spares_new_samples_of_the_same_source_but_not_a_step_beyond_a_design():
    rng = np.random.default_rng(0)
    sampled = Ranges.fit(rng.uniform(size=(200, 3)))
    assert not sampled.message(rng.uniform(size=(2000, 3)))
    assert "'x1' is 1.2 in row 0" in sampled.message(np.array([[0.5, 1.2, 0.5]]))
    assert Ranges.fit(np.tile([[1.0], [2.0], [3.0]], (20, 1))).message(np.array([[3.01]]))


def test_ranges_tell_how_an_input_was_sampled():
    u = np.random.default_rng(0).uniform(size=100)
    p = np.column_stack([1 + 99 * u, 100**u, -(100**u), u - 0.5, 1e9 + u, 0 * u])
    assert Ranges.fit(p).even_in_log.tolist() == [False, True, True, False, False, False]


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"maptype": "lgo"}, "Did you mean 'log'"),
        ({"out_of_sample": "clamp"}, "out_of_sample"),
        ({"offset": 1.0}, "belongs to maptype 'offset_log'"),
        ({"maptype": "asinh", "unit": 0}, "must be positive"),
        ({"phys_bounds_mode": (2, 1)}, "low < high"),
        ({"x_mean": float("nan")}, "finite"),
    ],
)
def test_a_wrong_column_is_named(keywords, complaint):
    with pytest.raises(ValueError, match=f"column 'a'.*{complaint}"):
        Column("a", **keywords)
