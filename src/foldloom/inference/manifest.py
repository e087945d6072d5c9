"""Define the manifest of a saved model, `model.json`. The field names are the stored keys."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import field_validator

from foldloom.ensemble.previous_period import PreviousPeriod
from foldloom.readers.column_schema import TableSchema, parse_schema
from foldloom.spec.base import Settings
from foldloom.spec.schema import RowSettings, Source, Table

MANIFEST_FORMAT_VERSION = 5  # `migrations` upgrades the manifests of earlier formats
MANIFEST_FILE_NAME = "model.json"


class ComponentManifest(Settings):
    """Describe a block or a model: its settings and its state directory for each split."""

    settings: dict[str, Any]
    states: dict[str, str]  # the split "" stands for every split
    user_code: dict[str, str] = {}

    def add_seed_suffix(self, suffix: str, blocks: Collection[str]) -> Self:
        """Return a copy for another seed, with `suffix` on its directories and on `blocks`."""
        settings = dict(self.settings)
        for key in settings.keys() & {"reads", "blocks"}:
            settings[key] = [name + suffix if name in blocks else name for name in settings[key]]
        directory_suffix = suffix.replace(", ", "-").replace(" ", "-")
        states = {split: directory + directory_suffix for split, directory in self.states.items()}
        return self.replace(settings=settings, states=states)


class Manifest(Settings):
    """Describe a saved model: its inputs, components, ensemble and files."""

    format: int = MANIFEST_FORMAT_VERSION
    name: str
    metric: str
    rows: RowSettings
    options: Source
    tables: dict[str, Table]
    blocks: dict[str, ComponentManifest]
    models: dict[str, ComponentManifest]
    previous_period: PreviousPeriod | None = None  # set if `ensemble` has a baseline node
    # Set after training.
    target: dict[str, Any] = {}
    types: dict[str, dict[str, Any]] = {}  # each table's schema, as `dump_schema` returns it
    ensemble: dict[str, Any] = {}
    versions: dict[str, str] = {}
    # Set when the model directory is written.
    files: dict[str, str] = {}  # digests, by path relative to the model directory
    locations: dict[str, str] = {}  # where each table was in training
    code_folder: str | None = None  # the directory of the user's modules in training

    @field_validator("types")
    @classmethod
    def _validate_schemas(cls, types: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for stored_schema in types.values():
            parse_schema(stored_schema)
        return types

    def get_schema(self, table: str) -> TableSchema:
        """Return the schema that `table` had in training."""
        return parse_schema(self.types[table])
