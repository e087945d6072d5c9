"""Test that the tasks correspond one to one to the operations of the graph."""

import importlib
import pkgutil

import foldloom.pipeline.steps
from foldloom.engine.operation import Operation
from foldloom.tasks.registry import TASKS_BY_OPERATION


def find_operations():
    package = foldloom.pipeline.steps
    for module_info in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        for value in vars(importlib.import_module(module_info.name)).values():
            is_operation = isinstance(value, type) and issubclass(value, Operation)
            if is_operation and value.run is not Operation.run:
                yield value


def test_every_operation_has_a_task():
    assert set(TASKS_BY_OPERATION) == set(find_operations())


def test_each_task_has_a_distinct_name():
    assert len({task.name for task in TASKS_BY_OPERATION.values()}) == len(TASKS_BY_OPERATION)


def test_each_task_has_a_description():
    assert all(task.description for task in TASKS_BY_OPERATION.values())
