"""Defines the settings of performance monitoring."""

from pydantic import Field

from foldloom.spec.base import Settings


class Monitor(Settings):
    """Holds the spec's `monitor` settings."""

    retrain: bool = False  # `serve` starts the training deployment when a batch is degraded
    # The largest decline from the expected score that is normal, in the metric's unit and beyond
    # sampling noise. By default it follows from the variation between the validation periods.
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False)
