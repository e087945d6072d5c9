"""Build the step graphs of a project."""
