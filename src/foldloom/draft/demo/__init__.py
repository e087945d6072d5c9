"""Generate the demo project."""
