"""Detect files that would leak the labels."""

import pyarrow.parquet as pq

from foldloom.draft.files import TableFile
from foldloom.draft.names import tokenize_name
from foldloom.draft.task_inference import PredictionProblem, has_test_name, has_train_name
from foldloom.readers.column_names import match_column

_FILE_WORDS = {"submission", "answers", "solution", "oof", "predictions", "labels", "truth"}
_COLUMN_WORDS = {"pred", "predict", "predicted", "prediction", "proba", "probability", "oof"}


def find_label_leakage_reason(
    file: TableFile, problem: PredictionProblem, is_linked: bool
) -> str | None:
    """Return why `file` seems to hold labels or predictions of `problem`, or None.

    `is_linked` tells whether the file has a foreign key to the main table.
    """
    if file is problem.events:
        return None
    if reason := _find_name_reason(file):
        return reason
    if not is_linked and not all(match_column(name, file.columns) for name in problem.key):
        return None  # a lookup may well have a "status" or a "label" column
    if problem.events:
        return find_output_file_reason(file)
    if reason := _find_content_reason(file):
        return reason
    for name in problem.target_columns:
        if match_column(name, file.columns):
            return f'it holds the target "{name}"'
    return None


def find_output_file_reason(file: TableFile) -> str | None:
    """Return why `file` seems to hold the rows or the output of a model, not raw data, or None."""
    if has_train_name(file) or has_test_name(file):
        return "it is named like training or test rows"
    if match_column("model_version", file.columns):
        return 'it has the column "model_version" of a score file'
    return _find_name_reason(file) or _find_content_reason(file)


def _find_name_reason(file: TableFile) -> str | None:
    words = _FILE_WORDS.intersection(file.name_tokens)
    return f'its name says "{min(words)}"' if words else None


def _find_content_reason(file: TableFile) -> str | None:
    for name in file.columns:
        if _COLUMN_WORDS.intersection(tokenize_name(name)):
            return f'"{name}" looks like a prediction'
    if file.path.suffix == ".parquet" and any(
        b"block" in (field.metadata or {}) for field in pq.read_schema(file.path)
    ):
        return "it holds exported features, some made from the labels"
    return None
