"""Defines the training dataset: labels, feature matrices, training rows and splits."""
