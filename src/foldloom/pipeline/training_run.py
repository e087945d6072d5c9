"""Validate, publish and record a training run, independently of its orchestrator."""

import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from foldloom.diagnostics.leaderboard import build_leaderboard
from foldloom.diagnostics.report_version import add_report_version, remove_report_version
from foldloom.engine.executor import annotate_step_errors
from foldloom.engine.scheduler import StepResults
from foldloom.ensemble.graph import EnsembleGraph
from foldloom.errors import DataError, SpecError, annotate_errors, suggest_name
from foldloom.inference.manifest import MANIFEST_FILE_NAME
from foldloom.pipeline.graphs.features import LABEL_ROWS
from foldloom.pipeline.graphs.tables import get_test_step_name
from foldloom.pipeline.graphs.training import (
    ASSEMBLE_MODEL,
    BUILD_REPORT,
    PREDICT_TEST,
    SCORE_HOLDOUT,
    build_training_graph,
)
from foldloom.pipeline.input_guard import InputGuard
from foldloom.pipeline.recording import record_run
from foldloom.pipeline.result import OOF_FILE, PREDICTIONS_FILE, REPORT_FILE, TrainingResult
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.steps.metadata import (
    BlockMetadata,
    HoldoutMetadata,
    LabelMetadata,
    ReportMetadata,
    TestTableMetadata,
)
from foldloom.pipeline.workflow import Workflow
from foldloom.project.project import ResolvedProject
from foldloom.readers.column_names import find_column, match_column
from foldloom.store.destinations import (
    parse_output_path,
    require_writable_directory,
    translate_access_errors,
)
from foldloom.store.output_directory import (
    check_output_conflicts,
    list_replaced_paths,
    publish_files,
)
from foldloom.utils.files import read_json

# The steps whose files are published.
FINAL_STEPS = (ASSEMBLE_MODEL, PREDICT_TEST, SCORE_HOLDOUT, BUILD_REPORT)
# The files that every saved model has.
COMMON_MODEL_FILES = (MANIFEST_FILE_NAME, "training_keys.parquet")
_OUTPUT_REMEDY = "Pass a different directory with --out."


class TrainingRun(Workflow[TrainingResult]):
    """Train `project` with `options`. `create_training_run` also checks the output directory."""

    def __init__(self, project: ResolvedProject, options: RunOptions) -> None:
        full_graph = build_training_graph(project, options.seeds)
        graph = options.selection.select_subgraph(full_graph)
        super().__init__(project, graph, options.selection.get_forced_steps(graph))
        self.options = options
        if options.out is None:
            self.output_directory = project.spec_directory / "out"
        else:
            self.output_directory = parse_output_path(options.out).resolve()
        self.is_full_run = len(graph) == len(full_graph)
        self.notes: list[str] = []  # those of the run, in addition to those of its steps
        self.unfinished_models: list[str] = []  # those that a time limit left out

    @cached_property
    def input_guard(self) -> InputGuard:
        """Return the guard that protects the inputs of the project from the run's outputs."""
        guard = InputGuard()
        guard.add_project(self.project)
        return guard

    def validate(self, step_results: StepResults) -> None:
        """Check the spec against the data in `step_results`, and check the output directory."""
        self.check_spec_against_data(step_results)
        self.check_output_directory()

    def check_spec_against_data(self, step_results: StepResults) -> None:
        """Raise the errors that would occur during or after training.

        `step_results` may lack feature steps, whose columns are then not checked.
        """
        super().validate(step_results)
        if self.is_full_run:
            labels = step_results[LABEL_ROWS].get_metadata(LabelMetadata)
            self._check_prediction_columns(labels.prediction_columns)
        if PREDICT_TEST in self.graph:
            self._check_test_columns(step_results)

    def check_output_directory(self) -> None:
        """Raise `Mistake` if publishing to the output directory would fail or change an input."""
        if not self.is_full_run:
            return
        spec = self.project.spec
        optional_files = {
            PREDICTIONS_FILE: spec.has_test_rows,
            "submission.csv": spec.submission,
            "holdout.parquet": spec.holdout,
        }
        file_names = [OOF_FILE, "leaderboard.parquet", REPORT_FILE]
        file_names += [name for name, setting in optional_files.items() if setting]
        file_names += [f"model/{name}" for name in COMMON_MODEL_FILES]
        require_writable_directory(self.output_directory, _OUTPUT_REMEDY)
        self._check_inputs_preserved(file_names)
        check_output_conflicts(self.output_directory, file_names)

    @contextmanager
    def stage_model_files(self, step_results: StepResults) -> Iterator[dict[str, Path]]:
        """Yield the files of the model in `step_results`, keyed by path in the saved model."""
        with self.project.store.lock_key("publish") as scratch_directory:
            manifest_path = scratch_directory / MANIFEST_FILE_NAME
            manifest_path.write_bytes(self._serialize_manifest(step_results))
            files = self._get_step_files(step_results, [ASSEMBLE_MODEL])
            yield files | {MANIFEST_FILE_NAME: manifest_path}

    def publish(self, step_results: StepResults) -> Path | None:
        """Write the files in `step_results` to the output directory, and record the run.

        Returns:
            The output directory, or None if it already had these files or the run is partial.
        """
        if not self.is_full_run:
            return None
        self.project.store.prune_key_inputs(self.project.spec.name, self.graph)
        has_changed = self._publish_files(step_results)
        seconds = time.monotonic() - self.options.created_at
        record_run(self.project, self.graph, step_results, seconds, self.options.seeds)
        return self.output_directory if has_changed else None

    def write_version_report(
        self, step_results: StepResults, path: Path, *, version: int, decision: str
    ) -> None:
        """Copy the report of `step_results` to `path`, with `version` and its `decision`."""
        page = self._get_step_files(step_results, [BUILD_REPORT])[REPORT_FILE].read_bytes().decode()
        path.write_bytes(add_report_version(page, version, decision).encode())

    def publish_version_report(
        self, step_results: StepResults, *, version: int, decision: str
    ) -> None:
        """Add `version` and the gate's `decision` to the published report of `step_results`."""
        with tempfile.TemporaryDirectory(prefix="foldloom-") as directory:
            path = Path(directory) / REPORT_FILE
            self.write_version_report(step_results, path, version=version, decision=decision)
            self._publish_files(step_results, path)

    def build_result(self, step_results: StepResults) -> TrainingResult:
        """Return the scores, notes and output files in `step_results`."""
        reasons = {}
        cached = []
        notes = []
        for name in self.graph:
            result = step_results[name]
            if result.cache_miss_reason:
                reasons[name] = result.cache_miss_reason
            else:
                cached.append(name)
            notes += result.metadata.notes
        holdout = step_results.get(SCORE_HOLDOUT)
        return TrainingResult(
            metric=self.project.spec.metric,
            reasons=reasons,
            cached=cached,
            leaderboard_rows=self._build_leaderboard(step_results),
            notes=list(dict.fromkeys(notes + self.notes)),
            out=self.output_directory if self.is_full_run else None,
            holdout=holdout.get_metadata(HoldoutMetadata).score if holdout else None,
            file_contents=self._read_result_files(step_results) if self.is_full_run else {},
        )

    def _publish_files(self, step_results: StepResults, report_path: Path | None = None) -> bool:
        """Return whether publishing changed a file. `report_path` replaces the step's report."""
        files = self._get_step_files(step_results, [PREDICT_TEST, SCORE_HOLDOUT, BUILD_REPORT])
        files.pop("score.json", None)  # the holdout score, which only the report reads
        with self.stage_model_files(step_results) as model_files:
            files |= {f"model/{name}": path for name, path in model_files.items()}
            self._check_inputs_preserved(list(files))
            with translate_access_errors(self.output_directory, _OUTPUT_REMEDY):
                files[REPORT_FILE] = report_path or self._select_report(files)
                return publish_files(self.output_directory, files)

    def _select_report(self, files: dict[str, Path]) -> Path:
        """Return the published report if it only adds its model's version to that of `files`."""
        manifest_name = f"model/{MANIFEST_FILE_NAME}"
        published_report = self.output_directory / REPORT_FILE
        with suppress(OSError, UnicodeDecodeError):
            page = remove_report_version(published_report.read_bytes().decode())
            manifest = (self.output_directory / manifest_name).read_bytes()
            is_same_model = manifest == files[manifest_name].read_bytes()
            if is_same_model and page.encode() == files[REPORT_FILE].read_bytes():
                return published_report
        return files[REPORT_FILE]

    def _check_inputs_preserved(self, file_names: list[str]) -> None:
        replaced_paths = list_replaced_paths(self.output_directory, file_names)
        self.input_guard.check_paths(replaced_paths, _OUTPUT_REMEDY)

    def _check_prediction_columns(self, columns: list[str]) -> None:
        spec = self.project.spec
        for name in spec.key:
            if columns.count(name) > 1:
                message = f'a key column cannot be named "{name}": predictions use that name.'
                raise SpecError(message, ("key",))
        for column in spec.submission.values():
            if column not in columns:
                message = f'predictions have no column "{column}". {suggest_name(column, columns)}'
                raise SpecError(message, ("submission",), column)

    def _check_test_columns(self, step_results: StepResults) -> None:
        """Raise `Mistake` if a column that a block reads is missing or invalid in the test rows."""
        test_step = get_test_step_name(self.project.spec)
        test = step_results[test_step].get_metadata(TestTableMetadata)
        for step in self.graph.values():
            if step.stage != "features" or step.name not in step_results:
                continue
            block = step_results[step.name].get_metadata(BlockMetadata)
            with annotate_step_errors(step), annotate_errors(spec_path=("test",)):
                for column in block.referenced_columns:
                    if invalid_column := match_column(column, test.column_errors):
                        raise DataError(test.column_errors[invalid_column])
                    find_column(column, test.column_names, "test")

    def _get_step_files(
        self, step_results: StepResults, step_names: Iterable[str]
    ) -> dict[str, Path]:
        """Return the stored path of each file of those `step_names` that are in `step_results`."""
        return {
            file_name: self.project.store.get_object_path(object_name)
            for step_name in step_names
            if step_name in step_results
            for file_name, object_name in step_results[step_name].artifact.files.items()
        }

    def _serialize_manifest(self, step_results: StepResults) -> bytes:
        project = self.project
        object_names = step_results[ASSEMBLE_MODEL].artifact.files
        manifest = read_json(project.store.get_object_path(object_names[MANIFEST_FILE_NAME]))
        manifest["files"] = {
            file_name: object_name.partition(".")[0]  # the digest
            for file_name, object_name in object_names.items()
            if file_name != MANIFEST_FILE_NAME
        }
        # Paths are added only here, so that moving the data invalidates no cached step.
        # `predict` never reads the files of the main tables, but it must not overwrite them.
        manifest["locations"] = {
            name: source.location
            for name, source in project.sources.items()
            if name in project.spec.tables or not source.needs_fetch
        }
        manifest["code_folder"] = str(project.spec_directory)
        return json.dumps(manifest, indent=1).encode()

    def _read_result_files(self, step_results: StepResults) -> dict[str, bytes]:
        files = self._get_step_files(step_results, [PREDICT_TEST, BUILD_REPORT])
        paths = {name: files[name] for name in (OOF_FILE, PREDICTIONS_FILE) if name in files}
        model_files = self._get_step_files(step_results, [ASSEMBLE_MODEL])
        paths |= {f"model/{name}": path for name, path in model_files.items()}
        contents = {name: path.read_bytes() for name, path in paths.items()}
        contents[f"model/{MANIFEST_FILE_NAME}"] = self._serialize_manifest(step_results)
        return contents

    def _build_leaderboard(self, step_results: StepResults) -> list[dict[str, Any]]:
        """Return the report's leaderboard or, in a partial run, that of the finished models."""
        if BUILD_REPORT in step_results:
            return step_results[BUILD_REPORT].get_metadata(ReportMetadata).leaderboard
        graphs = []
        for name in self.graph:
            if object_name := step_results[name].artifact.files.get("ensemble.json"):
                graphs.append(EnsembleGraph.open(self.project.store.get_object_path(object_name)))
        graph = EnsembleGraph("", EnsembleGraph.merge(graphs).nodes)
        return build_leaderboard(graph, {}, self.project.metric, self.project.spec.tuned)
