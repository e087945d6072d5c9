"""Map each operation of the graph to its Prefect task."""

from typing import Any

from prefect import Task

from foldloom.engine.operation import Operation
from foldloom.engine.step import Step
from foldloom.pipeline.steps.baselines import FitBaseline
from foldloom.pipeline.steps.ensemble import (
    AverageSeeds,
    BlendModels,
    BuildStackInputs,
    CalibrateModel,
    CorrectPredictions,
)
from foldloom.pipeline.steps.experiments import CompareScores, ScoreFits
from foldloom.pipeline.steps.features import ExportFeatures, FitBlock, TransformTest
from foldloom.pipeline.steps.folds import MakeFolds
from foldloom.pipeline.steps.labels import LabelRows
from foldloom.pipeline.steps.models import FitModel, SelectIterationCount
from foldloom.pipeline.steps.population import BuildPopulation, SelectScoringRows
from foldloom.pipeline.steps.report import BuildReport, ProfileData, ScoreLeakage
from foldloom.pipeline.steps.results import AssembleModel, PredictTest, ScoreHoldout
from foldloom.pipeline.steps.tables import CheckLinks, LoadTable, LoadTest, LoadTrain
from foldloom.tasks import ensemble, experiments, features, folds, models, results, tables

TASKS_BY_OPERATION: dict[type[Operation], Task[..., Any]] = {
    LoadTrain: tables.load_train,
    LoadTest: tables.load_test,
    LoadTable: tables.load_table,
    BuildPopulation: tables.build_population,
    SelectScoringRows: tables.select_scoring_rows,
    LabelRows: tables.label_rows,
    CheckLinks: tables.check_links,
    MakeFolds: folds.make_folds,
    FitBlock: features.build_features,
    TransformTest: features.build_test_features,
    ExportFeatures: features.export_features,
    SelectIterationCount: models.select_iteration_count,
    FitModel: models.fit_model,
    FitBaseline: ensemble.fit_baseline,
    CalibrateModel: ensemble.calibrate_model,
    BuildStackInputs: ensemble.stack_models,
    BlendModels: ensemble.blend_models,
    CorrectPredictions: ensemble.correct_predictions,
    AverageSeeds: ensemble.average_seeds,
    AssembleModel: results.assemble_model,
    PredictTest: results.predict_test,
    ScoreHoldout: results.score_holdout,
    ProfileData: results.profile_data,
    ScoreLeakage: results.score_leakage,
    BuildReport: results.build_report,
    ScoreFits: experiments.score_fits,
    CompareScores: experiments.compare_scores,
}


def get_step_task(step: Step) -> Task[..., Any]:
    """Return the task that runs the operation of `step`."""
    return TASKS_BY_OPERATION[type(step.operation)]
