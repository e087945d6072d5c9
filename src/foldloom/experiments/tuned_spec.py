"""Write a copy of a spec with the settings that a hyperparameter search selected."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foldloom.pipeline.input_guard import InputGuard
from foldloom.project.project import ResolvedProject
from foldloom.spec.yaml_writer import format_yaml_comment, format_yaml_section, format_yaml_setting
from foldloom.store.destinations import require_writable_directory
from foldloom.utils.files import write_atomically


def check_tuned_spec_path(project: ResolvedProject, output_path: Path | None) -> None:
    """Raise `Mistake` if writing the tuned spec to `output_path` would fail or change an input."""
    if output_path is None:
        require_writable_directory(project.spec_directory, "Pass a different path with --out.")
        return
    guard = InputGuard()
    guard.add_project(project)
    guard.check_output_file(output_path)


def write_tuned_spec(
    project: ResolvedProject, model_name: str, settings: Mapping[str, Any], output_path: Path | None
) -> Path:
    """Write the spec of `project`, with `settings` for `model_name`, and return its path.

    If `output_path` is None, write next to the spec without overwriting a different file.
    """
    content = _render_tuned_spec(project, model_name, settings)
    path = output_path or _find_default_path(project, content)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return path


def _find_default_path(project: ResolvedProject, content: bytes) -> Path:
    """Return the first of NAME.tuned.yaml, NAME.tuned-2.yaml, ... that is free or has `content`."""
    stem = Path(project.document.name).stem.partition(".tuned")[0]
    path = project.spec_directory / f"{stem}.tuned.yaml"
    number = 1
    while path.exists() and path.read_bytes() != content:
        number += 1
        path = project.spec_directory / f"{stem}.tuned-{number}.yaml"
    return path


def _render_tuned_spec(
    project: ResolvedProject, model_name: str, settings: Mapping[str, Any]
) -> bytes:
    spec = dict(project.document.data)
    # The preset's models and fold count become explicit, because `settings` were tuned for them.
    models = spec.get("models") or {
        name: project.models[name].model_dump(mode="json", exclude_unset=True)
        for name in project.base_models
    }
    tuned_entry = project.models[model_name].merge_settings(models[model_name] or {}, settings)
    spec["models"] = {**models, model_name: tuned_entry}
    # The fold count of a population grows with its cutoffs.
    if project.spec.folds.kind != "shifted" and not project.spec.population:
        spec["folds"] = {**spec.get("folds", {}), "count": project.spec.folds.count}
    spec["tuned"] = list(dict.fromkeys([*project.spec.tuned, model_name]))
    lines = format_yaml_comment(
        f"{project.document.name}, with the settings that tuning found for {model_name}."
    )
    for key, value in spec.items():
        if value and key in ("tables", "features", "models", "search"):
            lines += format_yaml_section(key, value)
        else:
            lines += format_yaml_setting(key, value)
    return "\n".join([*lines, ""]).encode()
