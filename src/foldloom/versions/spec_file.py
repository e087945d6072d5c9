"""Read a spec file without resolving or fetching its tables, and load its current version."""

import os
from dataclasses import dataclass
from pathlib import Path

from foldloom.inference.manifest import Manifest
from foldloom.inference.saved_model import SavedModel
from foldloom.project.project import annotate_spec_errors
from foldloom.readers.sources import TableInput, resolve_source_path
from foldloom.spec.document import read_spec_document
from foldloom.spec.schema import Spec
from foldloom.spec.validation import validate_settings
from foldloom.versions.registry import ModelRegistry


@dataclass(frozen=True)
class SpecFile:
    """Hold a validated spec and the path of its file."""

    spec: Spec
    path: Path  # absolute

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SpecFile":
        """Parse and validate the spec at `path`."""
        document = read_spec_document(Path(path))
        with annotate_spec_errors(document):
            return cls(validate_settings(Spec, document.data), Path(path).absolute())

    @property
    def directory(self) -> Path:
        """The directory that contains the spec file."""
        return self.path.parent

    @property
    def model_registry(self) -> ModelRegistry:
        """The registry of this spec's model versions."""
        return ModelRegistry(self.directory, self.spec.name)

    def get_data_directory(self, data: str | os.PathLike[str] | None) -> Path:
        """Return the base of the spec's relative paths: `data`, or else the spec's directory."""
        return self.directory if data is None else Path(data).absolute()


def resolve_model_tables(
    spec: Spec, manifest: Manifest, data_directory: Path
) -> dict[str, TableInput]:
    """Return the tables of `spec` that `manifest` has, with their paths below `data_directory`."""
    return {
        name: resolve_source_path(table, data_directory)
        for name, table in spec.tables.items()
        if name in manifest.tables
    }


def load_model(path: str | os.PathLike[str]) -> SavedModel:
    """Load the model directory at `path`, or the current version of the spec file at `path`."""
    if not _is_spec_path(Path(path)):
        return SavedModel(path)
    registry = SpecFile.read(path).model_registry
    return SavedModel(registry.get_version_directory(registry.require_current_version_number()))


def _is_spec_path(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()
