"""Create the artifacts that a flow run shows in Prefect's UI."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from foldloom.flows.runtime.markdown import escape_markdown
from foldloom.flows.runtime.names import build_artifact_key
from foldloom.flows.runtime.run_names import get_spec_name
from foldloom.flows.server.pages import publish_page

if TYPE_CHECKING:
    from foldloom.experiments.ablation import AblationResult
    from foldloom.experiments.tuning import TuningResult
    from foldloom.versions.scoring import BatchScoringResult


def create_ablation_artifact(result: "AblationResult") -> None:
    """Create a table of the effect of each block in `result`."""
    description = f"The change in {result.metric} without each block, and its 95% interval."
    create_table("ablation", [_format_row(row, 3) for row in result.rows], description)


def create_trials_artifact(result: "TuningResult") -> None:
    """Create a table of the trials in `result`."""
    description = (
        f"{result.metric} of {result.model}; {result.score_before:.6g} with the spec's settings. "
        "A trial without a score was pruned. The best score is optimistic, because the settings "
        "were selected on it."
    )
    rows = [_format_row(row, 6) for row in result.rows]
    create_table("trials", rows or [{"trial": "none"}], description)


def create_drift_artifact(batch: "BatchScoringResult") -> None:
    """Create a table of the columns that have drifted in `batch`."""
    rows = [asdict(drift) for drift in batch.drift]
    description = f"Columns that differ from version {batch.version}'s training."
    create_table("drift", rows or [{"column": "none"}], description)


def create_table(key_suffix: str, rows: list[dict[str, Any]], description: str) -> None:
    """Create the table artifact "<spec>-`key_suffix`" of `rows`. `description` is plain text."""
    create_table_artifact(
        [_format_row(row, 6) for row in rows],
        key=_build_key(key_suffix),
        description=escape_markdown(description),
    )


def create_markdown(key_suffix: str, markdown: str, description: str) -> None:
    """Create the artifact "<spec>-`key_suffix`" of `markdown`. `description` is plain text."""
    create_markdown_artifact(
        markdown, key=_build_key(key_suffix), description=escape_markdown(description)
    )


def create_page_link(key_suffix: str, path: Path, description: str) -> None:
    """Create the link artifact "<spec>-`key_suffix`" to the HTML file `path`."""
    create_link_artifact(
        publish_page(path),
        escape_markdown(str(path)),
        key=_build_key(key_suffix),
        description=escape_markdown(description),
    )


def create_notice_once(key_suffix: str, description: str, text: str) -> bool:
    """Create an artifact of `text`, unless one with the same key and `description` exists.

    Returns:
        Whether the artifact was created.
    """
    key = _build_key(key_suffix)
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(
            artifact_filter=ArtifactFilter.model_validate({"key": {"any_": [key]}}),
            sort=ArtifactSort.CREATED_DESC,
        )
    if any(artifact.description == escape_markdown(description) for artifact in artifacts):
        return False
    create_markdown(key_suffix, escape_markdown(text), description)
    return True


def _build_key(key_suffix: str) -> str:
    return f"{build_artifact_key(get_spec_name())}-{key_suffix}"


def _format_row(row: dict[str, Any], significant_digits: int) -> dict[str, str]:
    cells = {}
    for column, value in row.items():
        if value is None or isinstance(value, float):
            cells[column] = format_number(value, significant_digits)
        else:
            cells[column] = str(value)
    return cells


def format_number(value: float | None, significant_digits: int) -> str:
    """Return `value` with `significant_digits`, or an empty string for None."""
    return "" if value is None else f"{value:.{significant_digits}g}"
