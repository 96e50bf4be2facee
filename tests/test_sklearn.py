"""scikit-learn's estimator protocol, and pickling."""

import copy
import inspect
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from toys import NEW, X, Y, side, small, small_classifier, truth

import mlsurrogate as ms

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

IN_CI_ONLY = pytest.mark.skipif(not os.environ.get("CI"), reason="takes half a minute; set CI=true to run it")
EXPECTED_TO_FAIL = {
    "check_fit2d_predict1d": "a 1-D x of the right length is one row, which is how simulations call a surrogate",
    "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the random validation split",
}


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
@pytest.mark.parametrize("kind", [ms.Regressor, ms.Classifier])
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"time_limit": 1e-9}, id="first round"),
        pytest.param({"effort": "fast"}, id="whole search", marks=IN_CI_ONLY),
    ],
)
def test_check_estimator(kind, settings):
    estimator = kind(**settings)
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_TO_FAIL, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50


def test_pipeline():
    pipeline = make_pipeline(StandardScaler(), small_classifier())
    assert is_classifier(pipeline)
    assert pipeline.fit(X, side(X), classifier__sample_weight=1 + X[:, 0]).score(NEW, side(NEW)) > 0.9


def test_grid_search():
    search = GridSearchCV(small(), {"layers": [[1], [5, 1]]}, cv=3, error_score="raise").fit(X, Y)
    assert is_regressor(search)
    assert search.best_params_ == {"layers": [5, 1]}
    assert search.score(NEW, truth(NEW)) > 0.99


def test_cross_val_score():
    assert cross_val_score(small(), X, Y, cv=3).min() > 0.99
    labels = np.where(side(X), "on", "off")
    assert cross_val_score(small_classifier(), X, labels, cv=3, scoring="roc_auc").min() > 0.95


def test_feature_names_come_and_go():
    model = small().fit(pd.DataFrame(X, columns=["a", "b", "c"]), Y)
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["a", "b", "c"], 3)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_an_estimator_without_a_model_says_so_also_across_processes():
    with pytest.raises(NotFittedError, match="call build or fit") as raised:
        ms.Regressor().predict(NEW)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), NotFittedError)


def test_copies_predict_alike_and_leave_the_executor_behind():
    with ThreadPoolExecutor(1) as pool:
        model = small(executor=pool, out_of_sample="clip").fit(X, Y)
        one = model.predict(NEW[0])  # which leaves buffers that must not be shared or pickled
        assert clone(model).executor is pool
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.get_params() == model.get_params()
        assert not hasattr(twin, "executor")
        assert twin.predict(NEW[0]) == one
        assert_array_equal(twin.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("kind", [ms.Regressor, ms.Classifier])
def test_help_shows_every_setting(kind):
    names = list(inspect.signature(kind).parameters)
    assert names == list(kind().get_params())
    assert [name for name in names if name not in kind.__doc__] == []
    assert repr(kind(seed=3, effort="fast")) == f"{kind.__name__}(seed=3, effort='fast')"


def test_a_worker_of_n_jobs_gets_the_run_options():
    sent = pickle.loads(pickle.dumps(clone(ms.Regressor(use_gpu=True, gpu_id=1, verbose=False))))
    assert (sent.use_gpu, sent.gpu_id, sent.verbose) == (True, 1, False)


def test_scikit_learn_before_1_6_finds_the_kind():
    assert (ms.Regressor()._estimator_type, ms.Classifier()._estimator_type) == ("regressor", "classifier")


def test_metadata_routing_passes_weights_and_groups():
    weight = (np.arange(len(X)) % 4 > 0).astype(float)
    y, metadata = np.where(weight > 0, Y, 50.0), {"sample_weight": weight, "groups": np.arange(len(X)) // 8}
    with config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match="set_fit_request"):
            make_pipeline(small()).fit(X, y, sample_weight=weight)
        model = small().set_fit_request(sample_weight=True, groups=True).set_score_request(sample_weight=True)
        model = pickle.loads(pickle.dumps(model))
        assert cross_val_score(make_pipeline(model), X, y, cv=GroupKFold(2), params=metadata).min() > 0.99
