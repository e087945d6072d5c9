"""Resolve a spec into a project: validated, with its blocks, models and table files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foldloom.errors import DataError, Mistake, SpecPath, UsageError, suggest_name
from foldloom.features.base import Block
from foldloom.metrics.builtin import Metric
from foldloom.metrics.registry import find_metric
from foldloom.models.base import Model
from foldloom.project.components import build_components, build_models, get_referenced_models
from foldloom.project.dataset_profile import (
    DatasetProfile,
    compute_dataset_profile,
    compute_population_profile,
)
from foldloom.project.default_features import build_default_blocks
from foldloom.project.inputs import (
    InputCache,
    RemoteTable,
    TableOverrides,
    locate_tables,
    resolve_spec_defaults,
    strip_remote_options,
)
from foldloom.project.presets import PRESETS, build_quick_booster_entry, resolve_preset
from foldloom.project.table_loading import RelatedTableSources
from foldloom.project.validation import STACKS_SPEC_PATH, check_blocks, check_spec
from foldloom.spec.document import SpecDocument, read_spec_document
from foldloom.spec.schema import Source, Spec, Stacking
from foldloom.spec.validation import validate_settings
from foldloom.store.artifact_store import ArtifactStore, get_default_store_directory
from foldloom.utils.retries import retry_transient

SpecInput = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class ResolvedProject:
    """Hold a validated spec with its components and its input files. Create it with `open`."""

    spec: Spec  # without queries and storage options, which must not enter a cache key
    document: SpecDocument
    spec_directory: Path  # also the search path of the user's modules
    blocks: dict[str, Block]
    models: dict[str, Model]  # includes the stacks, each after its members
    stacks: dict[str, Stacking]
    metric: Metric
    table_files: dict[str, tuple[Path, ...]]  # by table name, including "train" and "test"
    sources: dict[str, Source]  # with absolute paths; an in-memory table has no entry
    remote_tables: tuple[RemoteTable, ...]
    preset_name: str | None
    store: ArtifactStore
    input_cache: InputCache
    seed_offset: int = 0  # the index of the seed, in a run with several seeds

    @classmethod
    def open(
        cls,
        source: SpecInput,
        tables: TableOverrides | None = None,
        data: str | os.PathLike[str] | None = None,
        preset: str | None = "standard",
    ) -> "ResolvedProject":
        """Return the project of a spec, ready to run. The parameters are those of `locate`."""
        return cls.locate(source, tables, data, preset).complete()

    @classmethod
    def locate(
        cls,
        source: SpecInput,
        tables: TableOverrides | None = None,
        data: str | os.PathLike[str] | None = None,
        preset: str | None = "standard",
        *,
        spec_directory: Path | None = None,
        input_cache: InputCache | None = None,
    ) -> "ResolvedProject":
        """Validate a spec and find its local files. Call `complete` on the result before a run.

        Args:
            source: The path of a YAML spec, or the spec as a mapping.
            tables: Replacements for tables of the spec, by name.
            data: The base directory of the spec's paths. Default: the spec's directory.
            preset: The preset that supplies the models and the fold count if the spec omits
                them. With None, they stay unset.
            spec_directory: The directory of a spec that is a mapping. Default: the working
                directory.
            input_cache: The cache of an earlier call in the same run.
        """
        if preset is not None and preset not in PRESETS:
            raise UsageError(f'unknown preset "{preset}". {suggest_name(preset, PRESETS)}')
        document, directory = _read_spec(source, spec_directory)
        overrides = tables or {}
        input_cache = input_cache or InputCache()
        with annotate_spec_errors(document):
            spec = resolve_spec_defaults(validate_settings(Spec, document.data), overrides)
            metric = find_metric(spec.metric, directory)
            check_spec(spec, metric)
            block_entries = spec.features or build_default_blocks(spec)
            blocks = build_components(Block, block_entries, ("features",), directory)
            check_blocks(spec, blocks)
            models, stacks = build_models(spec, spec.models, blocks, directory)
            store = input_cache.get_store(get_default_store_directory(directory))
            data_directory = directory if data is None else Path(data).absolute()
            located = locate_tables(spec, overrides, data_directory, store)
            return cls(
                spec=strip_remote_options(spec),
                document=document,
                spec_directory=directory,
                blocks=blocks,
                models=models,
                stacks=stacks,
                metric=metric,
                table_files=located.files,
                sources=located.sources,
                remote_tables=tuple(located.remote_tables),
                preset_name=preset,
                store=store,
                input_cache=input_cache,
            )

    def complete(self) -> "ResolvedProject":
        """Return the project with its remote tables fetched and its preset applied."""
        with annotate_spec_errors(self.document):
            fetched_files = {table.name: self.fetch_table(table) for table in self.remote_tables}
            project = replace(self, table_files=self.table_files | fetched_files)
            if self.preset_name is None or (self.spec.models and self.spec.folds.count):
                return project
            return project._apply_preset(self.preset_name)

    def fetch_table(self, table: RemoteTable) -> tuple[Path, ...]:
        """Copy `table` into the store, once for each `input_cache`, and return its files."""
        return self.input_cache.fetch_table(table, self.store)

    def _apply_preset(self, name: str) -> "ResolvedProject":
        profile = self.profile_dataset()
        preset = resolve_preset(name, profile, get_referenced_models(self.spec))
        folds = self.spec.folds
        fold_count = preset.fold_count
        if profile.forward_period_count and folds.kind in ("auto", "forward"):
            min_fold_count = 2 if self.spec.ensemble.stacks else 1  # a stack trains on other folds
            fold_count = max(min(fold_count, profile.forward_period_count), min_fold_count)
        spec = self.spec.replace(folds=folds.replace(count=folds.count or fold_count))
        if spec.models:
            return replace(self, spec=spec)
        models, stacks = build_models(spec, preset.models, self.blocks, self.spec_directory)
        return replace(self, spec=spec, models=models, stacks=stacks)

    def profile_dataset(self) -> DatasetProfile:
        """Return the profile of the training table, from which presets select their models."""
        if self.spec.population:
            sources = self.related_table_sources
            with annotate_spec_errors(self.document):
                return retry_transient(
                    lambda: compute_population_profile(self.spec, self.metric, sources, self.store)
                )
        file_digests = self.hash_table_files("train")
        return retry_transient(
            lambda: compute_dataset_profile(self.spec, self.metric, file_digests, self.store)
        )

    def hash_table_files(self, table: str) -> dict[Path, str]:
        """Return the content digest of each file of the table named `table`."""

        def compute_digest(path: Path) -> str:
            try:
                return self.input_cache.get_file_digest(path)
            except OSError as error:
                message = f'table "{table}": cannot read {path}: {error.strerror}.'
                raise DataError(message) from error

        return retry_transient(
            lambda: {path: compute_digest(path) for path in self.table_files[table]}
        )

    def replace_models(self, models: Mapping[str, Model]) -> "ResolvedProject":
        """Return a project with only `models`, and only their ensemble settings."""
        ensemble = self.spec.ensemble
        ensemble = ensemble.replace(
            members=tuple(name for name in ensemble.members if name in models),
            weights={name: weight for name, weight in ensemble.weights.items() if name in models},
        )
        stacks = {name: stacking for name, stacking in self.stacks.items() if name in models}
        spec = self.spec.replace(ensemble=ensemble)
        return replace(self, spec=spec, models=dict(models), stacks=stacks)

    def build_quick_model(self) -> Model:
        """Return a LightGBM model that trains quickly on this dataset."""
        return Model.build(build_quick_booster_entry(self.profile_dataset()))

    def get_model_blocks(self, model: str) -> tuple[str, ...]:
        """Return the names of the blocks whose features the model named `model` uses."""
        default_blocks = () if model in self.stacks else self.final_blocks
        return self.models[model].blocks or default_blocks

    def get_model_spec_path(self, model: str) -> SpecPath:
        """Return the path of the spec's entry for the model or stack named `model`."""
        return (*STACKS_SPEC_PATH, model) if model in self.stacks else ("models", model)

    @property
    def related_table_sources(self) -> RelatedTableSources:
        """Return the loaders and files of the related tables."""
        return RelatedTableSources(self.spec, self.hash_table_files, self.input_cache)

    @property
    def seed(self) -> int:
        """Return the spec's seed plus `seed_offset`."""
        return self.spec.seed + self.seed_offset

    @property
    def base_models(self) -> list[str]:
        """Return the names of the models that are not stacks."""
        return [name for name in self.models if name not in self.stacks]

    @property
    def final_blocks(self) -> tuple[str, ...]:
        """Return the names of the blocks that are not intermediate."""
        return tuple(name for name, block in self.blocks.items() if not block.intermediate)


def _read_spec(source: SpecInput, spec_directory: Path | None) -> tuple[SpecDocument, Path]:
    """Return the document of `source`, and the spec's absolute directory."""
    if isinstance(source, Mapping):
        return SpecDocument("spec", dict(source)), (spec_directory or Path.cwd()).absolute()
    if spec_directory is not None:
        raise UsageError(
            f"spec_directory applies only to a spec that is a mapping, but spec is {source}."
        )
    path = Path(source)
    return read_spec_document(path), path.absolute().parent


@contextmanager
def annotate_spec_errors(document: SpecDocument) -> Iterator[None]:
    """Prefix each `Mistake` raised in the block with its file name and line in `document`."""
    try:
        yield
    except Mistake as error:
        raise document.annotate_error(error) from None
