"""Select the destination of a batch's scores."""

from datetime import datetime
from pathlib import Path

import numpy as np

from foldloom.errors import SpecError
from foldloom.inference.destinations.destination import (
    CUTOFF_PLACEHOLDER,
    DestinationInput,
    parse_destination,
)
from foldloom.spec.scoring import Destination
from foldloom.versions.batch_history import format_cutoff_for_path
from foldloom.versions.batch_inputs import BatchInputs
from foldloom.versions.cutoffs import format_cutoff
from foldloom.versions.spec_file import SpecFile


def select_destination(
    spec_file: SpecFile, out: DestinationInput | None, is_ad_hoc: bool
) -> Destination | None:
    """Return `out`, or else the spec's `scoring.out` unless the batch `is_ad_hoc`, or None."""
    spec = spec_file.spec
    if out is not None:
        return parse_destination(out, Path.cwd())
    if spec.scoring.out is None or is_ad_hoc:
        return None
    path = spec.scoring.out.path
    if path and spec.cutoff and CUTOFF_PLACEHOLDER not in path:
        raise SpecError(
            f"scoring.out needs {CUTOFF_PLACEHOLDER} in its path, as in "
            f"scores/{CUTOFF_PLACEHOLDER}.parquet, or each batch would replace the previous one.",
            ("scoring", "out"),
        )
    return parse_destination(spec.scoring.out, spec_file.directory)


def make_default_destination(
    spec_file: SpecFile, cutoff_name: str | None, key_digest: str | None, now: datetime
) -> Destination:
    """Return a file in `scores/` that is named by `cutoff_name`, or without one by the time `now`.

    The `key_digest` of an ad hoc batch keeps its file apart from that of the spec's own rows.
    """
    parts = [spec_file.model_registry.directory.name, cutoff_name or f"{now:%Y%m%dT%H%M%S.%fZ}"]
    if cutoff_name and key_digest:
        parts.append(key_digest)
    path = spec_file.directory / "scores" / f"{'-'.join(parts)}.parquet"
    return Destination.model_construct(path=str(path))


def format_cutoff_name(inputs: BatchInputs, timezone: str | None) -> str | None:
    """Return the cutoff of `inputs` for a file name: `first_last` if its rows have several."""
    if inputs.cutoff is None or inputs.main.cutoffs is None:
        return None
    last = inputs.cutoff.values[0]
    values = dict.fromkeys([inputs.main.cutoffs.values.min(initial=last), last])
    texts = [format_cutoff(inputs.cutoff.with_values(np.array([v])), timezone) for v in values]
    return format_cutoff_for_path("_".join(texts))
