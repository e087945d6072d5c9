"""User code is imported from the spec's directory, which does not stay on `sys.path`."""

import importlib.util
import sys
from uuid import uuid4

import joblib
import pandas as pd
import pytest

from foldloom.plugins.import_hook import extend_import_path
from foldloom.plugins.importing import hash_user_code, import_object

LAZY_BLOCK = """
from foldloom import Block, Matrix

class Age(Block):
    def transform(self, rows, state):
        from lazy_block_sibling import square
        return Matrix.of({"age squared": square(rows.numbers("age"))}, len(rows))
"""


@pytest.fixture
def write_module(tmp_path):
    """Write modules with unique names, because `sys.modules` outlives a test."""

    def write_source(source, name=None):
        name = name or f"module_{uuid4().hex}"
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        return name

    return write_source


def test_import_object_leaves_sys_path_unchanged(tmp_path, write_module):
    sibling = write_module("VALUE = 1")
    plugin = write_module(f"from {sibling} import VALUE")
    path_before = list(sys.path)
    assert import_object(f"{plugin}:VALUE", tmp_path) == 1
    assert sys.path == path_before


@pytest.mark.parametrize("expression", ["__import__('{}')", "importlib.import_module('{}')"])
def test_a_plugin_can_import_a_sibling_dynamically(tmp_path, write_module, expression):
    sibling = write_module("VALUE = 2")
    plugin = write_module(f"import importlib\ndef get(): return {expression.format(sibling)}.VALUE")
    assert import_object(f"{plugin}:get", tmp_path)() == 2


def test_a_plugin_can_import_a_namespace_package_lazily(tmp_path, write_module):
    sibling = write_module("VALUE = 3", f"package_{uuid4().hex}.values")
    plugin = write_module(f"def get():\n    from {sibling} import VALUE\n    return VALUE")
    assert import_object(f"{plugin}:get", tmp_path)() == 3


def test_other_code_cannot_import_from_the_plugin_directory(tmp_path, write_module):
    unrelated = write_module("")
    import_object(f"{write_module('VALUE = 4')}:VALUE", tmp_path)
    assert importlib.util.find_spec(unrelated) is None


def test_an_edited_sibling_is_reloaded(tmp_path, write_module):
    sibling = write_module("VALUE = 5")
    plugin = write_module(f"def get():\n    import {sibling}\n    return {sibling}.VALUE")
    assert import_object(f"{plugin}:get", tmp_path)() == 5
    write_module("VALUE = 6", sibling)
    assert import_object(f"{plugin}:get", tmp_path)() == 6


def test_an_imported_plugin_has_the_same_digests_without_its_directory(tmp_path, write_module):
    plugin = write_module(f"def get():\n    import {write_module('')}")
    import_object(f"{plugin}:get", tmp_path)
    assert hash_user_code(plugin, None) == hash_user_code(plugin, tmp_path)


@pytest.mark.integration
def test_extend_import_path_reaches_spawned_processes_and_is_undone(tmp_path, write_module):
    function = import_object(f"{write_module('def get(): return 7')}:get", tmp_path)
    path_before = list(sys.path)
    with extend_import_path(tmp_path), joblib.externals.loky.ProcessPoolExecutor(1) as executor:
        assert executor.submit(function).result(timeout=120) == 7
    assert sys.path == path_before


@pytest.mark.integration
def test_a_lazy_import_works_in_workers_and_in_a_saved_model(shop):
    shop.spec["features"] = {"age": {"kind": "lazy_block:Age"}}
    del shop.spec["models"]["trees"]
    directory = shop.write().parent
    (directory / "lazy_block.py").write_text(LAZY_BLOCK)
    (directory / "lazy_block_sibling.py").write_text("def square(values): return values**2")
    expected = shop.train().predictions
    assert str(directory) not in sys.path

    completed = shop.run_cli_command("predict", "out/model", "--rows", "test.csv", "--out", "p.csv")
    assert completed.returncode == 0, completed.stderr
    pd.testing.assert_frame_equal(pd.read_csv(directory / "p.csv"), expected)
