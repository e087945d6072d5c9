"""Checks with seeded mutations that any spec either compiles or raises an error with a message."""

import copy
import random
from pathlib import Path

import pytest
import yaml
from support import create_empty_tables

from foldloom import Mistake
from foldloom.pipeline.graphs.training import build_training_graph
from foldloom.project.project import ResolvedProject
from foldloom.spec.document import read_spec_document
from foldloom.spec.yaml_writer import format_yaml_setting

RECIPES = sorted((Path(__file__).parents[2] / "data").glob("*/*.yaml"))
EDGE_CASE_VALUES = [
    None, True, 0, -1, 2.5, 1e300, 10**30, "", " ", "no", "010", "1e-3", "a:b", ":", "a.b:", "\0",
    "é\n'\"", "${X}", "-3 days", "2024-13-45", [], {}, [[]], [None], [1, "a"], {"kind": None},
    {1: 2},
]  # fmt: skip


def iterate_entries(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_entries(value[key])


def mutate_spec(spec, generator):
    spec = copy.deepcopy(spec | {"holdout": 0.2, "search": {}})
    container, key = generator.choice(list(iterate_entries(spec)))
    other_container, other_key = generator.choice(list(iterate_entries(spec)))
    value = copy.deepcopy(
        generator.choice([generator.choice(EDGE_CASE_VALUES), other_container[other_key]])
    )
    if generator.random() < 0.7:
        container[key] = value
    elif isinstance(container, dict) and not isinstance(value, dict | list):
        container[value] = container.pop(key)
    else:
        del container[key]
    return spec


def try_compile_spec(path, tables):
    try:
        build_training_graph(ResolvedProject.open(path, tables))
    except Mistake as error:
        assert error.message  # noqa: PT017
        return False
    return True


@pytest.mark.integration
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_mutated_recipe_compiles_or_is_rejected(recipe, tmp_path):
    spec = read_spec_document(recipe).data
    generator = random.Random(recipe.parent.name)
    path = tmp_path / "s.yaml"
    tables = create_empty_tables(spec, tmp_path)
    outcomes = set()
    for _ in range(40):
        path.write_text(
            yaml.dump(mutate_spec(spec, generator), Dumper=yaml.CSafeDumper, sort_keys=False)
        )
        outcomes.add(try_compile_spec(path, tables))
    for _ in range(20):
        text = list(recipe.read_text())
        text[generator.randrange(len(text))] = generator.choice(
            [*":[]{}&*!|>'\"%@-?\t\n\0", "!!set ", "<<: "]
        )
        path.write_text("".join(text))
        outcomes.add(try_compile_spec(path, tables))
    assert outcomes == {True, False}


@pytest.mark.parametrize("value", EDGE_CASE_VALUES[:-1], ids=repr)
def test_formatted_setting_round_trips(value, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "\n".join(format_yaml_setting("key", {"inner": [value]})), encoding="utf-8"
    )
    assert read_spec_document(tmp_path / "s.yaml").data == {"key": {"inner": [value]}}
