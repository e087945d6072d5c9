"""Defines the spec's schema, and reads and writes its YAML."""
