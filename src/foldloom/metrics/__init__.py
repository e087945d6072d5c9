"""Evaluation metrics, their training losses, and confidence intervals."""
