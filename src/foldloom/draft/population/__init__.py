"""Draft a `population` spec from event tables that have no labelled file."""
