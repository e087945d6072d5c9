"""Convert a spec and its table overrides to and from flow parameters.

Prefect stores parameters as JSON and shows them in its UI. They therefore contain only absolute
paths, and credentials only as placeholders. An entry of `tables` has one of three forms:

    "/data/orders.csv"                       a path or a URL
    {"database": "...", "query": "..."}      the keys of a `Source`
    {"snapshot": "/store/objects/..."}       the store's copy of a DataFrame or an Arrow table
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from foldloom.errors import Mistake, UsageError
from foldloom.project.inputs import TableOverrides, TableSnapshot
from foldloom.project.project import ResolvedProject, SpecInput
from foldloom.readers.sources import resolve_source_path
from foldloom.spec.schema import Source
from foldloom.spec.validation import validate_settings

SpecParameter = str | dict[str, Any]
TableParameters = dict[str, str | dict[str, Any]]

_SNAPSHOT_KEY = "snapshot"


def build_input_parameters(
    project: ResolvedProject, spec: SpecInput, tables: TableOverrides | None
) -> dict[str, Any]:
    """Return the parameters `spec`, `spec_directory` and `tables` that reproduce `project`.

    Args:
        project: The project that was located from `spec` and `tables`.
        spec: The caller's spec, as a path or a mapping.
        tables: The caller's table overrides.
    """
    table_parameters: TableParameters = {}
    for name, table in (tables or {}).items():
        if table is None:  # the spec's own entry applies
            continue
        if name not in project.sources:
            table_parameters[name] = {_SNAPSHOT_KEY: str(project.table_files[name][0])}
        elif isinstance(table, Source):
            source = resolve_source_path(table, Path.cwd())
            settings = source.model_dump(include=set(Source.model_fields), exclude_unset=True)
            _parse_source(name, settings)  # `Source.replace` skips the check for credentials
            table_parameters[name] = settings
        else:
            table_parameters[name] = project.sources[name].location

    parameters: dict[str, Any] = {"tables": table_parameters or None}
    if isinstance(spec, Mapping):
        parameters["spec"] = _convert_to_plain_data(spec)
        parameters["spec_directory"] = str(project.spec_directory)
    else:
        parameters["spec"] = str(project.spec_directory / project.document.name)
    return parameters


def parse_table_parameters(tables: TableParameters | None) -> TableOverrides:
    """Return the table overrides that the flow parameter `tables` describes."""
    overrides: dict[str, str | Source | TableSnapshot] = {}
    for name, entry in (tables or {}).items():
        if isinstance(entry, str):
            overrides[name] = entry
        elif entry.keys() == {_SNAPSHOT_KEY}:
            overrides[name] = TableSnapshot(Path(str(entry[_SNAPSHOT_KEY])))
        else:
            overrides[name] = _parse_source(name, entry)
    return overrides


def _parse_source(table_name: str, settings: dict[str, Any]) -> Source:
    """Return `settings` as a `Source`. An error names the table, and no line of the spec."""
    try:
        return validate_settings(Source, settings)
    except Mistake as error:
        raise UsageError(f'table "{table_name}": {error}') from None


def _convert_to_plain_data(value: Any) -> Any:
    """Return `value` with each mapping and each settings object as a dictionary."""
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {key: _convert_to_plain_data(item) for key, item in value.items()}
    return value
