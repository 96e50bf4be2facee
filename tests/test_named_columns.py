"""However a table labels its columns, their order does not matter: in the library, and in exported Python."""

import runpy
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, Y, side, small, small_classifier

import mlsurrogate as ms
from mlsurrogate.export import to_python

ORDER = [2, 0, 1]


def frame(labels):
    return lambda x, order: pd.DataFrame(x, columns=labels).iloc[:, order]


def by_name(x, order):
    return {"abc"[j]: x[:, j] for j in order}


def named_tuples(x, order):
    return list(map(namedtuple("Run", list(by_name(x, order)))._make, x[:, order].tolist()))


TABLES = {
    "one label is a number": frame(["a", "b", 7]),
    "all labels are numbers": frame([0.5, 10, 20]),
    "shuffled numbers": frame([1, 2, 0]),
    "MultiIndex": frame(pd.MultiIndex.from_tuples([("in", "T"), ("in", "p"), ("out", 1)])),
    "named tuples": named_tuples,
    "dicts": lambda x, order: [run._asdict() for run in named_tuples(x, order)],
    "series": lambda x, order: [row for _, row in pd.DataFrame(by_name(x, order)).iterrows()],
    "structured": lambda x, order: pd.DataFrame(by_name(x, order)).to_records(index=False),
    "DataArray": lambda x, order: xr.DataArray(x, {"input": list("abc")}, ["run", "input"])[:, order],
    "Dataset": lambda x, order: xr.Dataset({name: ("run", c) for name, c in by_name(x, order).items()}),
    "Arrow": lambda x, order: pa.table(by_name(x, order)),
    "polars": lambda x, order: pl.DataFrame(by_name(x, order)),
}


def exported(model, tmp_path):
    return runpy.run_path(to_python(model, tmp_path / "pump.py").files[0])["predict"]


@pytest.mark.parametrize("kind", TABLES)
def test_reordered_columns_go_by_name(kind, tmp_path):
    model = small().fit(TABLES[kind](X, [0, 1, 2]), Y)
    for predict in (model.predict, exported(model, tmp_path)):
        for order in (ORDER, [2, 1, 0]):
            table = TABLES[kind](NEW, order)
            assert_allclose(predict(table), model.predict(NEW), rtol=1e-10)
        if kind not in ("Dataset", "Arrow", "polars"):
            assert_allclose(predict(getattr(table, "iloc", table)[3]), model.predict(NEW[3]), rtol=1e-10)


def test_each_row_of_a_list_goes_by_its_own_names(tmp_path):
    model = small(inputs=["a", "b", "c"]).fit(X, Y)
    rows = named_tuples(NEW[:1], ORDER) + named_tuples(NEW[1:2], [1, 0, 2])
    for predict in (model.predict, exported(model, tmp_path)):
        assert_allclose(predict(rows), model.predict(NEW[:2]), rtol=1e-10)
        with pytest.raises(ValueError, match="'c'"):
            predict([*rows, {"a": 0.5, "b": 0.5}])


def test_numbers_that_are_not_the_models_names_go_by_position_unless_they_contradict_it(tmp_path):
    model = small(inputs=["a", "b", "c"], outputs=[ms.Column("y", "log")])
    model.fit(pd.DataFrame(X, columns=[1, 2, 3]), pd.DataFrame({4: Y}))
    assert model.report_.names == ("y",)
    for built in (model, small().fit(pd.DataFrame(X), Y)):
        for predict in (built.predict, exported(built, tmp_path)):
            for labels in ([0, 1, 2], [5, 6, 7], [0, 0, 0]):
                assert_allclose(predict(pd.DataFrame(NEW, columns=labels)), built.predict(NEW), rtol=1e-10)
            with pytest.raises(ValueError, match="are numbered"):
                predict(pd.DataFrame(NEW)[ORDER])


def test_columns_that_are_only_counted_go_by_position_for_a_model_with_other_numbers(tmp_path):
    model = small().fit(pd.DataFrame(X, columns=[1, 2, 3]), Y)
    for predict in (model.predict, exported(model, tmp_path)):
        assert_allclose(predict(pd.DataFrame(NEW)), model.predict(NEW), rtol=1e-10)


@pytest.mark.parametrize("name", ["a", 1])
def test_the_index_of_a_single_inputs_column_names_no_input(name, tmp_path):
    runs = pd.DataFrame({name: X[:, 0]}).sample(frac=1, random_state=0)
    model = small().fit(runs, runs[name] ** 2)
    for predict in (model.predict, exported(model, tmp_path)):
        assert_allclose(predict(runs[name]), model.predict(runs), rtol=1e-10)


def test_one_hot_columns_with_numbers_as_labels_go_by_name():
    labels = np.where(side(X), 7, 3)
    for y in (labels, pd.get_dummies(labels)):
        assert small_classifier().fit(X, y).score(X, pd.get_dummies(labels)[[7, 3]]) > 0.9


@pytest.mark.parametrize(
    "with_gaps",
    [
        lambda labels, gaps: pa.chunked_array([pa.array(labels, mask=gaps).dictionary_encode()]),
        lambda labels, gaps: pa.table({"y": pa.array(labels, mask=gaps).dictionary_encode()}),
        np.ma.MaskedArray,
    ],
    ids=["Arrow column", "Arrow table", "masked"],
)
def test_a_null_is_no_class(with_gaps):
    labels, gaps = np.where(side(X), "high", "low"), np.arange(len(X)) % 4 == 0
    expected = small_classifier(missing="drop").fit(X, np.where(gaps, None, labels))
    model = small_classifier(missing="drop").fit(X, with_gaps(labels, gaps))
    assert_array_equal(model.predict_proba(NEW), expected.predict_proba(NEW))


@pytest.mark.parametrize("dtype", [object, "Float64"])
def test_pandas_na_is_a_missing_value(dtype):
    x, y = pd.DataFrame(X, columns=list("abc")).astype(dtype), pd.Series(Y).astype(dtype)
    x.iloc[3, 1] = y.iloc[5] = pd.NA
    expected = small().fit(np.delete(X, [3, 5], axis=0), np.delete(Y, [3, 5]))
    for table in (x, x.set_axis(range(3), axis=1)):
        model = small(missing="drop").fit(table, y)
        assert "Dropped rows with NaN or inf: 2" in str(model.report_)
        assert_allclose(model.predict(NEW), expected.predict(NEW), atol=0.02)
    with pytest.raises(ValueError, match="NaN or inf in column 'b', in row 3"):
        small().fit(x, Y)
