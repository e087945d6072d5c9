"""Configures the loaders of related tables, and loads those that are needed before the graph."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from foldloom.engine.step_progress import ProgressMonitor, ProgressWriter
from foldloom.errors import annotate_errors
from foldloom.project.inputs import InputCache
from foldloom.project.validation import get_table_dependencies
from foldloom.readers.id_columns import get_id_columns
from foldloom.spec.schema import Spec
from foldloom.store.artifact_store import ArtifactStore
from foldloom.tables.loader import LoadedTable, TableLoader
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.hashing import hash_json
from foldloom.utils.progress import Progress, listen_to_progress


class RelatedTableSources:
    """Gives access to the related tables of `spec`.

    `get_digests` returns the digest of each file of a table, given its name. Tables that
    `preload_table` reads are kept in `input_cache`, so that their steps do not parse them again.
    """

    def __init__(
        self, spec: Spec, get_digests: Callable[[str], Mapping[Path, str]], input_cache: InputCache
    ) -> None:
        self._spec = spec
        self._get_digests = get_digests
        self._input_cache = input_cache

    def build_loader(self, name: str) -> TableLoader:
        """Return the loader of the table `name`."""
        spec = self._spec
        table = spec.tables[name]
        train_digests = set() if spec.population else set(self._get_digests("train").values())
        shares_file_with_train = not train_digests.isdisjoint(self._get_digests(name).values())
        is_timed = bool(table.time or table.known_at or table.parent)
        has_one_row_per_key = not is_timed and set(spec.key) <= set(table.link.values())
        return TableLoader(
            name=name,
            table=table.replace(path=None),
            has_cutoff=spec.cutoff is not None,
            dialect=spec.dialect,
            id_columns=get_id_columns(spec, name),
            target=spec.target if shares_file_with_train or has_one_row_per_key else None,
        )

    def hash_table(self, name: str) -> str:
        """Return a digest of the settings and the files from which the table `name` is loaded."""
        return hash_json(
            [
                self.build_loader(name).model_dump(mode="json"),
                [[digest, path.suffixes[-2:]] for path, digest in self._get_digests(name).items()],
                [*map(self.hash_table, get_table_dependencies(self._spec.tables[name]))],
            ]
        )

    def find_preloaded_table(self, name: str) -> LoadedTable | None:
        """Return the result of `preload_table` for the table `name`, if it was called."""
        preloaded_tables = self._input_cache.preloaded_tables
        loaded = preloaded_tables.get(self.hash_table(name)) if preloaded_tables else None
        return loaded if loaded and loaded.directory.is_dir() else None

    def preload_table(self, name: str, store: ArtifactStore) -> RelatedTable:
        """Return the table `name`, which is loaded into `store` once for each `input_cache`."""
        loaded = self.find_preloaded_table(name)
        if loaded is None:
            dependencies = get_table_dependencies(self._spec.tables[name])
            others = {other: self.preload_table(other, store) for other in dependencies}
            progress_path = self._input_cache.create_directory(store) / "progress.json"
            with annotate_errors(spec_path=("tables", name)), _log_progress(name, progress_path):
                loaded = self.build_loader(name).load_files(
                    tuple(self._get_digests(name)),
                    others,
                    self._input_cache.create_directory(store),
                )
            self._input_cache.preloaded_tables[self.hash_table(name)] = loaded
        return RelatedTable.open_directory(name, loaded.directory)


@contextmanager
def _log_progress(table_name: str, path: Path) -> Iterator[None]:
    """Log the progress of loading `table_name` as the scheduler would, through the file `path`."""
    write_progress = ProgressWriter(path)
    monitor = ProgressMonitor()
    monitor.watch_step(f"load {table_name}", lambda: path)

    def log_progress(progress: Progress) -> None:
        write_progress(progress)
        monitor.poll_steps()

    try:
        with listen_to_progress(log_progress):
            yield
    finally:
        monitor.forget_all_steps()
