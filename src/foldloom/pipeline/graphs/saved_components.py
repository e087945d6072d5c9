"""Collect the blocks and models that a saved model may include, and the steps that fit them."""

from typing import Any

from foldloom.engine.identifiers import StepId
from foldloom.inference.manifest import ComponentManifest
from foldloom.models.boosting.base import Booster
from foldloom.pipeline.graphs.models import ModelGraph
from foldloom.pipeline.identifiers import StepKind
from foldloom.project.validation import sort_blocks
from foldloom.utils.slugs import slugify

SHARED_STATE_KEY = ""  # the key in `ComponentManifest.states` of a block that all splits share
_MAX_SLUG_LENGTH = 40


class SavedComponents:
    """Hold the manifests of the fitted blocks and models in `graph`."""

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self.blocks: dict[str, ComponentManifest] = {}
        self.models: dict[str, ComponentManifest] = {}
        self.state_steps: dict[str, str] = {}  # step names, keyed by directory in the saved model
        project = graph.project
        self.booster_names = [
            name for name in project.base_models if isinstance(project.models[name], Booster)
        ]
        self._collect_blocks()
        self._collect_models()

    def merge_seed(
        self, other: "SavedComponents", suffix: str, merged_names: dict[str, str]
    ) -> None:
        """Add the seed-dependent components of `other`, with `suffix` after their names.

        `merged_names` maps the step names in the graph of `other` to those in this one.
        """
        per_split_blocks = [
            name for name, block in other.blocks.items() if SHARED_STATE_KEY not in block.states
        ]

        def copy_manifest(original: ComponentManifest) -> ComponentManifest:
            renamed = original.add_seed_suffix(suffix, per_split_blocks)
            for split, directory in renamed.states.items():
                step_name = other.state_steps[original.states[split]]
                self.state_steps[directory] = merged_names[step_name]
            return renamed

        for name in per_split_blocks:
            self.blocks[name + suffix] = copy_manifest(other.blocks[name])
        for name, manifest in other.models.items():
            self.models[name + suffix] = copy_manifest(manifest)
        self.booster_names += [name + suffix for name in other.booster_names]

    def _collect_blocks(self) -> None:
        graph = self._graph
        project = graph.project
        final_splits = [split for name in project.models for split in graph.get_final_splits(name)]
        for number, name in enumerate(sort_blocks(project.blocks), 1):
            step_names = {}
            for split in (SHARED_STATE_KEY, *final_splits):
                step_name = StepId(StepKind.COMPUTE_FEATURES, name, split).name
                if step_name in graph.steps:
                    step_names[split] = step_name
            if step_names:
                settings = project.blocks[name].dump_settings()
                self.blocks[name] = self._add_states(f"blocks/{number}", name, settings, step_names)

    def _collect_models(self) -> None:
        project = self._graph.project
        for number, (name, model) in enumerate(project.models.items(), 1):
            settings = model.replace(blocks=project.get_model_blocks(name)).dump_settings()
            step_names = {
                split: StepId(StepKind.FIT_MODEL, name, split).name
                for split in self._graph.get_final_splits(name)
            }
            self.models[name] = self._add_states(f"models/{number}", name, settings, step_names)

    def _add_states(
        self, directory_prefix: str, name: str, settings: dict[str, Any], step_names: dict[str, str]
    ) -> ComponentManifest:
        """Assign a directory to the state of each split in `step_names`; return the manifest."""
        slug = slugify(name, "A-Za-z0-9_", _MAX_SLUG_LENGTH, strip_dashes=False)
        states = {}
        for split, step_name in step_names.items():
            states[split] = f"{directory_prefix}-{slug}/{split.replace(' ', '-') or 'state'}"
            self.state_steps[states[split]] = step_name
        first_step = self._graph.steps[next(iter(step_names.values()))]
        return ComponentManifest(
            settings=settings, states=states, user_code=dict(first_step.user_code)
        )
