"""Resolve the default folds before the graph is built, because they determine its fit steps."""

import tempfile
from pathlib import Path

from foldloom.dataset.splits.strategy import FoldStrategy, Grouping
from foldloom.dataset.training_rows import split_target
from foldloom.engine.operation import StepContext
from foldloom.engine.step import Graph, Step
from foldloom.errors import Mistake
from foldloom.pipeline.graphs.tables import LOAD_TEST, LOAD_TRAIN
from foldloom.project.project import ResolvedProject
from foldloom.store.state import read_parquet
from foldloom.tables.main_table import MainTable
from foldloom.utils.hashing import hash_json
from foldloom.utils.retries import retry_transient


def resolve_fold_strategy(project: ResolvedProject, load_steps: Graph) -> FoldStrategy:
    """Return the default folds of `project`, from the main tables that `load_steps` load.

    The result is cached by the contents of those tables.
    """
    spec = project.spec
    if spec.folds.kind != "auto":
        return FoldStrategy()
    if spec.population:
        return _choose_population_strategy(project)
    steps = [load_steps[name] for name in (LOAD_TRAIN, LOAD_TEST) if name in load_steps]
    key = hash_json(
        [
            "fold strategy",
            [step.get_cache_key_inputs({}) for step in steps],
            spec.row_settings.model_dump(mode="json"),
            {name: [table.link, table.parent] for name, table in spec.tables.items()},
            [spec.folds.column, spec.shift.entities if spec.shift else None],
        ]
    )
    with project.store.acquire_shared_lock():
        artifact = project.store.find_artifact(key)
        if artifact is None:
            try:
                strategy = retry_transient(lambda: _compute_strategy(project, steps))
            except Mistake:  # the load step raises it again, with its position in the spec
                return FoldStrategy()
            artifact = project.store.write_record(key, {}, strategy.model_dump(mode="json"))
    return FoldStrategy.model_validate(artifact.info)


def _choose_population_strategy(project: ResolvedProject) -> FoldStrategy:
    """Return forward folds, unless the population has too few cutoffs for them."""
    spec = project.spec
    profile = project.profile_dataset()
    if profile.forward_period_count:
        return FoldStrategy(
            reason="Folds go forward in time, because the training rows have several cutoffs."
        )
    if not profile.has_multiple_cutoffs:
        return FoldStrategy(
            reason="Folds separate entities, because only one cutoff has complete labels. They "
            "will go forward in time once there are more."
        )
    return FoldStrategy(
        groupings=() if spec.folds.column else (Grouping(columns=spec.entity_columns),),
        ignores_time=True,
        reason="Folds separate entities, because no training label is available by the last "
        "training cutoff. They will go forward in time once one is.",
    )


def _compute_strategy(project: ResolvedProject, steps: list[Step]) -> FoldStrategy:
    from foldloom.dataset.splits.detection import choose_fold_strategy

    with tempfile.TemporaryDirectory(prefix="foldloom-") as directory:
        outputs: dict[str, dict[str, Path]] = {}
        for step in steps:
            output_directory = Path(directory, step.name)
            output_directory.mkdir()
            context = StepContext(
                inputs={role: outputs[edge.step_name] for role, edge in step.inputs.items()},
                input_metadata={},
                source_files=tuple(step.source_digests),
                output_directory=output_directory,
                code_directory=project.spec_directory,
                thread_count=1,
            )
            step.operation.run(context)
            outputs[step.name] = {path.name: path for path in output_directory.iterdir()}
        table = read_parquet(outputs[LOAD_TRAIN]["table.parquet"])
        test = MainTable.open(outputs[LOAD_TEST]["rows.parquet"]) if LOAD_TEST in outputs else None
    settings = project.spec.row_settings
    table, _ = split_target(table, settings, is_optional=project.spec.label is not None)
    train = MainTable.prepare("train", table, settings)
    return choose_fold_strategy(project.spec, train, test) if len(train) else FoldStrategy()
