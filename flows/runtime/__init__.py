"""Support the flows: launching, parameters, task submission, Dask, artifacts and liveness."""
