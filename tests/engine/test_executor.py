"""Test the execution of single steps, and the classification of their errors."""

import errno

import pytest

from foldloom.engine.executor import StepExecutor
from foldloom.engine.identifiers import StepId
from foldloom.engine.operation import Operation, StepMetadata
from foldloom.engine.step import Step
from foldloom.errors import SpecError, StepFailed, is_transient
from foldloom.pipeline.identifiers import StepKind
from foldloom.store.artifact_store import ArtifactStore


class LengthMetadata(StepMetadata):
    length: int


class MeasureText(Operation):
    text: str

    def run(self, context):
        if not self.text:
            raise SpecError("text is empty.")
        return LengthMetadata(summary=self.text, length=len(self.text))


def make_step(text):
    step_id = StepId(StepKind.FIT_MODEL, "xgb", "fold 1")
    return Step(step_id, "fit", MeasureText(text=text), spec_path=("models", "xgb"))


def make_executor(directory):
    return StepExecutor(ArtifactStore(directory / "store"), "spec", directory, in_process=True)


def test_cached_result_has_the_typed_metadata_of_the_computed_result(tmp_path):
    computed = make_executor(tmp_path).run(make_step("abc"), [])
    cached = make_executor(tmp_path).run(make_step("abc"), [])
    assert cached.cache_miss_reason is None
    assert cached.get_metadata(LengthMetadata) == computed.get_metadata(LengthMetadata)
    assert cached.get_metadata(LengthMetadata).length == 3


def test_computed_step_is_not_reported_as_cached_by_the_same_executor(tmp_path):
    executor = make_executor(tmp_path)
    executor.run(make_step("abc"), [])
    assert executor.run(make_step("abc"), []).cache_miss_reason == "it has not run before"


def test_memoized_result_is_ignored_if_the_cache_key_differs(tmp_path):
    executor = make_executor(tmp_path)
    executor.run(make_step("old"), [])
    assert not executor.has_result(make_step("new"), [])
    assert executor.run(make_step("new"), []).metadata.summary == "new"


def test_user_error_keeps_its_type_and_names_the_component(tmp_path):
    with pytest.raises(SpecError, match='model "xgb": text is empty') as raised:
        make_executor(tmp_path).run(make_step(""), [])
    assert raised.value.spec_path == ("models", "xgb")


def test_step_failure_caused_by_a_retryable_os_error_is_transient():
    error = StepFailed("load orders failed")
    error.__cause__ = OSError(errno.ESTALE, "Stale file handle")
    assert is_transient(error)


@pytest.mark.parametrize(
    "error",
    [
        StepFailed("fit"),
        SpecError("typo"),
        FileNotFoundError(errno.ENOENT, ""),
        OSError(errno.ENOSPC, ""),
    ],
    ids=repr,
)
def test_other_errors_are_not_transient(error):
    assert not is_transient(error)
