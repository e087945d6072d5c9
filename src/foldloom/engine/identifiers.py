"""Identify steps and their inputs. Display names are derived from these and are never parsed."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property


@dataclass(frozen=True)
class StepId:
    """Identify a step within a graph.

    Args:
        kind: What the step does. Its value starts the step's name.
        component: The table, block or model that the step belongs to, if any.
        split: The split, or the subset of splits, that the step is limited to, if any.
        argument: Distinguishes steps of one kind that belong to no component.
        is_for_test_rows: Whether the step applies a fitted component to the test rows.
        variant: The label of the graph variant that added the step, such as "seed 2".
    """

    kind: StrEnum
    component: str = ""
    split: str = ""
    argument: str = ""
    is_for_test_rows: bool = False
    variant: str = ""

    @property
    def base_name(self) -> str:
        """Return the name that all splits and variants of the step share, such as "fit xgb"."""
        return " ".join(filter(None, [self.kind.value, self.component, self.argument]))

    @cached_property
    def name(self) -> str:
        """Return the display name, such as "fit xgb, fold 3". It is unique within a graph."""
        rows = "test rows" if self.is_for_test_rows else ""
        return ", ".join(filter(None, [self.base_name, self.split, rows, self.variant]))


@dataclass(frozen=True)
class GroupedRole:
    """Identify one of a variable number of inputs of the same kind, such as a step's tables.

    Args:
        group: The kind of input.
        name: The member of `group`, such as the name of a table.
        qualifier: Distinguishes several inputs with the same `name`, such as a model's folds.
    """

    group: StrEnum
    name: str
    qualifier: str = ""

    def __str__(self) -> str:
        label = f"{self.group.value} {self.name}"
        return f"{label}, {self.qualifier}" if self.qualifier else label


# The key by which an operation accesses one of its inputs. A single input has a plain name.
InputRole = str | GroupedRole
