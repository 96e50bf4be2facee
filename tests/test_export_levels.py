"""Every export reads categories, counts and angles, and lists the levels of each category."""

import json
import runpy
import subprocess
import warnings

import fmpy
import numpy as np
import onnx
import pytest
from exported import LEVELS, case_of, compile_c, kinds, run_c, truth, under
from numpy.testing import assert_allclose, assert_array_equal
from test_export import run_onnx
from test_fortran import run
from test_input_kinds import FORMS, NEW, X, linear, response

import mlsurrogate as ms
from mlsurrogate.export import to_c, to_casadi, to_fmu, to_onnx, to_python

LISTED = {"alloy": dict(zip(LEVELS, range(3))), "bore": {"0.5": 0.5, "8": 8}}
PRINTED = "".join(f"{label}={value:.1f}|" for levels in LISTED.values() for label, value in levels.items())


@pytest.mark.parametrize("integers", [False, True])
def test_c_lists_them(integers, tmp_path):
    model = case_of("kinds")[0]
    to_c(ms.quantize(model, 16) if integers else model, tmp_path / "pump")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "pump.h"
        #define SHOW(j) { \\
            const char *names[] = PUMP_LEVEL_NAMES_##j; \\
            const double values[] = PUMP_LEVEL_VALUES_##j; \\
            for (int k = 0; k < PUMP_LEVELS_##j; k++) printf("%s=%.1f|", names[k], values[k]); }
        int main(void) { SHOW(1) SHOW(4) return 0; }
    """)
    compile_c(tmp_path, "main.c", "-o", "main")
    assert subprocess.check_output([tmp_path / "main"]).decode() == PRINTED


def test_in_integers_an_output_without_a_value_leaves_its_relatives_alone(tmp_path):
    model, x = kinds()
    model = under(model, ["nan"])
    got = run_c(to_c(ms.quantize(model, 16), tmp_path / "pump"), "pump_predict_physical", x, 3)[0]
    assert np.isin(np.isnan(got).sum(axis=1), [1, 2]).any()
    assert np.nanmax(np.abs(got - model.predict(x))) < 0.01


def test_fortran_lists_them(tmp_path):
    body = """
    integer :: j, k
    character(3) :: text
    open(11, status="scratch")
    do j = 1, pump_inputs
        do k = 1, pump_levels(j)
            write(text, "(f3.1)") pump_level_value(j, k)
            write(10) pump_level_name(j, k), "=", text, "|"
        end do
    end do
    """
    assert run(case_of("kinds")[0], tmp_path, body).decode() == PRINTED


def test_onnx_lists_and_reads_them(tmp_path):
    model, x = case_of("kinds")
    (file,) = to_onnx(model, tmp_path / "pump.onnx").files
    assert {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}["levels"] == LISTED
    y, _, inputs, _ = run_onnx(file, x)
    assert_allclose(y, truth(model, x)[0], rtol=1e-10, atol=1e-13)
    assert_array_equal(inputs, model.out_of_sample(x).inputs)


def test_casadi_and_python_list_them(tmp_path):
    model = case_of("kinds")[0]
    assert to_casadi(model).levels == LISTED
    assert runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])["LEVELS"] == LISTED


def test_an_fmu_lists_them_and_starts_at_a_row_that_it_does_not_flag(tmp_path):
    (file,) = to_fmu(case_of("kinds")[0], tmp_path / "pump.fmu").files
    _, alloy, _, angle, bore, *_ = fmpy.read_model_description(str(file)).modelVariables
    assert alloy.description == ", ".join(f"{k} = {label}".replace("\n", " ") for k, label in enumerate(LEVELS))
    assert bore.description == "0.5 = 0.5, 8 = 8"
    assert angle.max is None
    assert not fmpy.simulate_fmu(str(file))["out_of_sample"].any()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    model = linear(X, response(X), out_of_sample="nan")
    return model, runpy.run_path(to_python(model, tmp_path_factory.mktemp("levels") / "pump.py").files[0])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_python_takes_the_texts_in_any_table(form, both):
    model, pump = both
    assert_allclose(pump["predict"](form(NEW)), model.predict(NEW), rtol=1e-10)


@pytest.mark.parametrize("alloy", ["Ti", 1, "Mg", "", None])
def test_python_reads_one_cell_as_the_library_does(alloy, both):
    model, pump = both
    row = {"size": 0.5, "alloy": alloy, "ribs": 3, "angle": 190.0, "coated": True}
    for given in (row, list(row.values())):
        assert_allclose(pump["predict"](given), model.predict(row), rtol=1e-10)
        assert_array_equal(pump["out_of_sample"](given).inputs, model.out_of_sample(row).inputs)
    with pytest.raises(ValueError, match=r"give \(rows, 5\)"):
        pump["predict"]([0.5, alloy])


def test_python_blames_no_angle_for_a_whole_turn(tmp_path):
    model, x = kinds()
    pump = runpy.run_path(to_python(under(model, ["warn"]), tmp_path / "pump.py").files[0])
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        pump["predict"](x[:2] + np.array([[0, 0, 0, 720, 0], [9, 0, 0, 0, 0]]))
    assert "'size' is" in str(told[0].message)
