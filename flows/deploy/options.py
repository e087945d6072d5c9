"""The options of `foldloom serve`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ServeOptions:
    """The command's options. Paths are absolute, because runs start in other directories."""

    spec_file: Path
    data_directory: Path | None = None
    output_directory: Path | None = None
    preset: str = "standard"
    dask: str | None = None
    cron: str | None = None
    score_cron: str | None = None
    monitor_cron: str | None = None
    timezone: str | None = None  # None means UTC
    score_after_training: bool = False
    cutoff_from_schedule: bool = False
    watch: bool = False
    concurrency_limit: int = 1
    port: int | None = None
