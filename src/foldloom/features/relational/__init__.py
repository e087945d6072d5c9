"""Blocks that compute point-in-time features from related tables."""
