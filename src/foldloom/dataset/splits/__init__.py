"""Splits the training rows into cross-validation folds and a holdout."""
