"""Build the graph of a training run, and run, publish and record it."""
