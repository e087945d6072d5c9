"""Execute one step: read its result from the store, or compute it in a worker and store it."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from foldloom.engine.identifiers import StepId
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.engine.plan import CORRUPT_RESULT_REASON, FORCED_REASON, explain_cache_miss
from foldloom.engine.resources import get_shared_budget
from foldloom.engine.step import Step
from foldloom.engine.step_progress import ProgressWriter
from foldloom.engine.worker_pool import WORKER_BYTES, StepCancelledError, WorkerPool
from foldloom.errors import (
    DataError,
    Mistake,
    StepFailed,
    annotate_errors,
    format_error,
    preserve_transience,
)
from foldloom.plugins.import_hook import extend_import_path
from foldloom.plugins.importing import is_user_code_unchanged
from foldloom.store.artifact_store import ArtifactRef, ArtifactStore
from foldloom.utils.blas import limit_blas_threads
from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.files import write_json
from foldloom.utils.hashing import hash_file, hash_json
from foldloom.utils.memory import get_working_memory
from foldloom.utils.progress import listen_to_progress
from foldloom.utils.retries import retry_transient

MetadataT = TypeVar("MetadataT", bound=StepMetadata)

_MAX_SINGLE_THREADED_BYTES = 4_000_000
_SOURCE_EXPANSION_FACTOR = 4  # bytes in memory per byte of an input file
_PEAK_MEMORY_FACTOR = 4  # peak memory of a step per byte of its inputs in memory
# After small steps, the page faults of the next one would cost more than the memory is worth.
_MIN_RELEASED_BYTES = 200_000_000
_PROGRESS_FILE_NAME = "progress.json"


@dataclass(frozen=True)
class TimeInterval:
    """Hold the `start` and the `end` of some work, as values of `time.time()`."""

    start: float
    end: float


@dataclass(frozen=True)
class StepResult:
    """Refer to the stored outputs of a finished step."""

    step_id: StepId
    artifact: ArtifactRef
    cache_miss_reason: str | None  # None if the result was cached
    # When it was looked up or computed, without the wait for a core or a worker.
    interval: TimeInterval = field(compare=False)

    @property
    def step_name(self) -> str:
        """Return the display name of the step."""
        return self.step_id.name

    @property
    def metadata(self) -> StepMetadata:
        """Return the metadata that every step has."""
        return self.get_metadata(StepMetadata)

    def get_metadata(self, metadata_class: type[MetadataT]) -> MetadataT:
        """Return the metadata as `metadata_class`, which the step's operation must return."""
        return metadata_class.model_validate(self.artifact.info)


class StepExecutor:
    """Execute steps with caching.

    Args:
        store: The store of the results.
        spec_name: The spec whose previous run the cache misses are explained against.
        code_directory: The directory that the user's modules are imported from.
        in_process: Whether to compute in the calling thread instead of in worker processes.
        forced_steps: The names of the steps to compute even if they are cached.
    """

    def __init__(
        self,
        store: ArtifactStore,
        spec_name: str,
        code_directory: Path,
        *,
        in_process: bool = False,
        forced_steps: frozenset[str] = frozenset(),
    ) -> None:
        self.store = store
        self.spec_name = spec_name
        self.code_directory = code_directory
        self.forced_steps = forced_steps
        self._workers = None if in_process else WorkerPool()
        # Keyed by step name. Executors of one run can share this dictionary.
        self.step_results: dict[str, StepResult] = {}
        self._stop_event = threading.Event()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the workers, so that an executor sent to a cluster computes in its process."""
        return vars(self) | {"_workers": None, "step_results": {}, "_stop_event": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stop_event=threading.Event())

    def run(self, step: Step, upstream: list[StepResult]) -> StepResult:
        """Return the result of `step`, given the results `upstream` of its dependencies.

        The result is memoized, so a step that was computed is never reported as cached later.
        """
        artifacts = _index_artifacts(upstream)
        key_inputs = step.get_cache_key_inputs(artifacts)
        key = hash_json(key_inputs)
        if self._is_memoized(step, key):
            return self.step_results[step.name]
        cache_miss_reason = interval = None
        start_time = time.time()
        artifact = self._find_cached_artifact(step, key)
        if artifact is None:
            with self.store.lock_key(key) as scratch_directory:
                # Another process may have computed it while this one waited for the lock.
                artifact = self._find_cached_artifact(step, key)
                if artifact is None:
                    cache_miss_reason = self._explain_cache_miss(step, key, key_inputs)
                    artifact, interval = self._compute_step(step, key, artifacts, scratch_directory)
        self.store.save_key_inputs(self.spec_name, step.name, key_inputs)
        interval = interval or TimeInterval(start_time, time.time())
        self.step_results[step.name] = StepResult(step.id, artifact, cache_miss_reason, interval)
        return self.step_results[step.name]

    def run_with_retries(self, step: Step, upstream: list[StepResult]) -> StepResult:
        """Call `run`, and retry it after a transient error. `stop` interrupts the retry delay."""

        def sleep_unless_stopped(seconds: float) -> None:
            if self._stop_event.wait(seconds):
                raise StepCancelledError(f"the run was stopped before {step.name} was retried")

        return retry_transient(lambda: self.run(step, upstream), sleep_unless_stopped)

    def has_result(self, step: Step, upstream: list[StepResult]) -> bool:
        """Return whether `run` would return the result of `step` without computing it."""
        key = hash_json(step.get_cache_key_inputs(_index_artifacts(upstream)))
        return self._is_memoized(step, key) or self._find_cached_artifact(step, key) is not None

    def get_progress_path(self, step: Step, upstream: list[StepResult]) -> Path:
        """Return the file in which any process that computes `step` reports its progress."""
        key = hash_json(step.get_cache_key_inputs(_index_artifacts(upstream)))
        return self._get_progress_path(key)

    def stop(self) -> None:
        """Cancel the steps that run in workers or await a retry, and all until `resume`."""
        self._stop_event.set()
        if self._workers:
            self._workers.stop()

    def resume(self) -> None:
        """Accept steps again after `stop`. Every cancelled step must have returned."""
        self._stop_event.clear()
        if self._workers:
            self._workers = WorkerPool()

    def _get_progress_path(self, key: str) -> Path:
        return self.store.get_scratch_root(key) / _PROGRESS_FILE_NAME

    def _is_memoized(self, step: Step, key: str) -> bool:
        result = self.step_results.get(step.name)
        return result is not None and result.artifact.key == key

    def _find_cached_artifact(self, step: Step, key: str) -> ArtifactRef | None:
        return None if step.name in self.forced_steps else self.store.find_artifact(key)

    def _explain_cache_miss(self, step: Step, key: str, key_inputs: dict[str, Any]) -> str:
        if step.name in self.forced_steps:
            return FORCED_REASON
        if self.store.read_record(key):
            return CORRUPT_RESULT_REASON
        previous_key_inputs = self.store.load_key_inputs(self.spec_name, step.name)
        return explain_cache_miss(step, key_inputs, previous_key_inputs)

    def _compute_step(
        self, step: Step, key: str, artifacts: Mapping[str, ArtifactRef], output_directory: Path
    ) -> tuple[ArtifactRef, TimeInterval]:
        """Run the operation of `step` within the resource budget, and store its outputs."""
        context = self._build_context(step, artifacts, output_directory)
        # Steps that choose their thread count work on tables, and keep about half of it busy.
        core_count = step.thread_count or (context.thread_count + 1) // 2
        input_bytes = _estimate_input_bytes(step, context.input_metadata.values())
        memory_bytes: float = input_bytes * _PEAK_MEMORY_FACTOR
        if self._workers:
            memory_bytes += WORKER_BYTES
        if step.thread_count is None:  # its partitions are not part of its inputs' size
            memory_bytes += get_working_memory(context.thread_count)
        arguments = (step.operation, context, bool(step.user_code), self._get_progress_path(key))
        try:
            with (
                annotate_step_errors(step),
                get_shared_budget().reserve(core_count, memory_bytes),
            ):
                if self._workers:
                    metadata, forwarded_files = self._workers.call(
                        step.worker_kind, _run_operation, *arguments
                    )
                else:
                    with limit_blas_threads():  # as in a worker
                        metadata, forwarded_files = _run_operation(*arguments)
        except (Mistake, StepCancelledError):
            raise
        except Exception as error:
            raise StepFailed(f"{step.name} failed: {format_error(error)}") from error
        start_time = time.time() - metadata["seconds"]
        self._check_sources_unchanged(step)
        output_paths = [path for path in output_directory.rglob("*") if path.is_file()]
        files = {
            path.relative_to(output_directory).as_posix(): self.store.add_file(path)
            for path in output_paths
        }
        files |= {name: path.name for name, path in forwarded_files.items()}
        artifact = self.store.write_record(key, files, metadata)
        return artifact, TimeInterval(start_time, time.time())

    def _build_context(
        self, step: Step, artifacts: Mapping[str, ArtifactRef], output_directory: Path
    ) -> StepContext:
        inputs = {}
        input_metadata = {}
        for role, edge in step.inputs.items():
            artifact = artifacts[edge.step_name]
            inputs[role] = {
                file_name: self.store.get_object_path(object_name)
                for file_name, object_name in edge.select_files(artifact).items()
            }
            input_metadata[role] = StepMetadata.model_validate(artifact.info)
        is_large = _estimate_input_bytes(step, input_metadata.values()) > _MAX_SINGLE_THREADED_BYTES
        return StepContext(
            inputs=inputs,
            input_metadata=input_metadata,
            source_files=tuple(step.source_digests),
            output_directory=output_directory,
            code_directory=self.code_directory,
            thread_count=step.thread_count or (get_cpu_count() if is_large else 1),
        )

    def _check_sources_unchanged(self, step: Step) -> None:
        """Prevent a result of modified files from being stored under the key of the old ones."""
        changed_names = [
            str(path) for path, digest in step.source_digests.items() if hash_file(path) != digest
        ]
        changed_names += [
            module
            for module, digest in step.user_code.items()
            if not is_user_code_unchanged(module, digest, self.code_directory)
        ]
        if changed_names:
            raise DataError(
                f"{changed_names[0]} changed during the run. Run again when it is complete."
            )


def annotate_step_errors(step: Step) -> AbstractContextManager[None]:
    """Add the spec path of `step`, and its block or model, to any `Mistake` in the block."""
    component_type = {"features": "block", "fit": "model"}.get(step.stage)
    prefix = f'{component_type} "{step.id.component}": ' if component_type else ""
    return annotate_errors(prefix, spec_path=step.spec_path)


def _index_artifacts(results: list[StepResult]) -> dict[str, ArtifactRef]:
    return {result.step_name: result.artifact for result in results}


def _estimate_input_bytes(step: Step, input_metadata: Iterable[StepMetadata]) -> int:
    source_bytes = sum(path.stat().st_size for path in step.source_digests)
    upstream_bytes = sum(metadata.size_bytes for metadata in input_metadata)
    return source_bytes * _SOURCE_EXPANSION_FACTOR + upstream_bytes


def _run_operation(
    operation: Operation, context: StepContext, has_user_code: bool, progress_path: Path
) -> tuple[dict[str, Any], dict[str, Path]]:
    """Run `operation`, usually in a worker. Return its metadata as JSON and its forwarded files."""
    start = time.perf_counter()
    # Processes that user code spawns need its directory on the import path to unpickle it.
    import_directory = context.code_directory if has_user_code else None
    with (
        preserve_transience(),
        extend_import_path(import_directory),
        listen_to_progress(ProgressWriter(progress_path)),
    ):
        metadata = operation.run(context)
    pool = pa.default_memory_pool()
    if pool.max_memory() > _MIN_RELEASED_BYTES:
        pool.release_unused()  # the next step may need it in another process
    if metadata.notes:  # also an output file, so that the report's cache key depends on them
        write_json(context.output_directory / "notes.json", metadata.notes)
    seconds = round(metadata.seconds + time.perf_counter() - start, 3)
    return metadata.model_copy(update={"seconds": seconds}).model_dump(), context.forwarded_files
