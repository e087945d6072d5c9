"""Implement the operations that the steps run."""
