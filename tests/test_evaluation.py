"""The compiled graph, for one row and for blocks, against the plain evaluation and against finite differences."""

import pickle
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from judge import plainly
from numpy.testing import assert_allclose, assert_array_equal

from mlsurrogate.core import (
    ACTIVATIONS,
    MAPS,
    Network,
    Normalizer,
    OutOfSampleError,
    OutOfSampleWarning,
    Ranges,
    Transform,
    activations,
)
from mlsurrogate.core.columns import POLICIES
from mlsurrogate.core.maps import AbsLog, Asinh, Direct, Log, OffsetLog, Sign
from mlsurrogate.graph import Compiled, Function, activation, argument
from mlsurrogate.graph.compiled import kernels
from mlsurrogate.model import Calibration, Field, Head, Model, Report, Stack

X = np.random.default_rng(0).uniform(0.1, 0.9, (1300, 3))
INSIDE = 0.2 + 0.7 * (X - 0.1)
PLAIN = (Direct(),) * 3
UNCALIBRATED = Calibration(np.ones(1), np.ones(201))


def head(slots, hidden=(6, 5), activation="tanh", maps=PLAIN, columns=(0, 1, 2), ending=PLAIN[0], stacks=1, x=X):
    slots, rng = np.atleast_1d(slots), np.random.default_rng([*np.atleast_1d(slots), len(hidden)])
    inputs = replace(Transform.identity(np.array(columns, dtype=int)), maps=maps)
    inputs = replace(inputs, normalizer=Normalizer.fit(inputs.mapped(x))) if len(columns) else inputs
    networks = [Network.random(len(columns), [*hidden, len(slots)], activation, rng, "uniform") for _ in range(stacks)]
    normalizer = Normalizer(rng.uniform(-0.1, 0.1, len(slots)), rng.uniform(0.1, 0.3, len(slots)))
    outputs = Transform(slots, (ending,) * len(slots), normalizer)
    return Head.of(inputs, tuple(Stack.measured(n, inputs.forward(x)) for n in networks), outputs, UNCALIBRATED)


def model(*heads, outputs=None, x=X, policy="warn", **parts):
    count = outputs or 1 + max(h.outputs.columns.max() for h in heads)
    wide = Ranges.fit(np.outer([-1e100, 1e100], np.ones(count)), "output")
    return Model(Ranges.fit(x, policy=policy), wide, heads, Report((), (), np.zeros(1), np.zeros(1)), **parts)


def field():
    """Outputs 0 and 3 have their own heads, and the other five come from three coefficients."""
    maps = (Log(), Direct(), Asinh(2.0), Log(), Asinh(0.5))
    served = Transform(np.array([1, 2, 4, 5, 6]), maps, Normalizer(np.arange(5) / 4, np.arange(1, 6) / 3))
    basis = np.random.default_rng(0).normal(size=(3, 5))
    return model(head(7), head(3), head([8, 9], stacks=2), head(0), outputs=7, field=Field(basis, served, UNCALIBRATED))


def warped(slot, *rates, **more):
    """A head that lists the columns once for each stack, with that stack's rates."""
    maps = (Log(), Direct(), Log())
    plain = head(slot, maps=maps * len(rates), columns=(0, 1, 2) * len(rates), stacks=len(rates), **more)
    stacks = []
    for k, stack in enumerate(plain.members):
        mask = stack.network.mask.copy()
        stack.network.matrices(mask)[0][:, :-1] = np.arange(3 * len(rates)) // 3 == k
        stacks.append(Stack.measured(stack.network.with_mask(mask).warped(np.ravel(rates)), plain.inputs.forward(X)))
    return replace(plain, members=tuple(stacks))


def raised(low):
    return replace(low, outputs=replace(low.outputs, normalizer=Normalizer(np.full(1, 3.0), np.full(1, 0.2))))


FORMS = {
    "warps": model(warped(0, [0.3, -2.0, 1e-12])),
    "warps of each stack": model(
        warped(0, [0.3, 0, -0.1], [0, 0, 0], [-1.0, 0.5, 0]), head(1), warped(2, [0, 0.01, 0])
    ),
    "warped planes": model(warped(0, [0.3, -0.5, 0], hidden=()), warped(np.arange(1, 9), [0, 0.5, 0], hidden=())),
    "activations by layer": model(head(0, hidden=(4, 4, 4), activation=["squareplus", "sin", "squareplus", "linear"])),
    "cliff": model(
        head(0, hidden=(4, 2, 1), activation=["tanh", "exp", "asinh", "linear"], ending=Asinh(0.1)), head(1)
    ),
    **{name: model(head(0, activation=name)) for name in ACTIVATIONS},
    **{f"ending in {name}": model(head([0, 1], activation=["tanh", "silu", name])) for name in ACTIVATIONS},
    **{f"{name} output": model(head(1, ending=kind()), head(0)) for name, kind in MAPS.items() if name != "square"},
    "square output": model(raised(head(0, ending=MAPS["square"]()))),
    "plane": model(head(0, hidden=())),
    "constant": model(head(0, hidden=(), maps=(), columns=())),
    "constant beside a network": model(head(0, hidden=(), maps=(), columns=()), head(1)),
    "unused and repeated inputs": model(head(0, columns=(2, 0, 2, 2), maps=(Log(), Direct(), Direct(), Log()))),
    "maps with parameters": model(
        head(0, maps=(OffsetLog(0.1), Asinh(0.2), OffsetLog(3.0)), ending=OffsetLog(2.0)),
        head(1),
        head(2, maps=(Asinh(0.7), Log(), OffsetLog(0.1)), ending=OffsetLog(-1.0)),
    ),
    "every activation and depth": model(
        *(head(j, hidden=(4,) * (j % 4), activation=name, stacks=1 + j % 3) for j, name in enumerate(ACTIVATIONS))
    ),
    "one output each": model(
        head(0, hidden=(4,), activation="sin"), head(1, hidden=(3, 4, 5), stacks=2), head(2, hidden=())
    ),
    "several chains": model(head(1, hidden=(50, 50), stacks=3), head(0, hidden=(150,), activation="squareplus")),
    "more outputs than units": model(head(np.arange(600), stacks=2)),
    "sign after magnitude": model(head(0, ending=AbsLog()), head(1), head(0, hidden=(3,), ending=Sign())),
    "sign before magnitude": model(head(1, hidden=(3,), ending=Sign()), head(0), head(1, ending=AbsLog())),
    "pools": model(head(0, hidden=(8, "pm", 4, "pa"))),
    "wide": model(head(0, hidden=(300, 300))),
    "field": field(),
    "field with a sign": replace(field(), heads=(head(1, hidden=(3,), ending=Sign()), *field().heads)),
    "classes": model(head([0, 1, 2], activation="silu", stacks=2), classes=np.arange(3)),
}


@pytest.fixture(params=[False, True], ids=["AVX2", "AVX-512"])
def either_processor(request, monkeypatch):
    monkeypatch.setattr(kernels, "has_avx512", lambda: request.param)


def assert_compiled_check_passes(built, x):
    """Or the plain run, which mends rows that are not finite, would hide a fault of the compiled one."""
    for compiled in (built._values, built._slopes):
        assert all(compiled.block(x[:count], {}) is None for count in (1, 3, 9, min(100, compiled.most_rows)))


def assert_agrees_with_the_judge(built, x):
    built, expected = replace(built), plainly(built, x)  # a copy has no programs yet
    close = {"rtol": 1e-11, "atol": 1e-13}
    for count in (2, 3, 9, 37, 100, len(x), 9):
        assert_allclose(built.predict(x[:count]), expected[:count], **close)
    assert_compiled_check_passes(built, x)
    for p, y, of_block in zip(x[:4], expected, built.with_jacobian(x[:20])[1]):
        assert_allclose(built.predict_row(p), y, **close)
        value, slopes = built.row_with_jacobian(p)
        assert_allclose(value, y, **close)
        assert_allclose(slopes, of_block, rtol=1e-9, atol=1e-12)
        steps = 1e-6 * np.eye(len(p))
        assert_allclose(slopes, (plainly(built, p + steps) - plainly(built, p - steps)).T / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_model(form, either_processor):
    assert_agrees_with_the_judge(FORMS[form], INSIDE)


def test_an_exponential_may_saturate_the_layer_after_it(either_processor):
    steep = head(0, activation=["exp", "tanh", "linear"])
    steep.members[0].network.matrices()[0][...] *= 40
    assert_allclose(model(steep).predict(INSIDE), plainly(model(steep), INSIDE), atol=1e-12)


@pytest.mark.parametrize("name", MAPS)
def test_every_input_map(name):
    side = -1 if name == "neg_log" else 1
    built = model(head(0, maps=(MAPS[name](), Direct(), MAPS[name]()), x=side * X), x=side * X)
    assert_agrees_with_the_judge(built, side * INSIDE)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "silu", "squareplus", "sin"])
def test_kernels_keep_every_digit(name, either_processor):
    far = np.geomspace(1e-300, 1e15, 1024)
    z, given = np.concatenate([np.linspace(-45, 45, 98 * 1024), far, -far]), argument("z", 1)
    compiled, found = Compiled(Function("f", given, {"a": activation(name)(given)}), {}), np.empty((100, 1024, 1))
    for block, out in zip(z.reshape(found.shape), found):
        assert compiled.block(block, {"a": out}) is None
    exact = z.astype(np.longdouble)
    sigmoid = (1 + np.tanh(exact / 2)) / 2
    truth = {"tanh": np.tanh(exact), "sigmoid": sigmoid, "silu": exact * sigmoid, "sin": np.sin(exact)}
    truth["squareplus"] = (exact + np.hypot(exact, 2)) / 2 - 1
    size = 1 if name in ("tanh", "sigmoid", "sin") else 1 + np.abs(z)
    assert np.max(np.abs(found.ravel() - truth[name]) / size) < 8e-16


def test_a_sine_in_training_keeps_every_digit(monkeypatch):
    monkeypatch.setattr(activations, "has_avx512", lambda: True)
    z = np.concatenate([np.linspace(-45, 45, 5000), np.pi / 2 * np.arange(-9, 9), np.geomspace(1e-300, 1e15, 500)])
    sine, cosine = np.empty((2, len(z)))
    ACTIVATIONS["sin"].apply(z, sine, cosine)
    assert_allclose(sine, np.sin(z), rtol=2e-15)
    assert_allclose(cosine, np.cos(z), rtol=0, atol=1e-15)


def test_a_large_offset_costs_no_digits():
    x = X + np.array([1e9, 0, 0])
    built = model(head(0, x=x), x=x)
    assert_allclose(built.predict_row(x[0]), plainly(built, x[:1])[0], rtol=1e-13)
    assert_allclose(built.predict(x), plainly(built, x), atol=1e-14)


def test_bounds_far_wider_than_the_data_give_right_values(either_processor):
    far = np.geomspace(1e11, 1e15, 1024)[:, None] * np.array([1, 0, 0])
    built = model(head(0), x=np.vstack([-far, X, far]))
    assert_allclose(built.predict(far), plainly(built, far), atol=1e-13)


@pytest.mark.parametrize("value", [-5.0, 0.0, 0.0999, 0.5, 0.9001, 7.0, 1e300, np.inf, np.nan])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_single_row_meets_its_policy(policy, value):
    built, p = model(head(0, maps=(Log(), Direct(), Direct())), policy=policy), np.array([value, 0.5, 0.5])
    inside, near = value == 0.5, value in (0.0999, 0.9001)
    if (policy == "raise" and not inside) or (policy == "warn" and not np.isfinite(value)):
        with pytest.raises(ValueError, match="'x0' is"):
            built.predict_row(p)
        return
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        y, (same, slopes) = built.predict_row(p), built.row_with_jacobian(p)
    assert len(said) == (2 if policy == "warn" and not (inside or near) else 0)
    read = p.clip(built.inputs.low, built.inputs.high) if policy == "clip" else p
    expected = [np.nan] if policy == "nan" and not inside else plainly(built, read[None])[0]
    assert_allclose([y, same], [expected] * 2, rtol=1e-12)
    assert np.isnan(slopes).all() == np.isnan(expected).all()
    if policy == "clip" and not np.isnan(value):
        assert (slopes[0, 0] != 0) == inside


@pytest.mark.parametrize("name", ["abs_log", "sign"])
def test_a_hole_in_a_domain_gives_nan(name):
    built = model(head(0, maps=(MAPS[name](),) * 3, x=X - 0.5), x=X - 0.5, policy="ignore")
    assert np.isnan(built.predict_row(np.zeros(3))).all()
    assert np.isnan(built.predict(np.zeros((2, 3)))).all()
    assert built.out_of_sample(np.zeros((2, 3))).rows.all()


def test_a_warp_does_not_hide_a_value_outside_the_domain_of_its_map():
    built, x = model(warped(0, [0.5, 0, 0]), policy="ignore"), np.array([[0.0, 0.5, 0.5], [0.5, 0.5, 0.5]])
    for result in (built.predict(x), plainly(built, x), *built.with_jacobian(x), *built.interval(x, 0.9)):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


def test_a_stack_s_samples_need_only_the_entries_that_it_reads():
    both = warped(0, [0.3, 0, -0.1], [-1.0, 0.5, 0])
    stack, n = both.members[1], both.inputs.forward(X)
    direction = np.random.default_rng(0).normal(size=stack.network.mask.size) * stack.network.mask
    values, rates = stack(n), replace(stack, samples=direction[None]).deviations(n)
    moved = stack.network.with_weights(stack.network.weights + 1e-7 * direction)
    assert_allclose(values, stack.network(n), atol=1e-12)
    assert_allclose(rates[..., 0], (moved(n) - values) / 1e-7, atol=1e-3)


def test_one_odd_row_in_a_block_meets_its_policy():
    x, heads = INSIDE.copy(), [head(0, maps=(Log(), Direct(), Direct()))]
    x[1100, 0] = -1.0
    clipped = model(*heads, policy="clip")
    expected = plainly(clipped, x.clip(clipped.inputs.low, clipped.inputs.high))
    assert_allclose(clipped.predict(x), expected, atol=1e-13)
    expected[1100] = np.nan
    for policy in ("nan", "ignore"):
        assert_allclose(model(*heads, policy=policy).predict(x), expected, atol=1e-13)
    with pytest.raises(OutOfSampleError, match="row 1100"):
        model(*heads, policy="raise").predict(x)


@pytest.mark.parametrize("form", FORMS)
def test_rows_far_outside_get_the_plain_values_and_leave_the_others_alone(form, either_processor):
    built, x = replace(FORMS[form], inputs=Ranges.fit(X, policy="ignore")), INSIDE[:200].copy()
    built = replace(built, outputs=replace(built.outputs, policies=np.full(len(built.outputs), "ignore")))
    x[:9, 0] = [1e-9, 0.0, -3.0, 150.0, 1e4, 1e13, 1e300, np.inf, np.nan]
    if any("sin" in str(head.mixture).replace("asinh", "") for head in built.heads):
        x[5:7, 0] = 0.5  # the sine of such a number is only its rounding
    x[9, 1] = np.nan  # which some forms do not read
    assert_allclose(built.predict(x), plainly(built, x), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("form", ["tanh", "log output", "field"])
def test_an_output_outside_its_range_is_clipped_or_nan(form):
    y = plainly(FORMS[form], INSIDE[:20])
    ends = np.quantile(y, [0.1, 0.9], axis=0)
    clipped, built = (replace(FORMS[form], outputs=Ranges.fit(ends, "output", policy=p)) for p in ("clip", "nan"))
    assert_allclose([clipped.predict_row(p) for p in INSIDE[:20]], y.clip(*ends), rtol=1e-11, atol=1e-13)
    lost = [np.isnan(built.predict_row(p)).any() for p in INSIDE[:20]]
    assert any(lost)
    assert not all(lost)
    assert_array_equal(lost, built.outputs.outside(y).any(axis=1))


def test_an_output_that_overflows_is_infinite_without_a_warning_from_numpy():
    steep = head(0, ending=Log())
    steep = replace(steep, outputs=replace(steep.outputs, normalizer=Normalizer(np.array([400.0]), np.ones(1))))
    with pytest.warns(OutOfSampleWarning, match="is inf"):
        assert model(steep).predict_row(X[0]) == np.inf


def test_an_infinite_slope_stays_with_the_head_that_reads_it():
    roots = (MAPS["ninth_root"](), *PLAIN)
    built = model(head(0, maps=roots, columns=(0, 1, 2, 1), x=X - 0.5), head(1, x=X - 0.5), x=X - 0.5)
    y, slopes = built.row_with_jacobian(np.zeros(3))
    assert_allclose(y, plainly(built, np.zeros((1, 3)))[0])
    assert_array_equal(np.isfinite(slopes), [[False, True, True], [True, True, True]])


def test_buffers_stay_small_beside_many_unused_inputs():
    x = np.tile(X[:1024], 300)
    built = model(head(0, x=x), x=x[:50], policy="ignore")
    tracemalloc.start()
    y, peak = built.predict(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
    assert_allclose(y, plainly(built, x), atol=1e-13)


def test_rows_of_other_types():
    built = model(head(0, x=10 * X), x=10 * X)
    for dtype in (int, np.uint8, np.float32):
        p = np.array([2, 5, 7], dtype=dtype)
        assert_array_equal(built.row_with_jacobian(p)[1], built.row_with_jacobian(p.astype(float))[1])
        assert_array_equal(built.predict(np.array([p, p])), built.predict(np.array([p, p], dtype=float)))


@pytest.mark.parametrize("form", ["plane", "tanh", "field"])
def test_results_outlive_the_next_call(form):
    def results(x):
        return [FORMS[form].predict_row(x[0]), *FORMS[form].row_with_jacobian(x[0]), FORMS[form].predict(x[:4])]

    first = results(INSIDE)
    kept = [part.copy() for part in first]
    for part in results(INSIDE[10:]):
        part.fill(np.nan)
    for part, copy, again in zip(first, kept, results(INSIDE)):
        assert_array_equal(part, copy)
        assert_array_equal(again, copy)


def test_a_used_model_pickles_and_repeats_itself():
    built = FORMS["maps with parameters"]
    row, block = built.predict_row(INSIDE[0]), built.predict(INSIDE)
    copy = pickle.loads(pickle.dumps(built))
    assert_array_equal(copy.predict_row(INSIDE[0]), row)
    assert_array_equal(copy.predict(INSIDE), block)


def test_threads_share_a_model():
    def evaluate(built, i):
        return np.concatenate(
            [built.predict_row(INSIDE[i]), *built.row_with_jacobian(INSIDE[i])[1], *built.predict(INSIDE[i:][:90])]
        )

    alone, shared = FORMS["every activation and depth"], replace(FORMS["every activation and depth"])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(evaluate, [shared] * 400, range(400)))
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(found, [evaluate(alone, i) for i in range(400)])
