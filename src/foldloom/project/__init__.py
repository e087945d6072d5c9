"""Resolves a spec against its components and its data."""
