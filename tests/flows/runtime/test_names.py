"""Prefect identifiers that are derived from a spec's name."""

import re

from prefect.client.schemas.actions import ArtifactCreate, DeploymentCreate

from foldloom.flows.runtime.names import build_artifact_key, build_deployment_prefix

NAMES = [
    *("spec", "churn-v1", "churn_v1", "Churn v1", "churn v1", "churn--v1", "churn-v1-", "CHURN-V1"),
    *("отток", "流失", "解約", "отток v1", "流失 v1"),
    *("a/b", "a%b", "a&b", "a?b", "a\nb", "a-b", "-"),
    *("x" * 300 + "_1", "x" * 300 + "_2"),
]


def test_different_names_give_different_valid_identifiers():
    keys = [build_artifact_key(name) for name in NAMES]
    prefixes = [build_deployment_prefix(name) for name in NAMES]
    assert len(set(keys)) == len(set(prefixes)) == len(NAMES)
    for key, prefix in zip(keys, prefixes, strict=True):
        assert ArtifactCreate(key=f"{key}-drift").key
        assert DeploymentCreate(name=f"{prefix}-training", flow_id="0" * 32).name


def test_artifact_key_has_a_digest_only_if_the_name_is_invalid():
    assert build_artifact_key("churn-v1") == "churn-v1"
    assert re.fullmatch("churn-v1-[0-9a-f]{8}", build_artifact_key("Churn v1"))


def test_deployment_prefix_equals_a_valid_name():
    for name in ("churn-v1", "churn_v1", "Churn v1", "отток"):
        assert build_deployment_prefix(name) == name
