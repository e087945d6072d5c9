"""Blocks that compute features from the columns of the main table, without labels."""
