"""Define steps, the graph that they form, and their cache keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from foldloom.engine.identifiers import InputRole, StepId
from foldloom.engine.operation import Operation
from foldloom.errors import SpecPath
from foldloom.plugins.importing import get_library_version
from foldloom.store.artifact_store import ArtifactRef
from foldloom.utils.hashing import hash_library_code

Stage = Literal["load", "folds", "features", "fit", "ensemble", "results"]

_COMMON_LIBRARIES = ("duckdb", "numpy", "pyarrow", "scikit-learn", "scipy")


@dataclass(frozen=True)
class Edge:
    """Select the files of the step `step_name` whose names start with one of `file_prefixes`."""

    step_name: str
    file_prefixes: tuple[str, ...] = ("",)

    def select_files(self, artifact: ArtifactRef) -> dict[str, str]:
        """Return the object name of each selected file of `artifact`, keyed by file name."""
        return {
            file_name: object_name
            for file_name, object_name in artifact.files.items()
            if file_name.startswith(self.file_prefixes)
        }


StepInputs = dict[InputRole, Edge]


@dataclass(frozen=True)
class Step:
    """Describe one node of a graph.

    Args:
        id: The identifier, from which the name is derived.
        stage: The stage of the pipeline, by which steps can be selected.
        operation: The computation, with its settings.
        inputs: The files of other steps that `operation` reads.
        source_digests: The digest of each input file of the user that `operation` reads.
        libraries: The distributions that `operation` uses in addition to the common ones.
        user_code: The digest of each module of the user that `operation` runs.
        spec_path: The setting that an error in this step is attributed to by default.
        worker_kind: The kind of worker process that runs the step.
        thread_count: The number of threads. None chooses it from the input size, which is valid
            only if the result does not depend on it.
    """

    id: StepId
    stage: Stage
    operation: Operation
    inputs: Mapping[InputRole, Edge] = field(default_factory=dict)
    source_digests: Mapping[Path, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    user_code: Mapping[str, str] = field(default_factory=dict)
    spec_path: SpecPath = ()
    worker_kind: str = "general"
    thread_count: int | None = 1

    @property
    def name(self) -> str:
        """Return the display name, which is the step's key in a graph."""
        return self.id.name

    @property
    def upstream_names(self) -> list[str]:
        """Return the distinct names of the steps that this one reads."""
        return list(dict.fromkeys(edge.step_name for edge in self.inputs.values()))

    @property
    def all_libraries(self) -> tuple[str, ...]:
        """Return the distributions whose versions are part of the cache key."""
        return (*_COMMON_LIBRARIES, *self.libraries)

    def get_cache_key_inputs(self, artifacts: Mapping[str, ArtifactRef]) -> dict[str, Any]:
        """Return everything that the result depends on, as JSON.

        `artifacts` is keyed by step name. Inputs from steps that it lacks are omitted.
        """
        return {
            "kind": type(self.operation).__name__,
            "settings": self.operation.model_dump(mode="json"),
            "code": {"foldloom": hash_library_code(), **self.user_code},
            "libraries": {name: get_library_version(name) for name in self.all_libraries},
            "sources": [
                [digest, "".join(path.suffixes[-2:])]
                for path, digest in self.source_digests.items()
            ],
            "inputs": {
                str(role): edge.select_files(artifacts[edge.step_name])
                for role, edge in self.inputs.items()
                if edge.step_name in artifacts
            },
        }


Graph = dict[str, Step]  # keyed by step name, in topological order


def get_graph_libraries(graph: Graph) -> tuple[str, ...]:
    """Return the sorted names of the distributions that the steps of `graph` use."""
    return tuple(sorted({name for step in graph.values() for name in step.all_libraries}))


def select_ancestors(graph: Graph, target_names: Iterable[str]) -> Graph:
    """Return the subgraph of the steps `target_names` and their transitive dependencies."""
    required_names = set(target_names)
    for step in reversed(graph.values()):
        if step.name in required_names:
            required_names.update(step.upstream_names)
    return {name: step for name, step in graph.items() if name in required_names}
