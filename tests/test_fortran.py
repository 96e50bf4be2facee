"""The exported Fortran is compiled as strict Fortran 2008, run, and compared with the library."""

import subprocess

import numpy as np
import pytest
from exported import AWKWARD, CASES, assert_agrees, case_of, inner, plain, pruned, strays, under
from numpy.testing import assert_array_equal
from test_c_portability import X, wide, wide_field

from mlsurrogate.core import Network
from mlsurrogate.export import to_fortran

STRICT = ["-std=f2008", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fcheck=bounds"]
ROWS = """
    real(8) :: x(pump_inputs), y(pump_outputs), again(pump_outputs), jacobian(pump_outputs, pump_inputs)
    integer :: status, other, failed
    open(11, file="given", access="stream")
    do
        read(11, iostat=failed) x
        if (failed /= 0) exit
        call pump_predict(x, y)
        call pump_predict(x, y, status)
        call pump_jacobian(x, again, jacobian, other)
        write(10) y, again, transpose(jacobian), real(status, 8), real(other, 8)
    end do
"""


def run(model, folder, body, name="pump"):
    """The bytes that a program around the model writes to unit 10."""
    to_fortran(model, folder / f"{name}.f90")
    declarations, _, statements = body.partition("\n    open")
    opened = 'open(10, file="got", access="stream")'
    program = f"use {name}\nimplicit none\n{declarations}\n{opened}\nopen{statements}\nend program\n"
    (folder / "main.f90").write_text(program)
    for command in (["gfortran", *STRICT, f"{name}.f90", "main.f90", "-o", "main"], [folder / "main"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
    return (folder / "got").read_bytes()


def check(model, x, folder):
    x.tofile(folder / "given")
    table = np.frombuffer(run(model, folder, ROWS)).reshape(len(x), -1)
    count = len(model.model_.outputs)
    y, again, jacobian = np.split(table[:, :-2], [count, 2 * count], axis=1)
    assert_agrees(model, x, y, jacobian, table[:, -2])
    assert_agrees(model, x, again, jacobian, table[:, -1])


@pytest.mark.parametrize("name", CASES)
def test_values_slopes_and_flags_equal_the_librarys(name, tmp_path):
    check(*case_of(name), tmp_path)


def test_a_wide_field_keeps_to_the_limits_of_the_standard(tmp_path):
    check(wide(wide_field), np.vstack([inner(X), strays(X)]), tmp_path)


def test_so_does_a_long_pruned_sum(tmp_path):
    check(under(plain(X, network=pruned(Network.random(2, [1200, 1]), 0.1)), ["ignore"]), inner(X), tmp_path)


def test_names_stay_text_and_ranges_are_exact(tmp_path):
    model = case_of("classifier")[0]
    body = """
    integer :: j
    open(11, status="scratch")
    write(10) pump_input_low, pump_input_high, pump_output_low, pump_output_high
    write(10) (pump_input_name(j), "|", j = 1, pump_inputs), (pump_output_name(j), "|", j = 1, pump_outputs)
    """
    written = run(model, tmp_path, body)
    inputs, outputs = model.model_.inputs, model.model_.outputs
    assert_array_equal(np.frombuffer(written[:128]), np.r_[inputs.low, inputs.high, outputs.low, outputs.high])
    assert written[128:].decode().split("|")[:-1] == AWKWARD * 2


@pytest.mark.parametrize("name", ["field", "X", "status", "in", "real", "a" * 40])
def test_a_name_may_be_that_of_a_variable(name, tmp_path):
    to_fortran(case_of("field")[0], tmp_path / f"{name}.f90")
    subprocess.run(["gfortran", *STRICT, "-fsyntax-only", f"{name}.f90"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("file", ["2-phase.f90", "Tanh.f90", "dp.f90", "a" * 41 + ".f90", "pump.f", "pump"])
def test_a_name_that_fortran_cannot_take_is_refused(file, tmp_path):
    with pytest.raises(ValueError, match=r"cannot name a model in Fortran|use \.f90"):
        to_fortran(plain(X), tmp_path / file)
    assert not list(tmp_path.iterdir())
