"""Implement the steps that build the main rows from a population's events and calendar."""

import pyarrow as pa

from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.population import (
    build_population_rows,
    find_scoring_cutoff,
    find_training_cutoffs,
)
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.pipeline.steps.inputs import open_tables
from foldloom.pipeline.steps.metadata import TestTableMetadata
from foldloom.pipeline.steps.tables import save_test_rows, write_main_table
from foldloom.readers.column_schema import dump_schema
from foldloom.readers.read import TypedTable, read_training_table
from foldloom.spec.read_options import ReadOptions
from foldloom.spec.schema import LabelRule, Population, RowSettings
from foldloom.tables.inference_rows import prepare_inference_rows
from foldloom.utils.files import write_json


class BuildPopulation(Operation):
    """Build the training table: the active entities at each cutoff whose labels are complete."""

    population: Population
    rows: RowSettings
    rule: LabelRule
    horizon: str
    id_columns: tuple[str, ...]

    def run(self, context: StepContext) -> StepMetadata:
        tables = open_tables(context)
        events = tables[self.population.table]
        labeler = EventLabeler(self.rule, tables[self.rule.table], self.horizon)
        cutoffs = find_training_cutoffs(self.population, events, labeler)
        table = build_population_rows(self.population, events, self.rows, cutoffs)
        write_main_table(table, context.output_directory)
        write_json(context.output_directory / "types.json", self._infer_schema(table))
        first, last = (cutoffs.format_value(value) for value in cutoffs.values[[0, -1]])
        period = f"{len(cutoffs.values):,} cutoffs from {first} to {last}"
        return StepMetadata(
            summary=f"{table.num_rows:,} rows at {first if first == last else period}",
            size_bytes=table.nbytes,
        )

    def _infer_schema(self, table: pa.Table) -> dict[str, object]:
        """Return the schema with which a saved model reads rows that its caller supplies."""
        text_columns = [field.name for field in table.schema if field.type == pa.string()]
        options = ReadOptions(types=dict.fromkeys(text_columns, "text"))
        return dump_schema(read_training_table(table, options, "train", self.id_columns).schema)


class SelectScoringRows(Operation):
    """Build the test table: the entities that are active at the end of the data."""

    population: Population
    rows: RowSettings

    def run(self, context: StepContext) -> TestTableMetadata:
        events = open_tables(context)[self.population.table]
        cutoff = find_scoring_cutoff(self.population, events)
        table = build_population_rows(self.population, events, self.rows, cutoff)
        rows = prepare_inference_rows(TypedTable(table, {}, [], {}), "test", self.rows)
        summary = f"{table.num_rows:,} rows at {cutoff.format_value(cutoff.values[0])}"
        return save_test_rows(rows, context.output_directory, summary, notes=[])
