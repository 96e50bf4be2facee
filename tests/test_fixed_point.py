"""Quantized models against their float originals, and the integer C against its emulation."""

import os
import pickle
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from exported import MODELS, compile_c, inner, plain, pruned, run_c, strays, truth, under
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from test_region import REGIONS, ROWS, bounded, flags

import mlsurrogate as ms
from mlsurrogate.core import ACTIVATIONS, Network
from mlsurrogate.export import to_c, to_onnx
from mlsurrogate.export.fixed import correction, exponentials
from mlsurrogate.export.fixed.curves import table, warped
from mlsurrogate.export.fixed.formats import Scheme
from mlsurrogate.graph import Function, argument
from mlsurrogate.training.base import Samples

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.export.PrecisionWarning")

UNIT = np.random.default_rng(0).random((400, 2))
FRESH = np.random.default_rng(1).uniform(0.02, 0.98, (500, 2))
EXTREMES = [-(2**31), 1 - 2**31, -1, 0, 1, 2**31 - 1]


@cache
def made(name):
    return MODELS[name]()


def response(x):
    return np.sin(4 * x[:, 0] * x[:, 1]) + np.exp(-3 * x[:, 0])


@cache
def fitted(activation="tanh", layers=(5, 4, 1)):
    n, y = (UNIT - UNIT.mean(axis=0)) / UNIT.std(axis=0), response(UNIT)
    trained = ms.LevenbergMarquardt(60).train(Network.random(2, layers, activation), Samples(n, y[:, None]))
    return plain(UNIT, network=trained.network)


def lost(quantized, model, x=FRESH):
    y = model.predict(x)
    return np.sqrt(np.mean((quantized.predict(x) - y) ** 2)) / y.std()


def assert_c_equals_emulation(quantized, x, folder):
    usual = quantized.encode(x)
    rng, shape = np.random.default_rng(0), (300, usual.shape[1])
    wild = [rng.choice(EXTREMES, shape), rng.choice(EXTREMES[1::4], shape), rng.integers(-(2**31), 2**31, shape)]
    codes = np.vstack([usual, *wild, np.outer(EXTREMES, np.ones(shape[1], int))]).astype(np.int32)
    y, status = quantized.predict_integers(codes)
    got, statuses = run_c(to_c(quantized, folder / "pump"), "pump_predict", codes, y.shape[1])
    assert_array_equal(got, y)
    assert_array_equal(statuses, status)


@pytest.mark.parametrize(
    "name, policies, bits, granularity",
    [
        ("everything", ["ignore"], 8, "neuron"),
        ("everything", ["ignore", "clip", "clip", "nan"], 32, "weight"),
        ("field", ["ignore", "clip"], 4, "layer"),
        ("classifier", ["ignore"], 13, "weight"),
        ("bent", ["ignore"], 10, "neuron"),
        ("cliff", ["ignore"], 16, "neuron"),
    ],
)
def test_integer_c_equals_the_emulation_bit_for_bit(name, policies, bits, granularity, tmp_path):
    model, x = made(name)
    assert_c_equals_emulation(
        ms.quantize(under(model, policies), bits, granularity, correct=False), np.vstack([x, strays(x)]), tmp_path
    )


@pytest.mark.parametrize("policies", [["clip"], ["nan"], ["nan", "clip"]], ids="".join)
@pytest.mark.parametrize("name", MODELS)
def test_wide_integers_follow_the_float_model_with_its_policies_and_flags(name, policies):
    model, x = made(name)
    model, x = under(model, policies), np.vstack([inner(x), strays(x)])
    quantized = ms.quantize(model, 24, correct=False)
    y = truth(model, x)[0]
    spread = np.nanmax(np.abs(y), axis=0) + 1e-300
    assert_allclose(quantized.values(x) / spread, y / spread, atol=2e-4)
    got, wanted = quantized.out_of_sample(x), model.out_of_sample(x)
    assert_array_equal(got.outputs, wanted.outputs)
    assert_array_equal(got.rows, wanted.rows)
    assert_array_equal(got.inputs[x != 0], wanted.inputs[x != 0])  # under abs_log, 0 has no code, and is flagged


def test_an_output_that_levels_off_at_the_end_of_its_range_is_inside():
    model = plain(UNIT, maptype="square")
    zero = model.predict(UNIT) == 0
    assert zero.any() and not ms.quantize(model, 16).out_of_sample(UNIT).outputs[zero].any()


def test_the_float_helpers_give_what_predict_does(tmp_path):
    model, x = made("everything")
    quantized, x = (
        ms.quantize(under(model, ["clip", "ignore", "nan"]), 8, correct=False),
        np.vstack([inner(x), strays(x)]),
    )
    got, status = run_c(to_c(quantized, tmp_path / "pump"), "pump_predict_physical", x, len(model.model_.outputs))
    assert_allclose(got, quantized.predict(x), rtol=1e-13)
    assert_array_equal(status > 0, quantized.out_of_sample(x).rows)


def test_the_macros_tell_how_a_column_crosses(tmp_path):
    x = UNIT * [1, 1e-7] + [1e6, 0]
    model = plain(x, shift=3, maptype="log")
    quantized = ms.quantize(model, 16)
    macros = dict(
        re.findall(r"#define PUMP_(\w+) \(?([-+.e\d]+)", to_c(quantized, tmp_path / "pump").files[0].read_text())
    )
    scale, offset = (np.array([float(macros[f"INPUT_{j}_{key}"]) for j in (0, 1)]) for key in ("SCALE", "OFFSET"))
    out, status = quantized.predict_integers(np.rint((inner(x) - offset) * scale).astype(int))
    t = out[:, 0] / float(macros["OUTPUT_0_SCALE"]) + float(macros["OUTPUT_0_OFFSET"])
    assert_allclose(10**t, model.predict(inner(x)), rtol=1e-3)
    assert not status.any()


@pytest.mark.parametrize("bits, granularity", [(8, "layer"), (16, "neuron"), (32, "weight")])
def test_sums_at_their_worst_saturate_and_never_wrap(bits, granularity, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (50, 64))
    x[:2] = [[1], [-1]]
    network = Network.random(64, [2, 1], "linear")
    network.weights[:], network.weights[70] = 0.99, 99.0
    model = under(plain(x, network=network), ["ignore"])
    quantized, growing = ms.quantize(model, bits, granularity), np.geomspace(1, 1e12, 30)[:, None] * np.ones(64)
    assert_allclose(quantized.predict(x[:2]), model.predict(x[:2]), rtol=0.02)
    assert (np.diff(quantized.predict(np.vstack([-growing[::-1], growing]))) >= 0).all()
    assert_c_equals_emulation(quantized, np.vstack([x, growing, -growing]), tmp_path)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"linear", "exp"}))
@pytest.mark.parametrize("bits, exponent", [(8, 2), (16, 6), (16, -3), (24, 4), (28, 1)])
def test_a_table_is_right_to_a_few_last_bits(name, bits, exponent):
    curve = table(name, ACTIVATIONS[name], exponent, bits + 3, bits)
    z = np.linspace(1 - 2 ** (bits + 2), 2 ** (bits + 2) - 1, 5001).astype(int)[:, None]
    wanted = ACTIVATIONS[name](z * 2.0 ** (curve.exponent - bits - 2)) * 2.0**curve.fraction
    assert np.abs(curve.function.run(z)[0] - wanted).max() < 4
    assert np.abs(wanted).max() > 2 ** (bits - 2) - 2


@pytest.mark.parametrize("bits", [8, 16, 24])
@pytest.mark.parametrize("rates", [[0, 1e-12], [0.01, -0.3], [0.6, -2]])
def test_a_warp_is_right_to_its_last_bit_and_rises_until_it_saturates(bits, rates):
    n, given = np.linspace(-15.99, 15.99, 3001)[:, None] * np.ones(2), argument("n", 2, 2**30)
    graph = Function("warped", given, {"y": warped(given, 4, np.array(rates), np.array([3.5, 1.5]), bits)})
    got, inside = graph.run(np.rint(n * 2**26))[0] / 2**26, np.abs(n) < [3.5, 1.5]
    wanted = np.column_stack([np.expm1(b * n[:, 0]) / b if b else n[:, 0] for b in rates])
    assert np.abs(got - wanted)[inside].max() < 32 / 2 ** (bits - 1)
    assert np.diff(got, axis=0).min() > -1e-6


@pytest.mark.parametrize("bits", [4, 12, 20, 28])
def test_the_asinh_of_exponentials_is_right_to_a_few_last_bits_however_far_they_lie_apart(bits):
    scheme, rng = Scheme(8, "neuron", bits), np.random.default_rng(0)
    fraction, matrix = exponentials.fraction_of_exponents(scheme), np.array([[1.5, -5e-6, 0.01], [0, 0, 0], [0, 1, -9]])
    z, given = np.rint(rng.uniform(-30, 30, (3000, 2)) * 2**fraction), argument("z", 2, 2 ** (fraction + 5))
    out = exponentials.asinh_of_sums(given, matrix, 2e13, scheme)
    got, terms = Function("cliff", given, {"y": out.value}).run(z)[0], np.exp(z / 2**fraction)
    sums, sizes = (terms @ w[:, :-1].T + w[:, -1] for w in (matrix, np.abs(matrix)))
    magnified = np.maximum(sizes / np.hypot(sums, 1), 1)  # where the terms cancel, so do their digits
    assert (np.abs(got - np.arcsinh(sums) * 2.0**out.fraction) < 4 * magnified).all()
    assert not got[:, 1].any()


@pytest.mark.parametrize("activation", ["exp", "asinh"])
def test_a_layer_of_exp_or_asinh_alone_keeps_its_digits(activation):
    network = Network.random(2, [6, 1], activation)
    network.matrices()[0][:2, -1], network.matrices()[1][0, 1] = [-30, 20], 2e-9
    model = plain(UNIT, network=network)
    assert lost(ms.quantize(model, 16, activation_bits=20, correct=False), model) < 3e-4


def test_the_correction_leaves_the_weights_of_exponentials_unrounded():
    model, x = made("cliff")
    corrected, rounded = (ms.quantize(model, 8, x=x, correct=correct) for correct in (True, False))
    assert corrected.report_.loss.error[0] < rounded.report_.loss.error[0] / 3
    assert rounded.model_.heads[0].members[0].network.matrices()[2][0, 1] == -5e-6


def test_finer_formats_and_more_bits_cost_bytes_and_gain_accuracy():
    model = plain(UNIT, network=(net := Network.random(2, [24, 24, 1])).with_weights(net.weights**3))
    by_format = [ms.quantize(model, 8, granularity, correct=False) for granularity in ("layer", "neuron", "weight")]
    for series in (by_format, [ms.quantize(model, bits, activation_bits=20, correct=False) for bits in (4, 7, 12, 16)]):
        assert (np.diff([lost(quantized, model) for quantized in series]) < 0).all()
        assert (np.diff([q.report_.sizes["weights"] + q.report_.sizes["formats"] for q in series]) > 0).all()
    assert ms.quantize(plain(UNIT, [8, 1]), 13).report_.sizes["weights"] == (2 * 8 + 8) * 13 / 8
    for matrix in by_format[0].model_.heads[0].members[0].network.matrices():
        steps = matrix[:, :-1] / 2.0 ** np.ceil(np.log2(np.abs(matrix[:, :-1]).max() / 127))
        assert_array_equal(steps, np.rint(steps))


def test_the_bytes_are_those_of_the_compiled_arrays_and_pruned_links_take_none(tmp_path):
    network = Network.random(2, [40, 40, 1])
    whole, sparse = (
        ms.quantize(plain(UNIT, network=n), 6, "weight", correct=False) for n in (network, pruned(network, 0.8))
    )
    assert sparse.report_.sizes["weights"] < 0.25 * whole.report_.sizes["weights"]
    assert_c_equals_emulation(sparse, UNIT, tmp_path)
    compile_c(tmp_path, "-c", "pump.c")
    symbols = subprocess.run(["nm", "-S", "pump.o"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert sum(int(size, 16) for size in re.findall(r" (\w+) r ", symbols)) == sparse.report_.bytes


@pytest.mark.parametrize("activation, layers", [("tanh", (5, 4, 1)), ("squareplus", (10, 1)), ("sin", (4, 4, 1))])
def test_training_rows_beat_rounding_on_fresh_rows(activation, layers):
    model = fitted(activation, layers)
    quantized = ms.quantize(model, 8, x=UNIT, y=response(UNIT))
    assert lost(quantized, model) < lost(ms.quantize(model, 8, correct=False), model) / 5
    differences, report = quantized.predict(UNIT) - model.predict(UNIT), quantized.report_
    assert_allclose(
        [report.loss.mean[0], report.loss.worst[0]], [np.abs(differences).mean(), np.abs(differences).max()]
    )
    wrong = quantized.predict(UNIT) - response(UNIT)
    assert_allclose(report.error, np.sqrt(np.mean(wrong**2)) / response(UNIT).std())


def test_a_network_too_large_for_its_whole_matrix_is_corrected_by_layer(monkeypatch):
    monkeypatch.setattr(correction, "WORK", 0)
    model = plain(UNIT, network=(network := pruned(Network.random(2, [30, 30, "pm", 1]), 0.1)))
    quantized = ms.quantize(model, 6, x=UNIT)
    assert lost(quantized, model) < lost(ms.quantize(model, 6, correct=False), model) / 2
    assert not quantized.model_.heads[0].members[0].network.weights[~network.mask].any()


def test_the_correction_stops_where_more_would_not_show(monkeypatch):
    model = fitted()  # whose report claims an error of 1e-3
    monkeypatch.delattr(correction, "_in_stages")
    assert lost(ms.quantize(model, 20, x=UNIT), model) < 2e-4


def test_target_error_takes_the_fewest_bits():
    model = fitted()
    chosen = ms.quantize(model, target_error=1e-3, correct=False)
    assert (
        chosen.report_.loss.overall
        <= 1e-3
        < ms.quantize(model, chosen.scheme.bits - 1, correct=False).report_.loss.overall
    )
    with pytest.warns(ms.estimators.TargetMissedWarning, match="integers' precision"):
        assert ms.quantize(model, target_error=1e-12).scheme.bits == 32


def test_target_error_counts_the_error_against_y():
    model, y = plain(UNIT, [1]), plain(UNIT, [1]).predict(UNIT)
    noisy = y + 0.1 * y.std() * np.random.default_rng(0).normal(size=len(y))
    assert ms.quantize(model, x=UNIT, y=noisy, target_error=0.11).report_.error[0] <= 0.11
    with pytest.warns(ms.estimators.TargetMissedWarning, match="float model's own"):
        assert ms.quantize(model, x=UNIT, y=noisy, target_error=0.01).report_.loss.overall <= 0.01


def test_tiny_values_and_a_lone_pruned_input(tmp_path):
    network = Network.random(1, [12, 1], "linear")
    network = pruned(network.with_weights(network.weights * 1e-12), 0.6)
    model = plain(UNIT[:, :1], network=network)
    quantized = ms.quantize(model, 24)
    assert lost(quantized, model, FRESH[:, :1]) < 1e-4
    assert_c_equals_emulation(quantized, UNIT[:, :1], tmp_path)


@pytest.mark.parametrize("bits, most", [(8, 0.01), (16, 3e-4)])
def test_without_rows_the_model_labels_its_own(bits, most):
    model = fitted("squareplus", (10, 1))
    quantized = ms.quantize(model, bits)
    assert quantized.report_.corrected
    assert lost(quantized, model) < min(most, lost(ms.quantize(model, bits, correct=False), model) / 3)
    assert quantized.report_.loss.overall == pytest.approx(lost(quantized, model), rel=0.4)


def test_only_without_correction_may_a_quarter_of_the_spread_be_lost():
    model = fitted()
    with pytest.raises(ValueError, match=r"4-bit activations add an error of .*; use more bits, or correct=False"):
        ms.quantize(model, 4, activation_bits=4)
    with pytest.warns(ms.export.PrecisionWarning, match="leave out correct=False"):
        rounded = ms.quantize(model, 4, activation_bits=4, correct=False)
    assert rounded.report_.loss.overall > 0.25
    assert not rounded.report_.corrected


def test_a_loose_target_error_does_not_lead_to_a_useless_model():
    assert ms.quantize(fitted(), target_error=10, correct=False).report_.loss.overall <= 0.25


def test_a_tail_that_the_model_does_not_resolve_is_not_counted_as_lost():
    assert ms.quantize(made("cliff")[0], 24).report_.loss.overall < 1e-5  # one output falls from 60 to 1e-31


def test_a_classifier_keeps_its_labels():
    model, x = made("classifier")
    quantized = ms.quantize(model, 12)
    assert np.mean(quantized.predict(x) == model.predict(x)) > 0.98
    assert quantized.predict(x[0]) == model.predict(x[0])
    assert_allclose(quantized.predict_proba(x), model.predict_proba(x), atol=0.01)
    assert 0 < ms.quantize(model, 4).report_.changed < 0.5


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_or_pickled_model_writes_the_same_c(name, tmp_path):
    quantized = ms.quantize(made(name)[0], 9, "weight", correct=False)
    quantized.save(tmp_path / "saved")
    texts = []
    for model in (quantized, ms.load(tmp_path / "saved"), pickle.loads(pickle.dumps(quantized))):
        texts.append([repr(model.report_), *(file.read_text() for file in to_c(model, tmp_path / "pump").files)])
    assert texts[0] == texts[1] == texts[2]


def test_policies_warn_and_raise_in_the_emulation():
    with pytest.warns(ms.OutOfSampleWarning, match="'x1' is 2"):
        ms.quantize(plain(UNIT)).predict([0.5, 2])
    with pytest.raises(ms.OutOfSampleError, match="'x1' is 2"):
        ms.quantize(under(plain(UNIT), ["raise"])).predict([0.5, 2])
    with pytest.raises(ms.OutOfSampleError, match="output 'y1'"):
        ms.quantize(under(plain(UNIT[:, :1], [2]), ["ignore", "raise"])).predict([2.0])


def test_the_errors_can_be_plotted():
    quantized = ms.quantize(fitted())
    bars = quantized.plot_errors("y0", Figure().subplots()).patches
    assert sum(bar.get_height() for bar in bars) == len(quantized.report_.loss.differences)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"bits": 3}, "bits must be a whole number"),
        ({"bits": 8.5}, "bits must be a whole number"),
        ({"activation_bits": 29}, "activation_bits must be"),
        ({"granularity": "neurons"}, "Did you mean 'neuron'"),
        ({"bits": 8, "target_error": 0.1}, "one or the other"),
        ({"y": UNIT[:, 0]}, "y needs the rows x"),
        ({"x": UNIT, "y": UNIT}, "y has shape"),
        ({"x": UNIT * np.nan}, "NaN or inf"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.quantize(plain(UNIT), **arguments)


def test_a_quantized_model_leaves_only_as_integer_c(tmp_path):
    quantized = ms.quantize(plain(UNIT))
    with pytest.raises(ValueError, match="written in integers"):
        to_c(quantized, tmp_path / "pump", "float")
    with pytest.raises(TypeError, match="not a QuantizedModel"):
        to_onnx(quantized, tmp_path / "pump.onnx")
    with pytest.raises(ValueError, match="rows of 2 integers"):
        quantized.predict_integers(UNIT)


@pytest.mark.skipif(not (shutil.which("arm-none-eabi-gcc") or os.environ.get("CI")), reason="needs gcc-arm-none-eabi")
def test_a_cortex_m0_links_no_floating_point_routine(tmp_path):
    def routines():
        target = ["-mcpu=cortex-m0", "-mthumb", "-Os", "-nostdlib", "-Wl,--entry=pump_predict"]
        # gcc may turn a loop into one of these two, which every C library has.
        library = [f"-Wl,--defsym={name}=0" for name in ("memcpy", "memset")]
        compile_c(
            tmp_path, *target, *library, "-ffreestanding", "pump.c", "-lgcc", "-o", "pump", compiler="arm-none-eabi-gcc"
        )
        symbols = subprocess.run(["arm-none-eabi-nm", "pump"], cwd=tmp_path, capture_output=True, text=True).stdout
        assert "pump_predict" in symbols
        return re.findall(r"__aeabi_(?:c?[fd]\w+|u?[il]2[fd])|__\w+[sd]f[23]", symbols)

    for name in MODELS:
        to_c(ms.quantize(made(name)[0], correct=False), tmp_path / "pump")
        assert not routines()
    (tmp_path / "pump.c").write_text("float pump_predict(float x) { return x * 0.3f; }\n")
    assert routines(), "the check would not notice a float"


@pytest.mark.parametrize("policy", ["nan", "clip"])
@pytest.mark.parametrize("region", REGIONS.values(), ids=REGIONS)
def test_integers_flag_the_rows_outside_the_region(region, policy, tmp_path):
    quantized, wanted = ms.quantize(bounded(region, policy), 16, correct=False), flags(region)
    assert_array_equal(quantized.out_of_sample(ROWS).inputs, wanted)
    assert_array_equal(np.isnan(quantized.predict(ROWS)), wanted.any(axis=1) & (policy == "nan"))
    assert_c_equals_emulation(quantized, ROWS, tmp_path)


def test_the_emulation_says_why_a_row_is_outside_the_region():
    for policy, expect, kind in (("warn", pytest.warns, ms.OutOfSampleWarning), ("raise", pytest.raises, ValueError)):
        quantized = ms.quantize(bounded(REGIONS["levels"], policy), 16, correct=False)
        with expect(kind, match="row 1 lies between two levels"):
            quantized.predict([[1000.1, 2, 2], [1002, 2, 2]])
