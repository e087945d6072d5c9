"""Saved estimators: trusted types, version checks and reproducible bytes."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import skops.io
from support import make_labels

from foldloom import Examples, Fitting, Matrix, Model
from foldloom.errors import DataError
from foldloom.models.skops_archive import canonicalize_archive
from foldloom.models.skops_io import _is_trusted

OLD_VERSIONS = {"versions": {"scikit-learn": "0.24"}}
PRINT_DIGESTS_SCRIPT = """
import hashlib
import numpy as np
from scipy import sparse
from sklearn import ensemble, neighbors, neural_network, svm
from foldloom.models.skops_io import serialize_estimator

x = np.random.default_rng(0).normal(size=(60, 3))
for estimator, inputs in [
    (ensemble.RandomForestClassifier(3, random_state=0), x),
    (ensemble.HistGradientBoostingClassifier(max_iter=3, random_state=0), x),
    (neighbors.KNeighborsClassifier(), x),
    (neural_network.MLPClassifier([3], max_iter=3, random_state=0), x),
    (svm.SVC(random_state=0), sparse.csr_matrix(x)),
]:
    estimator.fit(inputs, x[:, 0] > 0).names_ = set("abcdefgh")
    data = serialize_estimator(estimator, type(estimator))["estimator.skops"]
    print(hashlib.sha256(data).hexdigest())
"""


@pytest.fixture
def model():
    return Model.build({"kind": "sklearn.linear_model:Ridge"})


@pytest.fixture
def state(model):
    x = np.arange(20.0)
    return model.fit(Examples(Matrix.of({"x": x}, 20), make_labels(x)), Fitting("squared"))


def test_restore_rejects_an_untrusted_type(model, state):
    with pytest.raises(DataError, match="so it is not loaded"):
        model.restore(state | {"estimator.skops": skops.io.dumps(pd.isna)})


@pytest.mark.parametrize(
    "name",
    [
        "not_a_library.Thing",
        "sklearn_extras.Thing",
        "numpy.memmap",
        "sklearn.base.clone",  # a function
        "sklearn.base.defaultdict",  # another package's class
        "sklearn.utils._testing.TempMemmap",
    ],
)
def test_only_known_classes_are_trusted(name):
    assert not _is_trusted(name, "sklearn")


def test_version_mismatch_logs_a_warning(model, state, caplog):
    model.restore(state | OLD_VERSIONS)
    assert "saved with scikit-learn 0.24" in caplog.text


def test_load_error_names_the_required_version(model, state):
    with pytest.raises(DataError, match=r"It needs scikit-learn 0\.24"):
        model.restore(state | OLD_VERSIONS | {"estimator.skops": b"unreadable"})


@pytest.mark.integration
def test_equal_fits_give_equal_bytes_in_different_processes():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", PRINT_DIGESTS_SCRIPT],
            env=os.environ | {"PYTHONHASHSEED": seed, "MALLOC_PERTURB_": seed},
        ).split()
        for seed in ("1", "2")
    )
    assert len(first) == 5
    assert first == second


def test_a_canonical_archive_keeps_values_and_shared_objects():
    array = np.arange(3)
    original = {"first": array, "second": array, "file": "a", "__id__": {1, 2}}
    loaded = skops.io.loads(canonicalize_archive(skops.io.dumps(original)))
    assert loaded["first"] is loaded["second"]
    np.testing.assert_equal(loaded, original)
