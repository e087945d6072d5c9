"""The point-in-time engine: statistics of each entity's events, in windows before a cutoff."""
