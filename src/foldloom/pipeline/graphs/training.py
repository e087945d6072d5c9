"""Build the complete graph of a training run."""

from dataclasses import replace

from foldloom.dataset.splits.splitters import ALL_ROWS_SPLIT
from foldloom.engine.identifiers import GroupedRole, StepId
from foldloom.engine.step import (
    Edge,
    Graph,
    Step,
    StepInputs,
    get_graph_libraries,
    select_ancestors,
)
from foldloom.engine.variants import merge_variant
from foldloom.inference.manifest import Manifest
from foldloom.pipeline.graphs.features import (
    CHECK_LINKS,
    LABEL_ROWS,
    LABELLED_ROWS_EDGE,
)
from foldloom.pipeline.graphs.models import (
    FIT_BASELINE,
    FOLDS_EDGE,
    SCORING_INPUTS,
    ModelGraph,
    get_calibration_step_name,
)
from foldloom.pipeline.graphs.saved_components import SavedComponents
from foldloom.pipeline.graphs.tables import (
    build_table_edge,
    build_table_inputs,
    build_test_rows_edge,
    get_train_step_name,
)
from foldloom.pipeline.identifiers import InputGroup, StepKind
from foldloom.pipeline.steps.ensemble import AverageSeeds
from foldloom.pipeline.steps.report import BuildReport, ProfileData, ScoreLeakage
from foldloom.pipeline.steps.results import AssembleModel, PredictTest, ScoreHoldout
from foldloom.project.project import ResolvedProject
from foldloom.utils.cpu import get_cpu_count

ASSEMBLE_MODEL = StepId(StepKind.ASSEMBLE_MODEL).name
PREDICT_TEST = StepId(StepKind.PREDICT_TEST).name
SCORE_HOLDOUT = StepId(StepKind.SCORE_HOLDOUT).name
PROFILE_DATA = StepId(StepKind.PROFILE_DATA).name
SCORE_LEAKAGE = StepId(StepKind.SCORE_LEAKAGE).name
BUILD_REPORT = StepId(StepKind.BUILD_REPORT).name


def build_training_graph(project: ResolvedProject, seed_count: int = 1) -> Graph:
    """Return the graph that trains `project` with `seed_count` seeds and builds its outputs."""
    graph = _TrainingGraph(project)
    final_step = graph.add_ensemble()
    components = SavedComponents(graph)
    if seed_count > 1:
        final_step = graph.add_seed_average(seed_count, final_step, components)
    target_names = [graph.add_saved_model(final_step, components)]
    if project.spec.has_test_rows:
        target_names.append(graph.add_test_predictions())
    if project.spec.holdout:
        target_names.append(graph.add_holdout_score())
    target_names.append(graph.add_report(final_step))
    return select_ancestors(graph.steps, target_names)


def get_final_step_name(graph: Graph) -> str:
    """Return the name of the step in `graph` that outputs the final out-of-fold predictions."""
    return graph[BUILD_REPORT].inputs["final"].step_name


class _TrainingGraph(ModelGraph):
    """Add the steps that follow the ensemble. Each method returns the name of its last step."""

    def add_seed_average(
        self, seed_count: int, final_step: str, components: SavedComponents
    ) -> str:
        """Repeat the seed-dependent steps for each further seed, and average `final_step`."""
        inputs = dict(SCORING_INPUTS)
        inputs[GroupedRole(InputGroup.MEMBER, "")] = Edge(final_step)
        for seed_offset in range(1, seed_count):
            variant = ModelGraph(replace(self.project, seed_offset=seed_offset))
            variant.add_ensemble()
            label = f"seed {variant.project.seed}"
            suffix = f", {label}"
            merged_names = merge_variant(self.steps, variant.steps, label)
            components.merge_seed(SavedComponents(variant), suffix, merged_names)
            inputs[GroupedRole(InputGroup.MEMBER, suffix)] = Edge(merged_names[final_step])
        operation = AverageSeeds(metric=self.spec.metric)
        return self.add_metric_step(StepId(StepKind.AVERAGE_SEEDS), "ensemble", operation, inputs)

    def add_saved_model(self, final_step: str, components: SavedComponents) -> str:
        spec = self.spec
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE, "final": Edge(final_step, ("ensemble",))}
        inputs[GroupedRole(InputGroup.SCHEMA, "train")] = Edge(
            get_train_step_name(spec), ("types",)
        )
        for name in spec.tables:
            inputs[GroupedRole(InputGroup.SCHEMA, name)] = build_table_edge(name, "types")
        for directory, step_name in components.state_steps.items():
            inputs[GroupedRole(InputGroup.STATE, directory)] = Edge(step_name, ("state/",))
        draft = Manifest(
            name=spec.name,
            metric=spec.metric,
            rows=spec.row_settings,
            options=(spec.test or spec.train).replace(path=None, where=None),
            tables={name: table.replace(path=None) for name, table in spec.tables.items()},
            blocks=components.blocks,
            models=components.models,
            previous_period=self.previous_period,
        )
        operation = AssembleModel(
            draft=draft,
            libraries=get_graph_libraries(self.steps),
            boosters=tuple(components.booster_names),
        )
        return self.add_step(Step(StepId(StepKind.ASSEMBLE_MODEL), "results", operation, inputs))

    def add_test_predictions(self) -> str:
        return self.add_step(
            Step(
                StepId(StepKind.PREDICT_TEST),
                "results",
                PredictTest(submission=self.spec.submission),
                {"test": build_test_rows_edge(self.spec), **self._build_predictor_inputs()},
                spec_path=("test",),
                thread_count=get_cpu_count(),
            )
        )

    def add_holdout_score(self) -> str:
        return self.add_metric_step(
            StepId(StepKind.SCORE_HOLDOUT),
            "results",
            ScoreHoldout(metric=self.spec.metric),
            {"holdout": Edge(LABEL_ROWS, ("holdout",)), **self._build_predictor_inputs()},
            thread_count=get_cpu_count(),
        )

    def add_report(self, final_step: str) -> str:
        inputs: StepInputs = {
            "rows": LABELLED_ROWS_EDGE,
            "final": Edge(final_step),
            "links": Edge(CHECK_LINKS),
            "folds": FOLDS_EDGE,
            "profile": Edge(self._add_data_profile()),
            "leakage": Edge(self._add_leakage_scores()),
        }
        if SCORE_HOLDOUT in self.steps:
            inputs["holdout"] = Edge(SCORE_HOLDOUT, ("score",))
        if FIT_BASELINE in self.steps:
            inputs["baseline"] = Edge(FIT_BASELINE, ("ensemble",))
        for name in self.project.models:
            inputs[GroupedRole(InputGroup.MODEL, name)] = Edge(get_calibration_step_name(name))
            for fold in self.fold_names:
                fit_step = StepId(StepKind.FIT_MODEL, name, fold).name
                inputs[GroupedRole(InputGroup.IMPORTANCES, name, fold)] = Edge(fit_step, ("gains",))
        for step in self.steps.values():
            if step.stage in ("load", "folds", "features") or step.name == final_step:
                inputs[GroupedRole(InputGroup.NOTES, step.name)] = Edge(step.name, ("notes",))
            if step.stage == "fit":
                role = GroupedRole(InputGroup.TIMING, step.id.component, step.name)
                inputs[role] = Edge(step.name, ())
        tuned = tuple(name for name in self.spec.tuned if name in self.project.models)
        operation = BuildReport(
            name=self.spec.name, target_name=self.spec.target, metric=self.spec.metric, tuned=tuned
        )
        return self.add_metric_step(StepId(StepKind.BUILD_REPORT), "results", operation, inputs)

    def _build_predictor_inputs(self) -> StepInputs:
        tables = [table for block in self.project.blocks.values() for table in block.tables_used()]
        if self.spec.label and self.may_blend_baseline:
            tables.append(self.spec.label.table)
        return {"model": Edge(ASSEMBLE_MODEL), **build_table_inputs(tables)}

    def _add_data_profile(self) -> str:
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE}
        if self.spec.has_test_rows:
            inputs["test"] = build_test_rows_edge(self.spec)
        inputs |= self.build_linked_table_inputs()
        return self.add_step(Step(StepId(StepKind.PROFILE_DATA), "results", ProfileData(), inputs))

    def _add_leakage_scores(self) -> str:
        unsupervised_blocks = tuple(
            name
            for name in self.project.blocks
            if StepId(StepKind.COMPUTE_FEATURES, name).name in self.steps
        )
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE}
        inputs |= self.add_feature_inputs(unsupervised_blocks, ALL_ROWS_SPLIT)
        step_id = StepId(StepKind.SCORE_LEAKAGE)
        return self.add_step(Step(step_id, "results", ScoreLeakage(), inputs))
