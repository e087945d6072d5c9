"""The deployments of `foldloom serve`, and the recovery of their crashed runs."""
