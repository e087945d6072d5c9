"""Prepares the main and related tables: joins, SQL expressions and point-in-time metadata."""
