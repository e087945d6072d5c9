"""Plan, schedule and execute a graph of cached steps. Nothing here is specific to training."""
