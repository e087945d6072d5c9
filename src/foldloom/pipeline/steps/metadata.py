"""Define the metadata of the steps that report more than every step does."""

from typing import Any

from foldloom.engine.operation import StepMetadata
from foldloom.metrics.confidence_intervals import ConfidenceInterval
from foldloom.spec.schema import ProblemType


class TestTableMetadata(StepMetadata):
    """Describe the result of `LoadTest`."""

    row_count: int
    column_names: list[str]
    column_errors: dict[str, str]  # the error message of each column that could not be parsed


class LabelMetadata(StepMetadata):
    """Describe the result of `LabelRows`."""

    row_count: int  # without the holdout
    holdout_row_count: int
    task: ProblemType
    min_label: float
    prediction_columns: list[str]


class BlockMetadata(StepMetadata):
    """Describe the result of `FitBlock` or `TransformTest`."""

    referenced_columns: list[str] = []  # the columns of the main table that the fit read


class FitMetadata(StepMetadata):
    """Describe the result of `FitModel`."""

    seconds_per_prediction: float = 0.0  # 0 if the split has no validation rows


class ScoreMetadata(StepMetadata):
    """Describe the result of `ScoreFits`."""

    score: float
    fold_scores: list[float | None]  # None where the metric is undefined


class ComparisonMetadata(StepMetadata):
    """Describe the result of `CompareScores`."""

    score_change: ConfidenceInterval


class HoldoutMetadata(StepMetadata):
    """Describe the result of `ScoreHoldout`."""

    score: ConfidenceInterval


class ReportMetadata(StepMetadata):
    """Describe the result of `BuildReport`."""

    score: float
    leaderboard: list[dict[str, Any]]  # the rows of leaderboard.parquet
