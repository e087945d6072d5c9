"""Enumerate the kinds of step and the groups of inputs in the pipeline's graphs."""

from enum import StrEnum


class StepKind(StrEnum):
    """Name what a step does. The values appear in the documented step names."""

    LOAD_TRAIN = "load train"
    LOAD_TEST = "load test"
    LOAD_TABLE = "load"
    BUILD_POPULATION = "build population"
    SELECT_SCORING_ROWS = "select rows to score"
    LABEL_ROWS = "label rows"
    CHECK_LINKS = "check links"
    MAKE_FOLDS = "folds"
    COMPUTE_FEATURES = "features"
    EXPORT_FEATURES = "export features"
    SELECT_ITERATION_COUNT = "find rounds"
    FIT_MODEL = "fit"
    FIT_BASELINE = "baseline"
    BUILD_STACK_INPUTS = "stack inputs"
    CALIBRATE_MODEL = "calibrate"
    BLEND_MODELS = "blend"
    CORRECT_PREDICTIONS = "correct by"
    AVERAGE_SEEDS = "average seeds"
    ASSEMBLE_MODEL = "assemble model"
    PREDICT_TEST = "predict test"
    SCORE_HOLDOUT = "score holdout"
    PROFILE_DATA = "survey data"
    SCORE_LEAKAGE = "rate features"
    BUILD_REPORT = "report"
    SCORE_FITS = "score"
    COMPARE_SCORES = "judge"


class InputGroup(StrEnum):
    """Name a kind of input of which a step can have any number."""

    TABLE = "table"  # a related table
    SCHEMA = "types"  # the column types of a table
    BLOCK = "block"  # a block's features for the rows that the step processes
    TEST_BLOCK = "test block"  # a block's features for the test rows, in a step on training rows
    FIT = "fit"  # a model's predictions on one split
    MEMBER = "member"  # the out-of-fold predictions of an ensemble member
    STATE = "state"  # a fitted state, by its directory in the saved model
    MODEL = "model"  # a model's out-of-fold predictions before and after calibration
    IMPORTANCES = "gains"  # a model's feature importances, qualified by fold
    NOTES = "notes"  # a step's notes
    TIMING = "time"  # only the metadata of a model's training step, qualified by step name
