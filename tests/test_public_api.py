"""Test that the Python API is discoverable, matches docs/api.md and has no import side effects."""

import dataclasses
import importlib.metadata
import inspect
import os
import re
import subprocess
import sys
import typing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import foldloom

API_REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
EXPORTS = {name: getattr(foldloom, name) for name in foldloom.__all__}
CLASSES = {name: value for name, value in EXPORTS.items() if isinstance(value, type)}
# The names that annotations use under TYPE_CHECKING.
DEFERRED_NAMES = {"pd": pd, "pa": pa, **CLASSES}

IMPORT_EVERYTHING = """
import os, sys
environment, path = dict(os.environ), list(sys.path)
import foldloom, foldloom.flows
from foldloom import *
from foldloom.flows import *
assert dict(os.environ) == environment, set(os.environ.items()) ^ set(environment.items())
assert sys.path == path
assert "prefect" not in sys.modules
"""

IMPORT_FLOW_MODULE = """
import importlib, os, sys

def exit_at_prefect_import(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "prefect":
        os._exit(0 if os.environ.get("DO_NOT_TRACK") == "1" else 1)

sys.addaudithook(exit_at_prefect_import)
importlib.import_module(sys.argv[1])
sys.exit("Prefect was not imported")
"""


def get_documented_members(class_name):
    row = re.search(rf"^\| `{class_name}` \|([^|]*)\|", API_REFERENCE, re.MULTILINE)
    assert row, f"docs/api.md has no row for {class_name}"
    return re.findall(r"`(\w+)`", row[1])


def get_member_types(cls, name):
    """Return the annotations of the method, property or attribute `name` of `cls`."""
    if name in getattr(cls, "model_fields", {}):
        return [cls.model_fields[name].annotation]
    member = inspect.getattr_static(cls, name, None)
    for attribute in ("fget", "func", "__func__"):  # property, cached_property, classmethod
        member = getattr(member, attribute, member)
    if inspect.isfunction(member):
        return list(typing.get_type_hints(member, localns=DEFERRED_NAMES).values())
    if dataclasses.is_dataclass(cls):
        return [typing.get_type_hints(cls, localns=DEFERRED_NAMES)[name]]
    assert member is not None or name in cls.__init__.__code__.co_names, (cls, name)
    return []


def find_foldloom_classes(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("foldloom"):
        yield annotation
    arguments = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    for argument in arguments:
        yield from find_foldloom_classes(argument)


def run_without_telemetry_variables(script, *arguments):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "PREFECT_HOME" or not name.startswith(("PREFECT_", "DO_NOT_TRACK"))
    }
    subprocess.run([sys.executable, "-c", script, *arguments], env=environment, check=True)


@pytest.mark.parametrize("module", [foldloom, foldloom.flows])
def test_dir_lists_every_export(module):
    assert set(module.__all__) <= set(dir(module))


def test_version_is_the_installed_release():
    assert foldloom.__version__ == importlib.metadata.version("foldloom")


def test_every_error_class_is_exported():
    error_classes = {foldloom.Mistake, *foldloom.Mistake.__subclasses__(), foldloom.StepFailed}
    public_classes = {cls for cls in error_classes if cls.__module__ == "foldloom.errors"}
    assert public_classes <= set(CLASSES.values())


def test_every_type_in_a_public_signature_is_exported():
    functions = [getattr(foldloom.flows, name) for name in foldloom.flows.__all__]
    annotations = []
    for function in [*functions, foldloom.load_model]:
        annotations += typing.get_type_hints(function, localns=DEFERRED_NAMES).values()
    for class_name, cls in CLASSES.items():
        for member_name in get_documented_members(class_name):
            annotations += get_member_types(cls, member_name)
    used_classes = set(find_foldloom_classes(annotations))
    assert foldloom.TrainingResult in used_classes
    assert used_classes - set(CLASSES.values()) == set()


@pytest.mark.parametrize("name", foldloom.flows.__all__)
def test_the_reference_lists_the_parameters_of_each_function(name):
    documented = re.search(rf"\| `flows\.{name}\((.*?)\)`", API_REFERENCE)[1]
    signature = inspect.signature(getattr(foldloom.flows, name))
    assert re.findall(r"\w+", documented) == list(signature.parameters)


@pytest.mark.integration
def test_importing_the_api_changes_neither_the_environment_nor_sys_path():
    run_without_telemetry_variables(IMPORT_EVERYTHING)


@pytest.mark.integration
@pytest.mark.parametrize("module_name", ["training", "experiments", "scoring", "monitoring"])
def test_a_flow_module_disables_telemetry_before_it_imports_prefect(module_name):
    run_without_telemetry_variables(IMPORT_FLOW_MODULE, f"foldloom.flows.{module_name}")
