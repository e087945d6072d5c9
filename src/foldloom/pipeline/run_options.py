"""Define and validate the options of a run, for the CLI, the Python API and the flows."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldloom.engine.selection import StepSelection
from foldloom.errors import UsageError
from foldloom.store.destinations import parse_output_path

MAX_SEEDS = 100


@dataclass(frozen=True)
class RunOptions:
    """Hold the options of a run. Invalid values and combinations raise `UsageError`.

    Args:
        data: The base directory of the spec's paths. Default: the spec's directory.
        out: The output directory. Default: out/ in the spec's directory.
        preset: The preset that supplies the models and the fold count if the spec omits them.
        only: Run only these tables, blocks, models or steps, and their dependencies.
        until: Stop after this table, block, model, stage or step.
        force: Compute these tables, blocks, models, stages or steps even if they are cached.
        seeds: Repeat the training with this many seeds, and average the predictions.
        time_limit: Finish within this many seconds of `created_at`.
        release: Register the model as a version, which becomes current if it passes the gate.
        dask: Run the steps on Dask: "local", or the address of a scheduler.
        created_at: The `time.monotonic()` at which the run started. It is not a flow parameter.
    """

    data: str | os.PathLike[str] | None = None
    out: str | os.PathLike[str] | None = None
    preset: str = "standard"
    only: str | Sequence[str] | None = ()
    until: str | None = None
    force: str | Sequence[str] | None = ()
    seeds: int = 1
    time_limit: float | None = None
    release: bool = False
    dask: str | None = None
    created_at: float = field(default_factory=time.monotonic, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not 1 <= self.seeds <= MAX_SEEDS:
            raise UsageError(
                f"the number of seeds must be from 1 to {MAX_SEEDS}, not {self.seeds}."
            )
        if self.time_limit is None:
            return
        if not self.time_limit > 0:  # also rejects NaN
            raise UsageError(f"a time limit must be above 0 seconds, not {self.time_limit:g}.")
        if self.dask:
            raise UsageError(
                "a time limit cannot stop steps on Dask. Pass either --time-limit or --dask."
            )
        if self.seeds > 1 or self.selection.only or self.until:
            raise UsageError(
                "a time limit requires a full run with one seed. "
                "Do not combine --time-limit with --seeds, --only or --until."
            )

    @property
    def selection(self) -> StepSelection:
        """Return the step selection that `only`, `until` and `force` define."""
        return StepSelection(_to_name_list(self.only), self.until, _to_name_list(self.force))

    @property
    def deadline(self) -> float | None:
        """Return the value of `time.monotonic()` at which `time_limit` expires, if it is set."""
        return None if self.time_limit is None else self.created_at + self.time_limit

    def to_parameters(self) -> dict[str, Any]:
        """Return the options as JSON-serializable flow parameters, with absolute paths."""
        return {
            "data": None if self.data is None else str(Path(self.data).absolute()),
            "out": None if self.out is None else str(parse_output_path(self.out)),
            "preset": self.preset,
            "only": _to_name_list(self.only),
            "until": self.until,
            "force": _to_name_list(self.force),
            "seeds": self.seeds,
            "time_limit": self.time_limit,
            "release": self.release,
            "dask": self.dask,
        }


def _to_name_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
