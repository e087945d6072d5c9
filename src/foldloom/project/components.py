"""Builds the blocks, models and stacks of a spec from their entries."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from foldloom.errors import SpecPath, annotate_errors
from foldloom.features.base import Block
from foldloom.models.base import Model
from foldloom.plugins.component import Component
from foldloom.project.validation import STACKS_SPEC_PATH, check_models, sort_stacks
from foldloom.spec.base import as_list
from foldloom.spec.schema import Spec, Stacking
from foldloom.spec.validation import validate_settings

ComponentT = TypeVar("ComponentT", bound=Component)


def build_components(
    base: type[ComponentT],
    entries: Mapping[str, Mapping[str, Any] | None],
    section: SpecPath,
    spec_directory: Path,
) -> dict[str, ComponentT]:
    """Build a subclass of `base` from each of `entries`, whose name is its default kind.

    `section` is the path of `entries` in the spec. Users' code is imported from `spec_directory`.
    """
    components = {}
    for name, settings in entries.items():
        spec_path = (*section, name)
        with annotate_errors(spec_path=spec_path):
            components[name] = base.build(
                {"kind": name, **(settings or {})}, spec_directory, spec_path
            )
    return components


def build_models(
    spec: Spec, entries: Mapping[str, Any] | None, blocks: Mapping[str, Block], spec_directory: Path
) -> tuple[dict[str, Model], dict[str, Stacking]]:
    """Return the models of `entries` followed by those of the stacks, and the stack settings.

    They are validated against `spec` and `blocks`. Users' code is imported from `spec_directory`.
    """
    if entries is None:  # the preset supplies the models after the dataset is profiled
        return {}, {}
    models = build_components(Model, entries, ("models",), spec_directory)
    stacks, stack_models = _build_stacks(spec, tuple(models), spec_directory)
    check_models(spec, blocks, models, stack_models, stacks)
    return models | {name: stack_models[name] for name in sort_stacks(stacks)}, stacks


def get_referenced_models(spec: Spec) -> set[str]:
    """Return the base model names in the `ensemble`, `search` and `tuned` keys of `spec`."""
    ensemble = spec.ensemble
    stacked = [as_list((stack or {}).get("of", ())) for stack in ensemble.stacks.values()]
    names = chain(ensemble.members, ensemble.weights, spec.search, spec.tuned, *stacked)
    return set(map(str, names)) - set(ensemble.stacks)


def _build_stacks(
    spec: Spec, base_models: tuple[str, ...], spec_directory: Path
) -> tuple[dict[str, Stacking], dict[str, Model]]:
    stacks = {}
    model_entries = {}
    for name, entry in spec.ensemble.stacks.items():
        stack_entry: dict[str, Any] = {"of": base_models}
        # Members' predictions are on the target's original scale, so a stack uses no transform.
        model_entry: dict[str, Any] = {"kind": "linear", "target": "none"}
        for key, value in (entry or {}).items():
            if key in Stacking.model_fields:
                stack_entry[key] = value
            else:
                model_entry[key] = value
        stacks[name] = validate_settings(Stacking, stack_entry, (*STACKS_SPEC_PATH, name))
        model_entries[name] = model_entry
    return stacks, build_components(Model, model_entries, STACKS_SPEC_PATH, spec_directory)
