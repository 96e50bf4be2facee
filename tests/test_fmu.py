"""The FMU is validated and simulated by FMPy, and its sources are compiled against the standard's own headers."""

import zipfile
from contextlib import contextmanager
from pathlib import Path

import fmpy
import numpy as np
import pytest
from exported import AWKWARD, assert_agrees, case_of, compile_c, plain, truth, under
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.export import to_fmu

X = np.random.default_rng(0).uniform(1, 3, (60, 2))


@pytest.fixture(scope="module")
def simple(tmp_path_factory):
    model = under(plain(X, (4, 2)), ["ignore"])
    return model, to_fmu(model, tmp_path_factory.mktemp("fmu") / "pump.fmu")


@contextmanager
def instance(file, folder, guid=None):
    told = fmpy.read_model_description(str(file))
    unzipped = fmpy.extract(str(file), str(folder / "unzipped"))
    fmu = FMU2Slave(guid=guid or told.guid, unzipDirectory=unzipped, modelIdentifier="pump", instanceName="one")
    fmu.instantiate()
    fmu.enterInitializationMode()
    yield fmu
    fmu.freeInstance()


@pytest.mark.parametrize("name", ["everything", "region", "kinds", "field", "classifier"])
def test_values_slopes_and_flags_equal_the_librarys(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ms.export.fmu.archive, "OPTIONS", ["-shared", "-fPIC"])  # which compiles sooner
    model, x = case_of(name)
    (file,) = to_fmu(model, tmp_path / "pump.fmu").files
    assert validate_fmu(str(file)) == []
    inputs = range(x.shape[1])
    outputs = range(inputs.stop, inputs.stop + len(model.model_.outputs))
    y, slopes, flags = [], [], []
    with instance(file, tmp_path) as fmu:
        for row in x:
            fmu.setReal(inputs, row)
            y.append(fmu.getReal(outputs))
            flags += fmu.getInteger([outputs.stop])
            slopes.append([fmu.getDirectionalDerivative(outputs, inputs, seed) for seed in np.eye(len(inputs))])
    status = truth(model, x)[1]
    assert_array_equal(flags, status > 0)
    assert_agrees(model, x, y, np.swapaxes(slopes, 1, 2), status)


@pytest.mark.parametrize("mode", ["ModelExchange", "CoSimulation"])
def test_a_simulation_follows_a_ramp_out_of_the_range(mode, simple):
    model, export = simple
    ramp = np.array([(0, 1.5, 2), (1, 4.5, 2.5)], dtype=[("time", float), ("x0", float), ("x1", float)])
    names = ["x0", "x1", "y0", "y1", "out_of_sample"]
    got = fmpy.simulate_fmu(str(export.files[0]), fmi_type=mode, input=ramp, output=names, output_interval=0.05)
    x = np.column_stack([got["x0"], got["x1"]])
    y, status = truth(model, x)
    assert np.ptp(got["x0"]) > 2.5
    assert_allclose(np.column_stack([got["y0"], got["y1"]]), y, rtol=1e-10)
    assert_array_equal(got["out_of_sample"], status > 0)
    assert not got["out_of_sample"][0] and got["out_of_sample"][-1]


def test_it_starts_within_its_ranges_and_refuses_wrong_calls(simple, tmp_path):
    model, export = simple
    first = fmpy.read_model_description(str(export.files[0])).modelVariables[0]
    assert [float(first.min), float(first.max)] == [X[:, 0].min(), X[:, 0].max()]
    with instance(export.files[0], tmp_path) as fmu:
        start = fmu.getReal([0, 1])
        assert start[0] == float(first.start) and not fmu.getInteger([4])[0]
        assert_allclose(fmu.getDirectionalDerivative([3], [1, 0], [2, -1]), model.jacobian(start)[1] @ [-1, 2])
        for call, *arguments in [
            (fmu.setReal, [2], [0.0]),
            (fmu.getReal, [4]),
            (fmu.getInteger, [0]),
            (fmu.getBoolean, [0]),
            (fmu.getDirectionalDerivative, [0], [0], [1.0]),
            (fmu.getDirectionalDerivative, [2], [2], [1.0]),
        ]:
            with pytest.raises(FMICallException):
                call(*arguments)
        fmu.setReal([0], [9.0])
        fmu.reset()
        assert_allclose(fmu.getReal([2, 3]), model.predict(start), rtol=1e-10)
    with pytest.raises(Exception, match="instantiate"), instance(export.files[0], tmp_path / "other", "{0}"):
        pass


def test_without_a_compiler_it_holds_sources_that_fit_the_standards_headers(simple, tmp_path, monkeypatch):
    model, whole = simple
    assert whole.binary in zipfile.ZipFile(whole.files[0]).namelist() and whole.binary in repr(whole)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("CC", raising=False)
        export = to_fmu(model, tmp_path / "pump.fmu")
    assert export.binary is None and "no binary" in repr(export)
    assert validate_fmu(str(export.files[0])) == []
    fmpy.extract(str(export.files[0]), str(tmp_path / "unzipped"))
    library = tmp_path / "unzipped" / whole.binary
    library.parent.mkdir(parents=True)
    headers = f"-I{Path(fmpy.__file__).parent / 'c-code'}"
    options = ["-shared", "-fPIC", "-DFMI2_OVERRIDE_FUNCTION_PREFIX", headers]
    compile_c(tmp_path / "unzipped" / "sources", *options, "pump.c", "pump-fmu.c", "-lm", "-o", library)
    got = fmpy.simulate_fmu(str(tmp_path / "unzipped"), start_values={"x0": 1.5, "x1": 2.5})
    assert_allclose(got["y1"], model.predict([1.5, 2.5])[1], rtol=1e-10)


def test_a_compiler_that_fails_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc --no-such-option")
    with pytest.warns(UserWarning, match=r"(?s)sources only, since gcc failed.*no-such-option"):
        assert to_fmu(plain(X), tmp_path / "pump.fmu").binary is None


def test_names_stay_text_and_differ(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (file,) = to_fmu(case_of("classifier")[0], tmp_path / "pump.fmu").files
    names = [variable.name for variable in fmpy.read_model_description(str(file)).modelVariables]
    shown = [name.replace("\n", " ").replace("\0", " ") for name in AWKWARD]
    assert names == [*shown, *(f"{name}_" for name in shown), "out_of_sample"]


@pytest.mark.parametrize("file", ["my pump.fmu", "a.b.fmu", "pump.zip"])
def test_a_name_that_an_fmu_cannot_take_is_refused(file, tmp_path):
    with pytest.raises(ValueError, match=r"cannot name a model|use \.fmu"):
        to_fmu(plain(X), tmp_path / file)
    assert not list(tmp_path.iterdir())
