"""Build the steps that load the input tables."""

from collections.abc import Sequence

from foldloom.engine.identifiers import GroupedRole, StepId
from foldloom.engine.step import Edge, Graph, Step, StepInputs
from foldloom.pipeline.identifiers import InputGroup, StepKind
from foldloom.pipeline.steps.population import BuildPopulation, SelectScoringRows
from foldloom.pipeline.steps.tables import LoadTable, LoadTest, LoadTrain
from foldloom.project.project import ResolvedProject
from foldloom.project.validation import get_table_dependencies, sort_tables
from foldloom.readers.id_columns import get_id_columns
from foldloom.spec.schema import Spec

LOAD_TRAIN = StepId(StepKind.LOAD_TRAIN).name
LOAD_TEST = StepId(StepKind.LOAD_TEST).name
BUILD_POPULATION = StepId(StepKind.BUILD_POPULATION).name
SELECT_SCORING_ROWS = StepId(StepKind.SELECT_SCORING_ROWS).name


def get_train_step_name(spec: Spec) -> str:
    """Return the name of the step that outputs the unlabelled training table of `spec`."""
    return BUILD_POPULATION if spec.population else LOAD_TRAIN


def get_test_step_name(spec: Spec) -> str:
    """Return the name of the step that outputs the rows that a run of `spec` predicts."""
    return SELECT_SCORING_ROWS if spec.population else LOAD_TEST


def build_test_rows_edge(spec: Spec) -> Edge:
    """Return the edge to the prepared rows that a run of `spec` predicts."""
    return Edge(get_test_step_name(spec), ("rows",))


def build_load_steps(project: ResolvedProject) -> Graph:
    """Return one step for each table of `project`, in topological order."""
    spec = project.spec
    steps = [_build_related_table_step(project, name) for name in sort_tables(spec.tables)]
    if spec.population:
        steps += _build_population_steps(spec)
    else:
        steps = _build_main_table_steps(project) + steps
    return {step.name: step for step in steps}


def build_table_edge(table_name: str, file_prefix: str) -> Edge:
    """Return the edge to the files `file_prefix`* of the related table `table_name`."""
    return Edge(StepId(StepKind.LOAD_TABLE, table_name).name, (file_prefix,))


def build_table_inputs(table_names: Sequence[str]) -> StepInputs:
    """Return the inputs by which a step reads the related tables `table_names`."""
    return {
        GroupedRole(InputGroup.TABLE, name): build_table_edge(name, "table") for name in table_names
    }


def _build_related_table_step(project: ResolvedProject, name: str) -> Step:
    sources = project.related_table_sources
    return Step(
        StepId(StepKind.LOAD_TABLE, name),
        "load",
        LoadTable(loader=sources.build_loader(name), preloaded=sources.find_preloaded_table(name)),
        build_table_inputs(get_table_dependencies(project.spec.tables[name])),
        source_digests=project.hash_table_files(name),
        spec_path=("tables", name),
    )


def _build_population_steps(spec: Spec) -> list[Step]:
    assert spec.population and spec.label and spec.horizon
    table_name = spec.population.table
    rows = spec.row_settings
    build_population = BuildPopulation(
        population=spec.population,
        rows=rows.replace(derive={}, weight=None),
        rule=spec.label,
        horizon=spec.horizon,
        id_columns=get_id_columns(spec, "train"),
    )
    return [
        Step(
            StepId(StepKind.BUILD_POPULATION),
            "load",
            build_population,
            build_table_inputs([table_name, spec.label.table]),
            spec_path=("population",),
        ),
        Step(
            StepId(StepKind.SELECT_SCORING_ROWS),
            "load",
            SelectScoringRows(population=spec.population, rows=rows),
            build_table_inputs([table_name]),
            spec_path=("population",),
        ),
    ]


def _build_main_table_steps(project: ResolvedProject) -> list[Step]:
    spec = project.spec
    load_train = LoadTrain(
        options=spec.train.replace(path=None),
        dialect=spec.dialect,
        id_columns=get_id_columns(spec, "train"),
    )
    steps = [
        Step(
            StepId(StepKind.LOAD_TRAIN),
            "load",
            load_train,
            source_digests=project.hash_table_files("train"),
            spec_path=("train",),
        )
    ]
    if spec.test:
        steps.append(
            Step(
                StepId(StepKind.LOAD_TEST),
                "load",
                LoadTest(options=spec.test.replace(path=None), rows=spec.row_settings),
                {"train": Edge(LOAD_TRAIN, ("types",))},
                source_digests=project.hash_table_files("test"),
                spec_path=("test",),
            )
        )
    return steps
