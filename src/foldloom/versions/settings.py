"""Record the settings that produced a model version, and find those that a candidate changes."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from foldloom.inference.manifest import Manifest
from foldloom.spec.schema import Source

# These define the rows, the folds and the score. Both sides of a comparison use the candidate's.
EVALUATION_KEYS = frozenset({"folds", "holdout", "metric", "population"})
# So do these. They define the problem or the data's time, or have no effect on the model.
_PROBLEM_KEYS = {"key", "target", "task", "positive_class", "horizon", "label"}
_CONTEXT_KEYS = {"name", "cutoff", "timezone", "test", "gate", "submission", "scoring", "monitor"}
SHARED_KEYS = EVALUATION_KEYS | _PROBLEM_KEYS | _CONTEXT_KEYS
LOCATION_KEYS = frozenset({"path", "storage_options", "database", "query"})


class TrainingSettings(BaseModel):
    """Hold settings as the user wrote them, so that they are equal when only the data differs.

    The field names are the keys of `settings` in `version.json`.
    """

    spec: dict[str, Any]  # without defaults, `SHARED_KEYS` and the locations of tables
    evaluation: dict[str, Any] | None = None  # `EVALUATION_KEYS` and `train.where`; None if unknown
    locations: dict[str, dict[str, Any]] = {}  # the `LOCATION_KEYS` of each related table
    preset: str | None = None  # None if the spec lists its models
    seeds: int = 1
    user_code: dict[str, str] = {}  # the digests of the modules of blocks and models
    unfinished_models: list[str] = []  # those that a time limit left out

    @classmethod
    def from_manifest(cls, manifest: Manifest, candidate: "TrainingSettings") -> "TrainingSettings":
        """Recover the settings of a version that has none stored, from its `manifest`.

        A manifest has only the blocks and models that the final prediction uses. The settings that
        it lacks, such as `shift` and `seed`, are taken from `candidate`.
        """
        # The components of further seeds have a suffix after a comma, as have calibrated models.
        blocks = {name: block for name, block in manifest.blocks.items() if "," not in name}
        seed_suffixes = {name.partition(",")[2] for name in manifest.models}
        models = {}
        stacks = {}
        for name, model in manifest.models.items():
            if "," in name:
                continue
            node = manifest.ensemble["nodes"].get(name, {})
            if node.get("kind") == "stack":
                members = [member.partition(",")[0] for member in node["members"]]
                stacks[name] = model.settings | {"of": list(dict.fromkeys(members))}
            else:
                models[name] = model.settings
        spec: dict[str, Any] = {
            key: candidate.spec[key] for key in ("train", "shift", "seed") if key in candidate.spec
        }
        spec |= manifest.rows.model_dump(include={"derive", "weight"}, exclude_defaults=True)
        spec |= {
            "tables": {name: dump_table_options(table) for name, table in manifest.tables.items()},
            "features": {name: block.settings for name, block in blocks.items()},
            "models": models,
            "ensemble": {"stacks": stacks},
        }
        components = [*manifest.blocks.values(), *manifest.models.values()]
        return cls(
            spec=spec,
            locations={name: {"path": path} for name, path in manifest.locations.items()},
            seeds=len(seed_suffixes | {""}),
            user_code=select_module_digests([component.user_code for component in components]),
        )

    def list_model_changes(self, previous: "TrainingSettings") -> list[str]:
        """Return the names of the settings that differ from `previous` and can affect the model."""
        changes = list(_iterate_changed_paths(previous.spec, self.spec))
        if self.preset is None and previous.preset is None:
            # These keys only add the models that they name to those of a preset.
            changes = [path for path in changes if path.split(".")[0] not in ("search", "tuned")]
        if self.preset and previous.preset and self.preset != previous.preset:
            changes.append("preset")
        if self.seeds != previous.seeds:
            changes.append("seeds")
        if self.unfinished_models != previous.unfinished_models:
            changes.append("models finished within the time limit")
        return changes + [
            module
            for module, digest in self.user_code.items()
            if previous.user_code.get(module, digest) != digest
        ]

    def list_evaluation_changes(self, previous: "TrainingSettings") -> list[str]:
        """Return the names of the `evaluation` settings that differ from those of `previous`."""
        if self.evaluation is None or previous.evaluation is None:
            return []
        return list(_iterate_changed_paths(previous.evaluation, self.evaluation))


def dump_table_options(table: Source) -> dict[str, Any]:
    """Return the settings of `table` as JSON, without its location and without defaults."""
    return table.model_dump(mode="json", exclude=set(LOCATION_KEYS), exclude_defaults=True)


def select_module_digests(user_code: list[Mapping[str, str]]) -> dict[str, str]:
    """Return the digests of the source files in `user_code`, without the library versions."""
    return {
        name: digest
        for digests in user_code
        for name, digest in digests.items()
        if name.endswith(".py")
    }


def _iterate_changed_paths(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Yield each changed key, or `key.entry` for each changed entry of a mapping."""
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (
                f"{key}.{name}"
                for name in old | new
                if name not in old or name not in new or old[name] != new[name]
            )
        elif old != new:
            yield key
