"""Run the cheap steps that precede training, so that `plan` reports the errors of a run."""

import tempfile
from pathlib import Path

from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import StepResults, run_steps_locally
from foldloom.engine.step import Graph, Step, select_ancestors
from foldloom.pipeline.graphs.features import LABEL_ROWS
from foldloom.pipeline.graphs.tables import get_test_step_name
from foldloom.project.project import ResolvedProject
from foldloom.store.artifact_store import ArtifactRef, ArtifactStore
from foldloom.utils.hashing import hash_file

# Limits on the total size of the input files. The main tables are read at any size.
_MAX_BYTES_FOR_RELATED_TABLES = 50_000_000
_MAX_BYTES_FOR_FEATURES = 5_000_000


class _OverlayStore(ArtifactStore):
    """Read the results in `base_store`, but write only below `root_directory`."""

    def __init__(self, root_directory: Path, base_store: ArtifactStore) -> None:
        super().__init__(root_directory)
        self._base_store = base_store
        self._base_objects: set[str] = set()

    def find_artifact(self, key: str) -> ArtifactRef | None:
        artifact = self._base_store.find_artifact(key)
        if artifact:
            self._base_objects.update(artifact.files.values())
        return artifact

    def add_file(self, file: Path) -> str:
        name = hash_file(file) + file.suffix
        return name if name in self._base_objects else super().add_file(file)

    def get_object_path(self, name: str) -> Path:
        if name in self._base_objects:
            return self._base_store.get_object_path(name)
        return super().get_object_path(name)


def run_preflight(project: ResolvedProject, graph: Graph) -> StepResults:
    """Run the cheap steps of the `graph` of `project`. Only the results' metadata stays valid."""
    with tempfile.TemporaryDirectory(prefix="foldloom-") as directory:
        store = _OverlayStore(Path(directory), project.store)
        executor = StepExecutor(store, project.spec.name, project.spec_directory, in_process=True)
        return run_steps_locally(_select_cheap_steps(project, graph), executor)


def _select_cheap_steps(project: ResolvedProject, graph: Graph) -> list[Step]:
    input_files = {path for step in graph.values() for path in step.source_digests}
    input_bytes = sum(path.stat().st_size for path in input_files)
    stages = {"folds"}
    if input_bytes <= _MAX_BYTES_FOR_RELATED_TABLES:
        stages.add("load")
    if input_bytes <= _MAX_BYTES_FOR_FEATURES:
        stages.add("features")
    selected = select_ancestors(graph, [LABEL_ROWS, get_test_step_name(project.spec)])
    fitted_blocks = set()
    for step in graph.values():
        # A step with additional libraries fits a model, and user code can take any time.
        is_cheap = step.stage in stages and not step.libraries and not step.user_code
        if not is_cheap or not selected.keys() >= set(step.upstream_names):
            continue
        if step.stage == "features":  # one fold is enough to detect the errors of a block
            if step.id.component in fitted_blocks:
                continue
            fitted_blocks.add(step.id.component)
        selected[step.name] = step
    return list(selected.values())
