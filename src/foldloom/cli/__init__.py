"""The `foldloom` command: arguments and printing."""
