"""Name the files that a model version has in addition to those of its saved model."""

VERSION_RECORD_FILE_NAME = "version.json"
TRAINING_CUTOFFS_FILE_NAME = "training_cutoffs.parquet"
OOF_PREDICTIONS_FILE_NAME = "oof_predictions.parquet"
REPORT_FILE_NAME = "report.html"
VERSION_FILES = (
    VERSION_RECORD_FILE_NAME,
    TRAINING_CUTOFFS_FILE_NAME,
    OOF_PREDICTIONS_FILE_NAME,
    REPORT_FILE_NAME,
)
