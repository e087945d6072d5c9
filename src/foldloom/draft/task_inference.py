"""Infer the prediction problem: the main table, its target, its key and its cutoff."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.draft.dates import find_event_time_columns
from foldloom.draft.files import TableFile
from foldloom.draft.key import infer_key_columns
from foldloom.errors import DataError, Mistake, UsageError
from foldloom.readers.column_names import find_column, match_column
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.times import parse_time_literal
from foldloom.utils.arrow_columns import is_text

NO_CUTOFF = "none"  # the value of --cutoff that makes every row visible
COMMON_TARGET_NAMES = ("target", "label", "y", "class", "outcome", "response")
_MAX_INTEGER_CLASSES = 10


@dataclass(frozen=True)
class PredictionProblem:
    """Describe what the drafted spec predicts, and from which main tables."""

    train: TableFile
    test: TableFile | None
    target: str
    target_columns: list[str]
    columns: list[str]  # of the training table: those that the test table has too, but no target
    metric: str
    key: list[str]
    cutoff: str | None
    inference_reasons: dict[str, str]  # for each setting that is a guess, the evidence
    # The population's table. If it is set, `train` has no file and lists the distinct entities.
    events: TableFile | None = None

    @property
    def cutoff_column(self) -> str | None:
        """The cutoff if it is a column of the training table, else None."""
        return self.cutoff if self.cutoff in self.columns else None


def infer_prediction_problem(
    files: Sequence[TableFile],
    read_errors: Mapping[str, str],
    train: TableFile | None,
    target: str | None,
    cutoff: str | None,
) -> PredictionProblem:
    """Infer the problem from `files`, including each of `train`, `target`, `cutoff` that is None.

    `read_errors` has the error of each unreadable file. That of a training file is raised.
    """
    reasons: dict[str, str] = {}
    if train is None:
        train, reasons["train"] = _infer_train_file(files, read_errors, target)
    test = _infer_test_file(files, train)
    columns = [name for name in train.columns if not test or match_column(name, test.columns)]
    if target is None:
        target, reasons["target"] = _infer_target(train, columns)
    target = match_column(target, train.columns) or target
    target_columns = get_referenced_columns(target, train.columns, train.path.name)
    columns = [name for name in columns if name not in target_columns]
    metric, reasons["metric"] = _infer_metric(train, target)

    main_files = [train, test] if test else [train]
    dates = find_event_time_columns(train.data.select(columns))
    if cutoff is not None and cutoff.casefold() == NO_CUTOFF and not match_column(cutoff, columns):
        cutoff = None
        may_guess_cutoff = False
    else:
        may_guess_cutoff = cutoff is None
    if cutoff is not None and (match_column(cutoff, columns) or parse_time_literal(cutoff) is None):
        cutoff = find_column(cutoff, columns, train.path.name)
        dates = [cutoff]
    key = infer_key_columns(main_files, columns, dates)
    reasons["key"] = "no two rows share it"
    dates = [name for name in dates if name in key] or dates
    if may_guess_cutoff and len(dates) == 1 and _has_no_nulls(dates[0], main_files):
        cutoff = dates[0]
        evidence = "the date in the key" if cutoff in key else "the main table's only date"
        reasons["cutoff"] = f"{evidence}; a row sees only what came before it"
    return PredictionProblem(
        train, test, target, target_columns, columns, metric, key, cutoff, reasons
    )


def resolve_train_file(path: Path, directory: Path, files: Sequence[TableFile]) -> TableFile:
    """Return the table at `path`, relative to `directory` or else to the working directory.

    It is read only if it is not among `files`.
    """
    path = directory / path if (directory / path).is_file() else path
    if not path.is_file():
        raise UsageError(
            f"--train: there is no file {path}. Choose from: {_format_file_names(files)}."
        )
    return next((file for file in files if file.path.samefile(path)), None) or TableFile.read(path)


def has_train_or_test_file(files: Sequence[TableFile], read_errors: Mapping[str, str]) -> bool:
    """Return whether a name among `files` or `read_errors` marks labelled rows."""
    return (
        any(map(has_train_name, files))
        or any("train" in name.casefold() for name in read_errors)
        or any(_infer_test_file(files, file) for file in files)
    )


def has_train_name(file: TableFile) -> bool:
    """Return whether the name of `file` has the word "train" or "training"."""
    return bool({"train", "training"} & set(file.name_tokens))


def has_test_name(file: TableFile) -> bool:
    """Return whether the name of `file` has the word "test" or "testing"."""
    return bool({"test", "testing"} & set(file.name_tokens))


def _infer_train_file(
    files: Sequence[TableFile], read_errors: Mapping[str, str], target: str | None
) -> tuple[TableFile, str]:
    named_files = list(filter(has_train_name, files))
    files_with_target = [
        file for file in files if _contains_target(file, target) and not has_test_name(file)
    ]
    if named_files:
        named_files = [file for file in named_files if file in files_with_target] or named_files
        return min(named_files, key=lambda file: len(file.name_tokens)), "by its name"
    for name, reason in read_errors.items():
        if "train" in name.casefold():
            raise DataError(reason)
    if len(files_with_target) == 1:
        return files_with_target[0], "the only table with the target"
    if len(files) == 1:
        return files[0], "the only table"
    raise UsageError(
        "cannot tell which table holds the rows to predict. Name it with --train, and its target "
        f"with --target. Choose from: {_format_file_names(files_with_target or files)}. "
        "To predict from event tables that have no labels, give --entity, and neither --target "
        "nor --cutoff."
    )


def _contains_target(file: TableFile, target: str | None) -> bool:
    if target is None:
        return any(match_column(name, file.columns) for name in COMMON_TARGET_NAMES)
    try:
        return bool(get_referenced_columns(target, file.columns, file.name))
    except Mistake:
        return False


def _infer_test_file(files: Sequence[TableFile], train: TableFile) -> TableFile | None:
    def count_shared_columns(file: TableFile) -> int:
        return sum(match_column(name, file.columns) is not None for name in train.columns)

    tests = [file for file in files if has_test_name(file) and file is not train]
    tests = [
        file
        for file in tests
        if 2 * count_shared_columns(file) >= max(len(file.columns), len(train.columns))
    ]
    return min(
        tests, key=lambda file: (len(file.name_tokens), -count_shared_columns(file)), default=None
    )


def _infer_target(train: TableFile, shared: Sequence[str]) -> tuple[str, str]:
    train_only = [name for name in train.columns if name not in shared]
    if len(train_only) == 1:
        return train_only[0], "the only column that the test table lacks"
    candidates = train_only or train.columns
    for name in COMMON_TARGET_NAMES:
        if column := match_column(name, candidates):
            return column, "by its name"
    choices = candidates if len(candidates) <= 20 else [*candidates[:10], "...", *candidates[-10:]]
    raise UsageError(
        f"cannot tell which column of {train.path.name} is the target. Name it with --target. "
        f"Choose from: {', '.join(choices)}."
    )


def _infer_metric(train: TableFile, target: str) -> tuple[str, str]:
    values = pc.unique(evaluate_expressions(train.data, [target], train.path.name)[0]).drop_null()
    evidence = f"the target has {len(values):,} different values"
    if len(values) == 2:
        return "roc_auc", f"{evidence}; or log_loss"
    is_integral = pa.types.is_integer(values.type) or (
        pa.types.is_floating(values.type) and pc.all(pc.equal(pc.floor(values), values)).as_py()
    )
    if is_text(values.type) or (is_integral and len(values) <= _MAX_INTEGER_CLASSES):
        return "log_loss", f"{evidence}, treated as classes"
    return "rmse", f"{evidence}, treated as continuous; or mae"


def _has_no_nulls(column: str, main_files: Sequence[TableFile]) -> bool:
    return not any(file.data[match_column(column, file.columns)].null_count for file in main_files)


def _format_file_names(files: Sequence[TableFile]) -> str:
    return ", ".join(file.path.name for file in files)
