"""Open the inputs that several kinds of step read."""

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import to_model_input
from foldloom.dataset.splits.splitters import Split
from foldloom.engine.operation import StepContext
from foldloom.ensemble.oof import OutOfFoldPredictions
from foldloom.pipeline.identifiers import InputGroup
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable


def open_main_table(context: StepContext, role: str = "rows") -> MainTable:
    """Open the main table in the input `role` of `context`."""
    return MainTable.open(context.inputs[role]["rows.parquet"])


def open_labels(context: StepContext) -> Labels:
    """Open the labels of the training rows in `context`."""
    return Labels.open(context.inputs["rows"]["labels.parquet"])


def open_tables(context: StepContext) -> dict[str, RelatedTable]:
    """Open the related tables among the inputs of `context`, keyed by name."""
    return {
        name: RelatedTable.open(name, files)
        for name, files in context.get_input_group(InputGroup.TABLE).items()
    }


def open_split(context: StepContext) -> Split:
    """Open the split that the step of `context` is limited to."""
    [path] = context.inputs["split"].values()
    return Split.open(path)


def open_blocks(context: StepContext, group: InputGroup = InputGroup.BLOCK) -> Matrix | None:
    """Concatenate the features of the inputs of `context` in `group`. Return None without any."""
    paths = [path for files in context.get_input_group(group).values() for path in files.values()]
    return Matrix.open_concatenated(paths) if paths else None


def open_model_input(context: StepContext) -> Matrix | None:
    """Return `open_blocks(context)` as the float32 matrix that models take."""
    features = open_blocks(context)
    return None if features is None else to_model_input(features)


def open_fold_predictions(context: StepContext) -> list[OutOfFoldPredictions]:
    """Open the validation predictions of each fit among the inputs of `context`."""
    fits = context.get_input_group(InputGroup.FIT).values()
    return [OutOfFoldPredictions.open(files["predictions.parquet"]) for files in fits]
