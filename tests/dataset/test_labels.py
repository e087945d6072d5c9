"""Checks the positive class of a binary target."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score
from support import Workspace

from foldloom.dataset.labels import Target
from foldloom.errors import Mistake


@pytest.mark.parametrize(
    ("common", "rare", "positive_class", "expected"),
    [
        ("ok", "fraud", None, "fraud"),
        ("ok", "fraud", "OK", "ok"),
        (1, 0, None, 1),
        (1, -1, None, 1),
        (2, 1, None, 1),
        (True, False, None, True),
        ("Yes", "No", None, "Yes"),
        ("Y", "n", None, "Y"),
        (1.0, 0.0, "0", 0.0),
    ],
)
def test_the_positive_class_has_code_1(common, rare, positive_class, expected):
    values = [common, rare, common]
    target, codes = Target.from_values(pa.array(values), "y", ("binary",), positive_class)
    assert target.classes[1] == expected
    assert [target.classes[code] for code in codes] == values


def make_fraud_workspace(directory, **settings):
    random = np.random.default_rng(0)
    amount = random.normal(size=400)
    label = np.where(amount + random.normal(size=400) > 1.8, "fraud", "ok")
    spec = {"name": "fraud", "train": "train.csv", "key": "id", "target": "y"}
    spec |= {"metric": "average_precision", "models": {"linear": {}}, "folds": {"count": 2}}
    train = pd.DataFrame({"id": range(400), "amount": amount, "y": label})
    return Workspace(directory, spec | settings, {"train": train})


@pytest.mark.integration
@pytest.mark.parametrize(
    ("settings", "positive"), [({}, "fraud"), ({"positive_class": "ok"}, "ok")]
)
def test_metric_uses_the_positive_class(tmp_path, settings, positive):
    workspace = make_fraud_workspace(tmp_path, **settings)
    result = workspace.train()
    train = workspace.tables["train"]
    assert list(result.oof.columns) == ["id", "prediction", "proba_fraud", "proba_ok", "y", "fold"]
    expected = average_precision_score(train.y == positive, result.oof[f"proba_{positive}"])
    assert result.score == pytest.approx(expected)
    predictions = result.model.predict(train)
    assert predictions.proba_fraud.corr(train.amount) > 0.5
    assert ((predictions.proba_fraud > 0.5) == (predictions.prediction == "fraud")).all()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positive_class": "froud"}, 'must be "fraud" or "ok", not "froud"'),
        ({"positive_class": True}, 'not "true"'),
        ({"positive_class": 1, "metric": "rmse"}, "binary targets only"),
        ({"positive_class": 1, "target": "id % 3"}, "there are 3 classes"),
    ],
)
def test_invalid_positive_class_is_rejected(tmp_path, settings, message):
    workspace = make_fraud_workspace(tmp_path, **settings)
    workspace.tables["train"]["row"] = range(400)
    workspace.spec["key"] = "row"
    with pytest.raises(Mistake, match=message):
        workspace.train()
