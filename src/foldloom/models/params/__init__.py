"""Validation of `params`, the settings that a model passes on to its library."""
