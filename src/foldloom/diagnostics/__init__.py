"""Diagnose data and models: the report, data leakage and drift."""
