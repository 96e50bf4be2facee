"""Jacobians, intervals and ranges in the exported C and Python."""

import re
import runpy
import subprocess

import numpy as np
import pytest
from exported import CASES, assert_agrees, case_of, compile_c, inner, run_c, strays, truth, under
from numpy.testing import assert_allclose, assert_array_equal
from test_c_portability import WIDTH, X, wide, wide_field, wide_stack

import mlsurrogate as ms
from mlsurrogate.export import c_files, to_c, to_python


def check_c_jacobian(model, x, folder):
    count = len(model.model_.outputs)
    got, status = run_c(to_c(model, folder / "pump"), "pump_jacobian", x, count * (1 + x.shape[1]), further=[count])
    assert_agrees(model, x, got[:, :count], got[:, count:], status)


def check_c_interval(model, x, folder):
    count = len(model.model_.outputs)
    export = to_c(model, folder / "pump", jacobian=False, coverage=0.8)
    got, status = run_c(export, "pump_interval", x, 3 * count, further=[count, 2 * count])
    y, flags = truth(model, x)
    assert_allclose(got, np.hstack([y, *model.model_.interval(x, 0.8)]), rtol=1e-10, atol=1e-12)
    assert_array_equal(status, flags)


@pytest.mark.parametrize("name", CASES)
def test_the_c_jacobian_equals_the_librarys(name, tmp_path):
    check_c_jacobian(*case_of(name), tmp_path)


@pytest.mark.parametrize("name", ["members", "region", "kinds", "field", "cliff"])
def test_the_c_intervals_equal_the_librarys(name, tmp_path):
    check_c_interval(*case_of(name), tmp_path)


@pytest.mark.parametrize("check", [check_c_jacobian, check_c_interval])
@pytest.mark.parametrize("make", [wide_field, wide_stack])
def test_many_outputs_come_in_blocks(check, make, tmp_path):
    check(wide(make, WIDTH // 2 + 1), np.vstack([inner(X), strays(X)]), tmp_path)


def test_the_float_jacobian_is_close(tmp_path):
    model, x = case_of("bent")
    x = x[:100]
    got, _ = run_c(to_c(model, tmp_path / "pump", "float", x), "pump_jacobian", x.astype(np.float32), 8, further=[2])
    assert_allclose(got[:, 2:], model.jacobian(x).reshape(-1, 6), rtol=1e-3, atol=1e-5)


def test_intervals_leave_the_plain_file_as_it_is(tmp_path):
    model = case_of("members")[0]
    plain = to_c(model, tmp_path / "a" / "pump").files
    more = to_c(model, tmp_path / "b" / "pump", coverage=0.9).files
    assert [file.name for file in more] == ["pump.h", "pump.c", "pump-interval.c"]
    assert more[1].read_text() == plain[1].read_text()
    assert "jacobian" not in "".join(file.read_text() for file in to_c(model, tmp_path / "pump", jacobian=False).files)


def test_intervals_that_cannot_be_written_are_refused(tmp_path, monkeypatch):
    model = case_of("members")[0]
    refusals = {
        "Classifier has probabilities": (case_of("classifier")[0], None, 0.9),
        "float loses": (model, "float", 0.9),
        "coverage": (model, None, 90),
        "QuantizedModel has no intervals": (ms.quantize(case_of("field")[0], 16, correct=False), None, 0.9),
        r"take [\d,]+ numbers, and at most 500 .* with links_maximum_number$": (model, None, 0.9),
    }
    monkeypatch.setattr(c_files, "MOST_NUMBERS", 500)
    for cause, (given, precision, coverage) in refusals.items():
        with pytest.raises(ValueError, match=cause):
            to_c(given, tmp_path / "pump", precision, coverage=coverage)
    assert not list(tmp_path.iterdir())


def test_the_header_has_the_training_ranges(tmp_path):
    model, _ = case_of("field")
    to_c(model, tmp_path / "pump")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "pump.h"
        int main(void) {
            const double in[2][PUMP_INPUTS] = {PUMP_INPUT_LOW, PUMP_INPUT_HIGH};
            const double out[2][PUMP_OUTPUTS] = {PUMP_OUTPUT_LOW, PUMP_OUTPUT_HIGH};
            return !(fwrite(in, sizeof in, 1, stdout) && fwrite(out, sizeof out, 1, stdout));
        }
    """)
    compile_c(tmp_path, "main.c", "-o", "main")
    inputs, outputs = model.model_.inputs, model.model_.outputs
    written = np.frombuffer(subprocess.check_output([tmp_path / "main"]))
    assert_array_equal(written, np.r_[inputs.low, inputs.high, outputs.low, outputs.high])


@pytest.mark.parametrize("name", CASES)
def test_the_python_jacobian_equals_the_librarys(name, tmp_path):
    model, x = case_of(name)
    pump = runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])
    flags = pump["out_of_sample"](x)
    status = flags.inputs.any(axis=1) + 2 * flags.outputs.any(axis=1)
    assert_agrees(model, x, pump.get("predict_proba", pump["predict"])(x), pump["jacobian"](x), status)
    for rows in (x[0], x[:3], x[:0]):
        assert pump["jacobian"](rows).shape == model.jacobian(rows).shape


def test_the_python_jacobian_obeys_the_policies_and_repeats_no_weights(tmp_path):
    model, x = case_of("classifier")
    (file,) = to_python(under(model, ["raise"]), tmp_path / "pump.py").files
    with pytest.raises(ValueError, match="outside the training range"):
        runpy.run_path(file)["jacobian"](x[0] + 99)
    assert len(re.findall(r"(?m)^WEIGHTS_\d+ =", file.read_text())) <= 5  # two stacks of two layers, and a sum
