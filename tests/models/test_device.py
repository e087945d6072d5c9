"""Resolution of the `device` setting, with a simulated GPU."""

import subprocess
import sys

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.matrix import Column, Matrix
from foldloom.errors import UsageError
from foldloom.models import device
from foldloom.models.base import Examples, Fitting, Model

KINDS = ["mlp", "tabm", "xgboost"]
TABM = {"kind": "tabm", "seeds": 3, "layers": [32, 16], "epochs": 2}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(device, "get_gpu_count", lambda: 1)
    monkeypatch.setattr(device, "is_built_with_cuda", lambda library: True)


@pytest.fixture
def cpu_only_build(gpu, monkeypatch):
    monkeypatch.setattr(device, "is_built_with_cuda", lambda library: False)


@pytest.mark.parametrize("kind", KINDS)
def test_auto_resolves_to_cuda_with_a_gpu(kind, gpu):
    assert Model.build({"kind": kind}).dump_settings()["device"] == "cuda"


@pytest.mark.parametrize("kind", KINDS)
def test_explicit_cpu_is_used_despite_a_gpu(kind, gpu):
    assert Model.build({"kind": kind, "device": "cpu"}).dump_settings()["device"] == "cpu"


@pytest.mark.parametrize("kind", KINDS)
def test_auto_resolves_to_cpu_without_a_cuda_build(kind, cpu_only_build):
    assert Model.build({"kind": kind, "device": "auto"}).dump_settings()["device"] == "cpu"


@pytest.mark.parametrize("kind", KINDS)
def test_cuda_is_rejected_without_a_cuda_build(kind, cpu_only_build):
    with pytest.raises(UsageError, match="built without CUDA"):
        Model.build({"kind": kind, "device": "cuda"}).check_labels("binary", 0)


@pytest.mark.integration
@pytest.mark.parametrize("settings", [TABM, {"kind": "xgboost", "rounds": 3}])
def test_without_a_gpu_a_cuda_model_predicts_but_does_not_train(settings, monkeypatch):
    monkeypatch.setattr(device, "get_gpu_count", lambda: 0)
    x = np.linspace(-1, 1, 30)
    columns = {Column("x"): x, Column("level", list("abcdefghijkl")): np.arange(30) % 12}
    train = Examples(Matrix.of(columns, 30), make_labels(np.sin(8 * x)))
    state = Model.build(settings).fit(train, Fitting("squared"))
    model = Model.build(settings | {"device": "cuda"})
    model.predict_and_validate(train.features, model.load(state), train.labels.target)
    with pytest.raises(UsageError, match="no NVIDIA GPU"):
        model.fit(train, Fitting("squared"))


@pytest.mark.integration
def test_cuda_builds_are_recognised_without_an_import():
    script = """
import sys
from foldloom.models import device
from foldloom.models.base import Model
Model.build({"kind": "tabm"}), Model.build({"kind": "xgboost"})
has_cuda = [device.is_built_with_cuda(name) for name in ("torch", "xgboost")]
assert not {"torch", "xgboost"} & set(sys.modules)
print(has_cuda)
"""
    import torch
    import xgboost

    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == str([bool(torch.version.cuda), xgboost.build_info()["USE_CUDA"]])
