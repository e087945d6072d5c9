"""Add a finished run or tuning trial to the run history."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from foldloom.dataset.labels import Labels
from foldloom.engine.scheduler import StepResults
from foldloom.engine.step import Graph, get_graph_libraries, select_ancestors
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.errors import Mistake
from foldloom.pipeline.graphs.features import LABEL_ROWS, MAKE_FOLDS
from foldloom.pipeline.graphs.training import BUILD_REPORT, SCORE_HOLDOUT, get_final_step_name
from foldloom.pipeline.steps.metadata import HoldoutMetadata, ReportMetadata, ScoreMetadata
from foldloom.plugins.importing import get_library_version
from foldloom.project.project import ResolvedProject
from foldloom.store.state import read_parquet
from foldloom.tables.main_table import MainTable
from foldloom.tracking.oof_predictions import OutOfFoldSnapshot
from foldloom.tracking.records import RunHistory, RunRecord
from foldloom.utils.hashing import hash_json, hash_library_code

# Two records with equal values of these fields describe the same computation.
_IDENTITY_FIELDS = {"spec", "inputs", "code", "versions", "seeds", "scored"}


def record_run(
    project: ResolvedProject,
    graph: Graph,
    step_results: StepResults,
    seconds: float,
    seed_count: int,
) -> None:
    """Record the full run of `graph` that gave `step_results` in `seconds`."""
    leaderboard = step_results[BUILD_REPORT].get_metadata(ReportMetadata).leaderboard
    holdout = step_results.get(SCORE_HOLDOUT)
    record = RunRecord(
        kind="run",
        score=leaderboard[0]["score"],
        fold_scores=leaderboard[0]["fold_scores"],
        holdout=holdout.get_metadata(HoldoutMetadata).score.value if holdout else None,
        tuned=bool(project.spec.tuned),
        seconds=round(seconds, 2),
        seeds=seed_count,
        models=leaderboard,
        **_build_common_fields(project, graph, step_results, get_final_step_name(graph)),
    )
    _add_unless_duplicate(record, RunHistory(project.store.root_directory))


def record_trial(
    project: ResolvedProject, graph: Graph, step_results: StepResults, scoring_step: str
) -> int:
    """Record the trial that ends in the step `scoring_step` of `graph`. Return its run number."""
    scores = step_results[scoring_step].get_metadata(ScoreMetadata)
    trial_graph = select_ancestors(graph, [scoring_step])
    fields = _build_common_fields(project, trial_graph, step_results, scoring_step)
    training_seconds = sum(
        seconds for name, seconds in fields["computed"].items() if graph[name].stage == "fit"
    )
    record = RunRecord(
        kind="trial",
        score=scores.score,
        fold_scores=scores.fold_scores,
        tuned=True,
        seconds=round(training_seconds, 2),
        **fields,
    )
    return _add_unless_duplicate(record, RunHistory(project.store.root_directory))


def _add_unless_duplicate(record: RunRecord, history: RunHistory) -> int:
    """Add `record` to `history` and return its number, or return the number of its duplicate."""
    if not record.computed:
        with suppress(Mistake):  # a corrupt record must not fail the run
            number = _find_duplicate(record, history)
            if number is not None:
                return number
    return history.add_record(record)


def _find_duplicate(record: RunRecord, history: RunHistory) -> int | None:
    """Compare a run with the latest run of its spec, and a trial with all trials of its spec."""
    identity = record.model_dump(include=_IDENTITY_FIELDS)
    for number, previous in history.iterate_newest_first():
        if previous.kind != record.kind or previous.name != record.name:
            continue
        if previous.model_dump(include=_IDENTITY_FIELDS) == identity:
            return number
        if record.kind == "run":
            break
    return None


def _build_common_fields(
    project: ResolvedProject, graph: Graph, step_results: StepResults, scoring_step: str
) -> dict[str, Any]:
    user_code = {name: digest for step in graph.values() for name, digest in step.user_code.items()}
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "name": project.spec.name,
        "metric": project.spec.metric,
        "spec": _dump_resolved_spec(project),
        "inputs": {
            table: list(project.hash_table_files(table).values()) for table in project.table_files
        },
        "code": {"foldloom": hash_library_code(), **user_code},
        "versions": {
            name: get_library_version(name) for name in ("foldloom", *get_graph_libraries(graph))
        },
        "computed": {
            name: step_results[name].metadata.seconds
            for name in graph
            if step_results[name].cache_miss_reason
        },
        "scored": _save_oof_snapshot(project, step_results, scoring_step),
    }


def _dump_resolved_spec(project: ResolvedProject) -> dict[str, Any]:
    spec = project.spec.model_dump(mode="json", exclude={"search", "gate"})
    spec["features"] = {name: block.dump_settings() for name, block in project.blocks.items()}
    spec["models"] = {name: project.models[name].dump_settings() for name in project.base_models}
    spec["ensemble"]["stacks"] = {
        name: project.models[name].dump_settings() | stacking.model_dump(mode="json")
        for name, stacking in project.stacks.items()
    }
    return spec


def _save_oof_snapshot(
    project: ResolvedProject, step_results: StepResults, scoring_step: str
) -> str:
    """Copy the predictions of `scoring_step` to the history, and return the file's name."""
    object_names = [
        step_results[LABEL_ROWS].artifact.files["rows.parquet"],
        step_results[LABEL_ROWS].artifact.files["labels.parquet"],
        step_results[MAKE_FOLDS].artifact.files["parts.parquet"],
        step_results[scoring_step].artifact.files["oof.parquet"],
    ]
    history = RunHistory(project.store.root_directory)
    path = history.get_oof_snapshot_path(f"{hash_json(object_names)}.parquet")
    if not path.exists():
        rows_path, labels_path, groups_path, oof_path = map(
            project.store.get_object_path, object_names
        )
        oof = OutOfFoldPredictions.open(oof_path)
        OutOfFoldSnapshot(
            MainTable.open(rows_path).keys.take(oof.row_indices).columns,
            Labels.open(labels_path).take(oof.row_indices),
            oof.values,
            read_parquet(groups_path)["part"].to_numpy()[oof.row_indices],
        ).save(path)
    return path.name
