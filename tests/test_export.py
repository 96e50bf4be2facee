"""What is exported is compiled or loaded, run, and compared with `predict`."""

import json
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
from exported import AWKWARD, MODELS, compile_c, inner, plain, pruned, run_c, strays, truth, under
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import MAPS, Network
from mlsurrogate.export import PrecisionWarning, to_c, to_onnx, to_python
from mlsurrogate.export.floats import QUICK
from mlsurrogate.export.onnx_file import COMPOSED
from mlsurrogate.graph import Function, argument

CASES = [
    ("everything", ["warn"]),
    ("everything", ["clip", "nan", "ignore"]),
    ("everything", ["nan", "clip"]),
    ("field", ["clip", "ignore"]),
    ("classifier", ["ignore"]),
    ("bent", ["ignore"]),
    ("cliff", ["ignore"]),
]
cases = pytest.mark.parametrize("name, policies", CASES, ids=lambda case: "".join(case))
UNIT = np.random.default_rng(0).random((100, 2))


@cache
def made(name):
    return MODELS[name]()


def case(name, policies):
    model, x = made(name)
    return under(model, policies), np.vstack([inner(x), strays(x, finite="warn" in policies)])


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x})


def assert_same(got, wanted):
    assert_allclose(got, wanted, rtol=1e-10, atol=1e-13)


@cases
def test_double_c_equals_predict(name, policies, tmp_path):
    model, x = case(name, policies)
    y, status = truth(model, x)
    got, flags = run_c(to_c(model, tmp_path / "new" / "pump"), "pump_predict", x, y.shape[1])
    assert_same(got, y)
    assert_array_equal(flags, status)
    assert {0, 1} <= set(status)


@cases
def test_onnx_equals_predict(name, policies, tmp_path):
    model, x = case(name, policies)
    assert to_onnx(model, tmp_path / "pump.onnx").loss is None
    onnx.checker.check_model(tmp_path / "pump.onnx", full_check=True)
    y, rows, inputs, outputs = run_onnx(tmp_path / "pump.onnx", x)
    assert_same(y, truth(model, x)[0])
    for got, wanted in zip((inputs, outputs, rows[:, 0]), model.out_of_sample(x)):
        assert_array_equal(got, wanted)


@cases
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_python_equals_predict(name, policies, tmp_path):
    model, x = case(name, policies)
    to_python(model, tmp_path / "pump.py")
    pump = runpy.run_path(tmp_path / "pump.py")
    assert_same(pump.get("predict_proba", pump["predict"])(x), truth(model, x)[0])
    for rows in (x, x[0]):
        for got, wanted in zip(pump["out_of_sample"](rows), model.out_of_sample(rows)):
            assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_float32_is_close_and_reports_what_it_loses(name, tmp_path):
    model, x = made(name)
    x = inner(x)
    y = truth(model, x)[0]
    c, graph = to_c(model, tmp_path / "pump", "float", x), to_onnx(model, tmp_path / "pump.onnx", "float32", x)
    compile_c(tmp_path, "-O2", "-c", "pump.c")
    narrow = x.astype(np.float32)
    results = run_c(c, "pump_predict", narrow, y.shape[1])[0], run_onnx(graph.files[0], narrow)[0]
    for export, got in zip((c, graph), results):
        assert got.dtype == np.float32
        assert_allclose(got, y, rtol=2e-4, atol=1e-5)
        assert 0.2 < export.loss.mean.sum() / np.abs(got - y).mean(axis=0).sum() < 5
        assert "worst" in repr(export)


def test_a_bend_does_not_hide_the_logarithm_of_zero(tmp_path):
    model, x = under(made("bent")[0], ["ignore"]), np.array([[0.0, 2, 1], [2, 2, 1]])
    first, second = model.model_.heads
    first = replace(first, members=tuple(replace(s, network=s.network.warped(0.3)) for s in first.members))
    model.model_ = replace(model.model_, heads=(first, second))
    got = run_c(to_c(model, tmp_path / "pump"), "pump_predict", x, 2)[0]
    assert np.isnan(got).tolist() == np.isnan(model.predict(x)).tolist() == [[True, True], [False, False]]


def test_a_built_model_runs_where_there_is_only_numpy(tmp_path):
    x = 1 + 9 * UNIT
    model = ms.Regressor(layers=[4, 1], trainer=ms.LevenbergMarquardt(5)).fit(x, x[:, 0] ** 4 / x[:, 1])
    to_python(model, tmp_path / "pump.py")
    site = Path(np.__file__).parents[1]
    for folder in site.glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    script = (
        "import importlib.util, pump; assert not importlib.util.find_spec('mlsurrogate');"
        "print([pump.predict([2, 3]).tolist(), pump.predict([[2, 3], [4, 5]]).tolist()])"
    )
    done = subprocess.run([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    one, both = json.loads(done.stdout)
    assert np.ndim(one) == 0
    assert_same([one, *both], model.predict([[2, 3], [2, 3], [4, 5]]))


def test_python_warns_and_raises_as_the_library_does(tmp_path):
    def exported(policy):
        to_python(under(plain(UNIT), [policy]), tmp_path / "pump.py")
        return runpy.run_path(tmp_path / "pump.py")["predict"]

    with pytest.warns(UserWarning, match="'x1' is 5 in row 1"):
        exported("warn")([[0.5, 0.5], [0.5, 5]])
    with pytest.raises(ValueError, match="'x1' is 5 in row 0"):
        exported("raise")([0.5, 5])
    with pytest.raises(ValueError, match="'x0' is nan"):
        exported("warn")([np.nan, 0.5])
    with pytest.raises(ValueError, match=r"give \(rows, 2\)"):
        exported("warn")([1, 2, 3])
    assert exported("warn")(np.empty((0, 2))).shape == (0,)


def test_python_matches_names_as_the_library_does(tmp_path):
    model, x = made("classifier")
    exported = runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])["predict_proba"]
    frame = pandas.DataFrame(x, columns=AWKWARD)[AWKWARD[::-1]]
    assert_same([exported(frame), exported(dict(frame))], [model.predict_proba(x)] * 2)
    assert_same(exported(frame.iloc[3]), model.predict_proba(x[3]))


def test_python_joins_the_blocks_of_a_long_batch(tmp_path):
    model, x = plain(UNIT, (4, 3)), np.random.default_rng(1).uniform(0.1, 0.9, (1500, 2))
    assert_same(runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])["predict"](x), model.predict(x))


def test_c_and_onnx_give_nan_and_a_flag_where_python_would_raise(tmp_path):
    model, x = under(plain(UNIT), ["raise"]), np.array([[0.5, 0.5], [0.5, 5]])
    got, status = run_c(to_c(model, tmp_path / "pump"), "pump_predict", x, 1)
    y, flagged, *_ = run_onnx(to_onnx(model, tmp_path / "pump.onnx").files[0], x)
    assert_same([got[:, 0], y[:, 0]], [[model.predict(x[0]), np.nan]] * 2)
    assert status.tolist() == [0, 3] and flagged.tolist() == [[False], [True]]


def test_awkward_names_stay_text(tmp_path):
    model, x = made("classifier")
    to_c(model, tmp_path / "pump")
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "pump.h"
        int main(void) {
            const char *names[] = PUMP_OUTPUT_NAMES;
            for (int j = 0; j < PUMP_OUTPUTS; j++) printf("%s|", names[j]);
            return 0;
        }
    """)
    compile_c(tmp_path, "main.c", "-o", "main")
    printed = subprocess.run([tmp_path / "main"], capture_output=True).stdout.decode()
    assert printed.split("|")[:-1] == [name.split("\0")[0] for name in AWKWARD]
    metadata = onnx.load(to_onnx(model, tmp_path / "pump.onnx").files[0]).metadata_props
    assert {entry.key: json.loads(entry.value) for entry in metadata} == dict.fromkeys(
        ["inputs", "outputs", "classes"], AWKWARD
    )
    pump = runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])
    assert pump["INPUTS"] == AWKWARD
    assert_array_equal(pump["predict"](x), model.predict(x))


@pytest.mark.parametrize("name", ["2-phase flow", "a.b", "_pump", "math", "pümp"])
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="cannot name a model in C"):
        to_c(plain(UNIT), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_two_models_share_one_program_and_one_source_file(tmp_path):
    to_c(plain(UNIT), tmp_path / "a" / "pump.c")
    to_c(plain(UNIT[:, :1], (3, 2)), tmp_path / "b" / "Pump", "float")
    (tmp_path / "both.c").write_text('#include "a/pump.c"\n#include "b/Pump.c"\nint n[PUMP_INPUTS - m_Pump_INPUTS];\n')
    compile_c(tmp_path, "-c", "both.c")


@pytest.mark.parametrize("precision, real, suffix", [("double", np.float64, ""), ("float", np.float32, "f")])
def test_constants_read_back_to_the_same_bits(precision, real, suffix, tmp_path):
    network = Network.random(2, [5, 1])
    weights = np.r_[1e-60, 1.0, network.weights[2:]]
    text = to_c(plain(UNIT, scale=3e-9, network=network.with_weights(weights)), tmp_path / "pump", precision).files[1]
    written = {real(word) for word in re.findall(rf"(-?\d[\d.]*(?:e[-+]\d+)?){suffix}\b", text.read_text())}
    assert {real(value) for value in [*weights, 3e-9]} <= written
    compile_c(tmp_path, "-c", "pump.c")


def test_pruned_links_are_not_in_the_c(tmp_path):
    network = pruned(Network.random(2, [30, 30, 1]), 0.8)
    text = to_c(plain(UNIT, network=network), tmp_path / "pump", jacobian=False).files[1].read_text()
    links = sum(np.count_nonzero(matrix[:, :-1]) for matrix in network.matrices())
    spelled = len(re.findall(r"^ +\+ -?\d\S* \* ", text, re.MULTILINE))
    assert spelled + sum(map(int, re.findall(r"double pump_weights_\d+\[(\d+)\]", text))) == links


def test_onnx_shapes_are_true_and_the_batch_is_free(tmp_path):
    model = plain(UNIT, (4, 3))
    proto = onnx.load(to_onnx(model, tmp_path / "pump.onnx").files[0])
    assert (proto.ir_version, proto.opset_import[0].version) == (7, 13)
    assert [(d.dim_param, d.dim_value) for d in proto.graph.output[0].type.tensor_type.shape.dim] == [
        ("rows", 0),
        ("", 3),
    ]
    for count in (1, 7):
        assert_same(run_onnx(tmp_path / "pump.onnx", UNIT[:count])[0], model.predict(UNIT[:count]))


def test_an_input_near_a_million_is_exact_in_float64_and_warns_in_float32(tmp_path):
    x = 1e6 + UNIT
    model = plain(x)
    assert_same(run_onnx(to_onnx(model, tmp_path / "pump.onnx").files[0], x)[0][:, 0], model.predict(x))
    with pytest.warns(PrecisionWarning, match="use precision='float64'"):
        export = to_onnx(model, tmp_path / "pump.onnx", "float32")
    lost = run_onnx(export.files[0], x.astype(np.float32))[0][:, 0] - model.predict(x)
    assert export.loss.overall == pytest.approx(np.sqrt(np.mean(lost**2)) / model.predict(x).std(), rel=0.3)


@pytest.mark.parametrize(
    "model, cause",
    [
        (plain(UNIT * 1e40), "input 'x0' spans"),
        (plain(UNIT, shift=-50, maptype="log"), "output 'y0' spans"),
        (plain(UNIT + 1e9), "float32 adds an error"),
    ],
)
def test_float32_is_refused_where_it_cannot_hold_the_values(model, cause, tmp_path):
    for export, precision in ((to_c, "float"), (to_onnx, "float32")):
        with pytest.raises(ValueError, match=cause):
            export(model, tmp_path / "pump", precision)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["arcsinh", "sinh", "expm1", "cbrt"])
def test_composed_operators_hold_from_tiny_to_huge(name):
    sizes = np.r_[0, np.geomspace(1e-200, 700 if name in ("sinh", "expm1") else 1e300, 300), np.linspace(0.01, 2, 200)]
    x, given = np.r_[sizes, -sizes][:, None], argument("x", 1)
    assert_allclose(Function(name, given, {"y": COMPOSED[name](given)}).run(x)[0], getattr(np, name)(x), rtol=2e-13)


@pytest.mark.parametrize("name", QUICK)
def test_quick_activations_are_as_close_as_float32_allows(name):
    z, given = np.linspace(-40, 40, 20001)[:, None], argument("z", 1)
    got = Function(name, given, {"y": QUICK[name](given)}).run(z, np.float32)[0]
    assert_allclose(got, ms.core.ACTIVATIONS[name](z), rtol=0, atol=4e-7)


def test_the_handmade_model_uses_every_map_and_activation():
    heads = made("everything")[0].model_.heads
    layers = [layer for head in heads for stack in head.members for layer in stack.network.layers]
    assert {getattr(layer, "activation", None) or layer.kind for layer in layers} == {
        *ms.core.ACTIVATIONS,
        "max",
        "average",
    }
    for side in ("inputs", "outputs"):
        assert {m.name for head in heads for m in getattr(head, side).maps} == set(MAPS)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(TypeError, match="takes a built Regressor or Classifier, not a str"):
        to_python("pump", tmp_path / "pump.py")
    with pytest.raises(ValueError, match="no model yet"):
        to_c(ms.Regressor(), tmp_path / "pump")
    with pytest.raises(ValueError, match="Choose from: float64, float32"):
        to_onnx(plain(UNIT), tmp_path / "pump.onnx", "half")
