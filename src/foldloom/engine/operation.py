"""Define the interface between the engine and the code that a step runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from foldloom.engine.identifiers import GroupedRole, InputRole
from foldloom.spec.base import Settings

FilesByName = Mapping[str, Path]


class StepMetadata(BaseModel):
    """Describe the result of a step. It is stored as JSON and is never part of a cache key.

    Operations that report more return a subclass.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    summary: str
    notes: list[str] = []  # warnings for the user
    size_bytes: int = 0  # of the outputs in memory; sizes the reservations of dependent steps
    seconds: float = 0.0  # an operation sets the time of earlier work; the executor adds the rest


@dataclass(frozen=True)
class StepContext:
    """Hold the inputs and resources of one call of `Operation.run`."""

    inputs: Mapping[InputRole, FilesByName]
    input_metadata: Mapping[InputRole, StepMetadata]  # for display only
    source_files: tuple[Path, ...]
    output_directory: Path  # every file written here becomes an output
    code_directory: Path  # where the user's modules are imported from
    thread_count: int
    forwarded_files: dict[str, Path] = field(default_factory=dict)  # inputs that are outputs too

    def list_roles(self, group: StrEnum) -> list[GroupedRole]:
        """Return the roles of the inputs in `group`, in the order of the step's inputs."""
        return [
            role for role in self.inputs if isinstance(role, GroupedRole) and role.group == group
        ]

    def get_input_group(self, group: StrEnum) -> dict[str, FilesByName]:
        """Return the files of each input in `group`, keyed by the name of its role."""
        return {role.name: self.inputs[role] for role in self.list_roles(group)}


class Operation(Settings):
    """Compute a step. The outputs may depend only on the fields and on the context's files."""

    def run(self, context: StepContext) -> StepMetadata:
        """Write the outputs to `context.output_directory`, and return their metadata."""
        raise NotImplementedError
