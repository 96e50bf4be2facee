"""The C must also serve other compilers than gcc, small stacks, and programs that include system headers."""

import re
import subprocess
from functools import cache

import numpy as np
import pytest
from exported import (
    MODELS,
    calibration,
    compile_c,
    estimator,
    head,
    inner,
    plain,
    pruned,
    run_c,
    strays,
    transform,
    truth,
    under,
)
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import Network
from mlsurrogate.export import to_c
from mlsurrogate.model import Field

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.export.PrecisionWarning")

X = np.random.default_rng(0).uniform(1, 3, (60, 2))
WIDTH = 2049  # four blocks and one output


def wide_field(width):
    """Three maps in turn along the field. Output 1 has a head of its own, and output 3 a head for its sign."""
    rng = np.random.default_rng(1)
    served = [0, *range(2, width)]
    maptypes = ["abs_log" if j == 3 else ["log", "direct", "asinh"][j % 3] for j in served]
    heads = [
        head(X, [0, 1], ["direct"] * 2, [Network.random(2, [4, len(slots)], rng=k)], ending)
        for k, (slots, maptype) in enumerate([([width, width + 1], "direct"), ([1], "direct"), ([3], "sign")])
        for ending in [transform(slots, [maptype] * len(slots), 0, 1)]
    ]
    basis = rng.normal(size=(2, len(served))) / 3
    basis[0, ::7] = 0
    ending = transform(served, maptypes, rng.normal(size=len(served)), 0.3)
    return estimator(X, heads, width, Field(basis, ending, calibration(len(served))))


def wide_stack(width):
    return plain(X, network=pruned(Network.random(2, [3, width]), 0.1))


@cache
def wide(make, width=WIDTH):
    return under(make(width), ["ignore", "clip", "clip"])


def frames(export):
    """The bytes of stack that each function takes, without any optimization."""
    folder = export.files[0].parent
    compile_c(folder, "-fstack-usage", "-c", *export.files[1:])
    lines = [line.split("\t") for file in export.files[1:] for line in file.with_suffix(".su").read_text().splitlines()]
    return {place.split(":")[-1]: int(size) for place, size, _ in lines}


@pytest.mark.parametrize("make", [wide_field, wide_stack])
def test_many_outputs_equal_predict_on_a_small_stack(make, tmp_path):
    model = wide(make)
    x = np.vstack([inner(X), strays(X)])
    y, status = truth(model, x)
    export = to_c(model, tmp_path / "pump")
    got, flags = run_c(export, "pump_predict", x, WIDTH)
    assert_allclose(got, y, rtol=1e-10, atol=1e-13)
    assert_array_equal(flags, status)
    assert {0, 3} <= set(status)
    sizes = frames(export)
    assert max(size for name, size in sizes.items() if "jacobian" not in name) < 40_000
    assert max(sizes.values()) < 40_000 * (1 + X.shape[1])


@pytest.mark.parametrize("make", [wide_field, wide_stack])
def test_many_integer_outputs_equal_the_emulation_on_a_small_stack(make, tmp_path):
    quantized = ms.quantize(wide(make), 12, correct=False)
    x = np.vstack([inner(X), strays(X)])
    export = to_c(quantized, tmp_path / "pump")
    got, status = run_c(export, "pump_predict_physical", x, WIDTH)
    assert_allclose(got, quantized.predict(x), rtol=1e-13)
    assert_array_equal(status, quantized.predict_integers(quantized.encode(x))[1])
    assert max(frames(export).values()) < 40_000


def test_a_flag_in_any_block_reaches_the_status(tmp_path):
    network = Network.random(2, [WIDTH])
    network.weights[:] = 0
    network.matrices()[0][[0, -1], :2] = [[1, 0], [0, 1]]
    model = under(plain(X, network=network), ["ignore"])
    x = np.array([[2.0, 2], [9, 2], [2, 9]])
    assert run_c(to_c(model, tmp_path / "pump"), "pump_predict", x, WIDTH)[1].tolist() == [0, 3, 3]


def test_every_literal_beyond_32_bits_has_a_suffix(tmp_path):
    quantized = ms.quantize(MODELS["everything"]()[0], 24, correct=False)
    text = to_c(quantized, tmp_path / "pump").files[1].read_text()
    suffixes = [suffix for digits, suffix in re.findall(r"\b(\d+)([A-Z]*)\b", text) if int(digits) >= 2**31]
    assert set(suffixes) == {"LL"}


@pytest.mark.parametrize("name", ["time", "signal", "String", "float", "unistd", "windows", "aux", "COM1", "fp"])
def test_a_name_that_the_system_uses_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=f"cannot name a model in C.*such as 'model_{name}'"):
        to_c(plain(X), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_no_header_that_the_standard_ones_read_can_be_hidden(tmp_path):
    standard = "assert errno float inttypes limits locale math signal stdio stdlib string time wchar pthread unistd"
    program = "".join(f"#include <{name}.h>\n" for name in standard.split())
    text = subprocess.run(["gcc", "-E", "-dI", "-"], input=program, capture_output=True, text=True, check=True).stdout
    names = set(re.findall(r"#include <([a-z]\w*)\.h>", text))
    assert names > set(standard.split())
    model = plain(X)
    for name in names:
        with pytest.raises(ValueError, match="would hide"):
            to_c(model, tmp_path / name)
