"""Helpers that have no knowledge of specs, tables or models."""
