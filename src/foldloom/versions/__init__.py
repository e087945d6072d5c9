"""Manage model versions: the model registry, its gate and batch scoring."""
