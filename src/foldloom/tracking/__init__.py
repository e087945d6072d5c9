"""Track experiments: the run history and comparisons between runs."""
