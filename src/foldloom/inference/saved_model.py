"""Load a model directory and predict new rows with it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.errors import DataError, Mistake, UsageError
from foldloom.inference.batch import BatchReader
from foldloom.inference.manifest import MANIFEST_FILE_NAME, MANIFEST_FORMAT_VERSION, Manifest
from foldloom.inference.migrations import migrate_manifest
from foldloom.inference.predictor import Predictor
from foldloom.inference.table_cache import TableCache
from foldloom.plugins.importing import block_imports_from, is_user_code_unchanged
from foldloom.readers.sources import TableInput
from foldloom.spec.validation import validate_settings
from foldloom.tables.inference_rows import explain_missing_columns
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import parse_time_literal
from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.hashing import hash_file
from foldloom.utils.versioned_json import read_versioned_document

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("foldloom")


class SavedModel:
    """Load the trained model in the directory `path`, and verify its files' digests."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.directory = Path(path).resolve()
        self.manifest = read_manifest(self.directory)
        block_imports_from(self.directory)
        files = {
            name: self._verify_file(name, digest) for name, digest in self.manifest.files.items()
        }
        # Read now: a later run may replace the directory.
        self._training_keys = (self.directory / "training_keys.parquet").read_bytes()
        self.predictor = Predictor(self.manifest, files, self._find_code_directory())
        self._table_cache = TableCache()
        self._has_reported_cutoff = False

    @property
    def training_keys(self) -> "pd.DataFrame":
        """The key columns of the rows that the model was trained on."""
        frame: pd.DataFrame = (
            pq.ParquetFile(pa.BufferReader(self._training_keys)).read().to_pandas()
        )
        return frame

    def predict(
        self,
        rows: TableInput,
        tables: Mapping[str, TableInput] | None = None,
        *,
        cutoff: Any = None,
        explain: bool = False,
    ) -> "pd.DataFrame":
        """Return the key columns, `prediction` and any `proba_<label>`, in the order of `rows`.

        `tables` holds related tables by name. One that is omitted is read from its training path,
        as that file is now. One that came from a URL or a database must be passed, as a `Source` if
        necessary. A table stays prepared for later calls while its contents are unchanged.

        `cutoff` replaces the spec's cutoff for all rows. `explain` adds each row's largest SHAP
        values.
        """
        table = self.predict_table(rows, tables, cutoff=cutoff, explain=explain)
        frame: pd.DataFrame = table.to_pandas()
        return frame

    def predict_table(
        self,
        rows: TableInput,
        tables: Mapping[str, TableInput] | None = None,
        *,
        cutoff: Any = None,
        explain: bool = False,
    ) -> pa.Table:
        """Return the result of `predict`, with the same parameters, as an Arrow table."""
        self.check_cutoff(cutoff)
        batch = BatchReader(self.manifest, tables or {}, self._table_cache)
        main = batch.read_rows(rows, None if cutoff is None else str(cutoff))
        related = {name: batch.read_related(name) for name in self.predictor.get_required_tables()}
        matched = {name: batch.match_entities(main, name) for name in related}
        with explain_missing_columns(batch.errors):
            return self.predictor.predict(
                main, related, get_cpu_count(), explain=explain, matched_tables=matched
            )

    def check_cutoff(self, cutoff: Any) -> None:
        """Reject a `cutoff` that the model cannot take. Warn once if None selects training's."""
        settings = self.manifest.rows
        if cutoff is not None:
            if settings.cutoff is None:
                raise UsageError("this model was trained without a cutoff, so it cannot take one.")
        elif settings.cutoff and parse_time_literal(settings.cutoff) is not None:
            if not self._has_reported_cutoff:
                logger.warning(
                    "Using the cutoff of training, %s. Give another to see later events.",
                    settings.cutoff,
                )
            self._has_reported_cutoff = True

    def read_required_tables(self, batch: BatchReader, main: MainTable) -> dict[str, RelatedTable]:
        """Return the related tables of `batch` that the model reads, checked against `main`."""
        related = {name: batch.read_related(name) for name in self.predictor.get_required_tables()}
        for name in related:
            batch.match_entities(main, name)
        if any(batch.errors.values()) and len(main):
            # Scoring one row shows whether a block reads any of the unreadable columns.
            with explain_missing_columns(batch.errors):
                self.predictor.predict(main.take(np.arange(1)), related, 1)
        return related

    def _verify_file(self, name: str, digest: str) -> Path:
        """Return the path of the model file `name`, after checking it against `digest`."""
        path = self.directory / name
        if (
            ".." in Path(name).parts
            or Path(name).is_absolute()
            or not path.is_file()
            or hash_file(path) != digest
        ):
            raise DataError(
                f'the model in {self.directory} is damaged: "{name}" is missing or changed.'
            )
        return path

    def _find_code_directory(self) -> Path | None:
        """Return the directory with the user's modules as they were in training.

        None means that there are none, or that they are on `sys.path`. The model directory is never
        searched, because its contents are untrusted.
        """
        components = [*self.manifest.blocks.values(), *self.manifest.models.values()]
        digests = {
            name: digest
            for component in components
            for name, digest in component.user_code.items()
            if name.endswith(".py")
        }
        if not digests:
            return None
        candidates = [Path(self.manifest.code_folder or ".").resolve(), Path.cwd()]
        trusted = [path for path in candidates if not path.is_relative_to(self.directory)]
        stale: list[str] = []
        for directory in [*trusted, None]:
            stale = [
                name
                for name, digest in digests.items()
                if not is_user_code_unchanged(name, digest, directory)
            ]
            if not stale:
                return directory
        raise DataError(
            f'this model needs "{stale[0]}" as it was in training, but it is missing or changed. '
            f"Looked in {candidates[0]}, the working directory and Python's path."
        )


def load_model(path: str | os.PathLike[str]) -> SavedModel:
    """Load the model directory at `path`: a run's `model/` or a registered version."""
    return SavedModel(path)


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the model in `directory`, upgraded to the current format."""
    if not (directory / MANIFEST_FILE_NAME).is_file():
        hint = ""
        if (directory / "model" / MANIFEST_FILE_NAME).is_file():
            hint = f' Did you mean "{directory / "model"}"?'
        raise DataError(
            f"{directory} is not a model directory: it has no {MANIFEST_FILE_NAME}.{hint}"
        )
    stored = read_versioned_document(
        directory / MANIFEST_FILE_NAME, MANIFEST_FORMAT_VERSION, "train the model again"
    )
    try:
        return validate_settings(Manifest, migrate_manifest(stored))
    except Mistake as error:  # the user's spec is not at fault, so this is no SpecError
        raise DataError(f"the model in {directory} is damaged: {error}") from None
