"""Fetch remote tables: the result of a database query, or the files at a URL."""
