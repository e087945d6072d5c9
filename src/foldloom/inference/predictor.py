"""Predict prepared rows, for both the test table and `foldloom predict`."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import to_model_input
from foldloom.ensemble.graph import BASELINE_KIND, EnsembleGraph
from foldloom.ensemble.previous_period import apply_label_mapping
from foldloom.ensemble.registry import COMBINERS
from foldloom.ensemble.stacking import build_stack_features
from foldloom.errors import StepFailed, UsageError, annotate_errors
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.execution import transform_rows
from foldloom.features.relational.auto import Auto
from foldloom.features.relational.event_block import EventBlock
from foldloom.features.relational.join import Join
from foldloom.inference.explanation import compute_explanation_table, make_empty_explanation_table
from foldloom.inference.manifest import ComponentManifest, Manifest
from foldloom.inference.prediction_table import build_prediction_table
from foldloom.models.base import LoadedModel, Model
from foldloom.models.boosting.base import Booster
from foldloom.plugins.import_hook import extend_import_path
from foldloom.store.state import State, load_state
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.arrays import Array

_PREDICTION_BATCH_SIZE = 20_000
_EXPLANATION_BATCH_SIZE = 500
_MAX_SINGLE_THREAD_ROWS = 16  # threads would spend longer on the interpreter lock than they save
_Features = dict[str, Matrix]  # by block
_Tables = Mapping[str, RelatedTable]
_MapFunction = Callable[..., Iterator[Any]]


class Predictor:
    """Apply the blocks, models and ensemble that `manifest` describes.

    `files` maps the state files' names to paths. `code_directory` has the user's modules.
    """

    def __init__(
        self, manifest: Manifest, files: Mapping[str, Path], code_directory: Path | None
    ) -> None:
        def load_states(component: ComponentManifest) -> dict[str, State]:
            return {
                split: load_state(files, f"{directory}/")
                for split, directory in component.states.items()
            }

        self.target = Target.from_json(manifest.target)
        self._code_directory = code_directory
        self._ensemble = EnsembleGraph.from_json(manifest.ensemble)
        self._previous_period = manifest.previous_period
        self._blocks = {
            name: (Block.build(component.settings, code_directory), load_states(component))
            for name, component in manifest.blocks.items()
        }
        self._models: dict[str, tuple[Model, dict[str, LoadedModel]]] = {}
        for name, component in manifest.models.items():
            model = Model.build(component.settings, code_directory)
            fits = {split: model.load(state) for split, state in load_states(component).items()}
            self._models[name] = (model, fits)

    def get_required_tables(self) -> list[str]:
        """Return the names of the related tables that the blocks and the baseline read."""
        names = [table for block, _ in self._blocks.values() for table in block.tables_used()]
        return [*names, self._previous_period.rule.table] if self._previous_period else names

    def compute_shared_features(self, main: MainTable, tables: _Tables, threads: int) -> _Features:
        """Return, by block, the features of `main` that use no labels and so suit every fold.

        `tables` holds the related tables by name, and `threads` is the thread count.
        """
        if not len(main):
            return {}
        with extend_import_path(self._code_directory):
            return self._compute_features(main, tables, tables, "", {}, threads)

    def predict(
        self,
        main: MainTable,
        tables: _Tables,
        threads: int,
        shared: _Features | None = None,
        *,
        explain: bool = False,
        matched_tables: _Tables | None = None,
    ) -> pa.Table:
        """Return the keys and predictions of `main`, given the related `tables`.

        `threads` is the thread count. `shared` is the result of `compute_shared_features`, if the
        caller has it already. `explain` adds the largest SHAP values of each row. `matched_tables`
        are `tables` with at least the entities of `main`, for the blocks that read no others.
        """
        booster_name = self._select_explained_booster() if explain else None
        if not len(main):
            table = build_prediction_table(
                main.keys, np.empty((0, self.target.output_count)), self.target
            )
            return _append_explanations(table, make_empty_explanation_table()) if explain else table
        matched = matched_tables or tables
        previous_labels = None
        if self._previous_period:
            with annotate_errors("the previous-period baseline: "):
                previous_labels = self._previous_period.compute_labels(main, matched)
        splits = list({split: None for _, fits in self._models.values() for split in fits})
        with extend_import_path(self._code_directory), _open_map(len(main), threads) as map_items:
            if shared is None:
                shared = self._compute_features(main, tables, matched, "", {}, threads)
            by_split = map_items(
                lambda split: self._compute_features(main, tables, matched, split, shared, 1),
                splits,
            )
            features = dict(zip(splits, by_split, strict=True))
            values = self._predict_ensemble(features, previous_labels, len(main), map_items)
            table = build_prediction_table(main.keys, values, self.target)
            if booster_name is None:
                return table
            explanations = self._explain_predictions(
                booster_name, features, values.argmax(axis=1), map_items
            )
        return _append_explanations(table, explanations)

    def _predict_ensemble(
        self,
        features: Mapping[str, _Features],
        previous_labels: Array | None,
        row_count: int,
        map_items: _MapFunction,
    ) -> Array:
        results: dict[str, Array] = {}
        for name, node in self._ensemble.nodes.items():
            if name in self._models:
                stacked = {member: results[member] for member in node.members}
                inputs = [build_stack_features(stacked, self.target)] if stacked else []
                results[name] = self._predict_model(name, inputs, features, row_count, map_items)
            elif node.kind == BASELINE_KIND:
                assert previous_labels is not None
                results[name] = apply_label_mapping(previous_labels, node.learned or {})
            else:  # a member with zero weight was not saved, and is replaced by zeros
                zeros = np.zeros((row_count, self.target.output_count))
                members = [results.get(member, zeros) for member in node.members]
                results[name] = COMBINERS[node.kind].apply(members, node.learned or {})
        return results[self._ensemble.result]

    def _select_explained_booster(self) -> str:
        """Return the name of the booster with the largest weight in the final prediction."""
        weights = self._ensemble.compute_effective_weights()
        nodes = self._ensemble.nodes
        boosters = [
            name
            for name, (model, _) in self._models.items()
            if isinstance(model, Booster) and not (name in nodes and nodes[name].members)
        ]
        if not boosters:
            raise UsageError(
                "explanations need a LightGBM, XGBoost or CatBoost model, but this model has only "
                f"{', '.join(self._models) or 'a baseline'}. Train it with one of them."
            )
        return max(boosters, key=lambda name: weights.get(name, 0))

    def _explain_predictions(
        self,
        name: str,
        features: Mapping[str, _Features],
        predicted: Array,
        map_items: _MapFunction,
    ) -> pa.Table:
        model, fits = self._models[name]
        assert isinstance(model, Booster)
        title = name if name in self._ensemble.nodes else f"{name} (not in the blend)"

        def explain_batch(rows: Array) -> pa.Table:
            matrices = [_build_model_input(model, [], features[split], rows) for split in fits]
            pairs = list(zip(fits.values(), matrices, strict=True))
            return compute_explanation_table(title, model, pairs, self.target, predicted[rows])

        return pa.concat_tables(
            map_items(explain_batch, _split_row_indices(len(predicted), _EXPLANATION_BATCH_SIZE))
        )

    def _compute_features(
        self,
        main: MainTable,
        tables: _Tables,
        matched_tables: _Tables,
        split: str,
        shared: _Features,
        threads: int,
    ) -> _Features:
        features = dict(shared)
        for name, (block, states) in self._blocks.items():
            if split not in states or not features.keys() >= set(block.reads):
                continue
            inputs = None
            if block.reads:
                inputs = Matrix.concat_columns([features[other] for other in block.reads])
            available = matched_tables if _reads_only_own_entities(block) else tables
            rows = Rows(
                main,
                {table: available[table] for table in block.tables_used()},
                inputs,
                threads=threads,
            )
            with annotate_errors(f'block "{name}": '):
                features[name] = transform_rows(block, rows, states[split])
        return features

    def _predict_model(
        self,
        name: str,
        inputs: list[Matrix],
        features: Mapping[str, _Features],
        row_count: int,
        map_items: _MapFunction,
    ) -> Array:
        """Return the predictions of model `name`, averaged over its fits."""
        model, fits = self._models[name]

        def predict_batch(batch: tuple[str, Array]) -> Array:
            split, rows = batch
            matrix = _build_model_input(model, inputs, features[split], rows)
            try:
                return model.predict_and_validate(matrix, fits[split], self.target)
            except Exception as error:
                raise StepFailed(f"predicting with {name}, {split} failed: {error}") from error

        total = np.zeros((row_count, self.target.output_count))
        batches = [
            (split, rows)
            for split in fits
            for rows in _split_row_indices(row_count, _PREDICTION_BATCH_SIZE)
        ]
        for (_, rows), values in zip(batches, map_items(predict_batch, batches), strict=True):
            total[rows] += values
        return total / len(fits)


def _reads_only_own_entities(block: Block) -> bool:
    """Return whether `block` ignores the rows of other entities. A user's block may read any."""
    return isinstance(block, Auto | EventBlock | Join) and not block.get_user_code_references()


@contextmanager
def _open_map(row_count: int, thread_count: int) -> Iterator[_MapFunction]:
    """Yield a `map` that uses `thread_count` threads, unless `row_count` is small."""
    if row_count <= _MAX_SINGLE_THREAD_ROWS:
        yield map
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield pool.map


def _build_model_input(
    model: Model, inputs: list[Matrix], features: _Features, rows: Array
) -> Matrix:
    matrices = inputs + [features[block] for block in model.blocks or ()]
    if len(rows) < len(matrices[0]):
        matrices = [matrix.take(rows) for matrix in matrices]
    return to_model_input(Matrix.concat_columns(matrices))


def _split_row_indices(row_count: int, size: int) -> list[Array]:
    return [np.arange(start, min(start + size, row_count)) for start in range(0, row_count, size)]


def _append_explanations(table: pa.Table, explanations: pa.Table) -> pa.Table:
    if conflicts := set(table.column_names) & set(explanations.column_names):
        raise UsageError(
            f'a key column cannot be named "{min(conflicts)}": explanations use that name.'
        )
    return pa.table(
        table.columns + explanations.columns, table.column_names + explanations.column_names
    )
