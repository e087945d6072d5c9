"""Expand the automatic feature blocks into the equivalent explicit blocks."""

from typing import Any

from foldloom.draft.names import make_unique_name
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.relational.auto import Auto
from foldloom.project.default_features import build_default_blocks
from foldloom.spec.schema import Spec


def expand_automatic_blocks(spec: Spec, rows: Rows) -> dict[str, dict[str, Any]]:
    """Return, by name, the settings of the blocks that `spec` would select for `rows`."""
    blocks: dict[str, dict[str, Any]] = {}
    expanded_names: dict[str, list[str]] = {}  # by automatic block
    for name, settings in build_default_blocks(spec).items():
        block = Block.build(settings)
        if isinstance(block, Auto):
            overrides = {"intermediate": True} if block.intermediate else {}
            expansion = {
                f"{name} {suffix}": block_settings | overrides
                for suffix, block_settings in block.select_block_settings(rows).items()
                if block_settings["kind"] not in ("columns", "join")
                or _has_output_columns(block_settings)
            }
        else:
            reads = [
                expanded_name
                for input_name in block.reads
                for expanded_name in expanded_names[input_name]
            ]
            expansion = {name: settings | {"reads": reads}} if reads else {}
        expanded_names[name] = []
        for preferred_name, block_settings in expansion.items():
            unique_name = make_unique_name(preferred_name, blocks)
            expanded_names[name].append(unique_name)
            blocks[unique_name] = block_settings
    return blocks


def _has_output_columns(block_settings: dict[str, Any]) -> bool:
    return bool(block_settings.get("columns") != [] or block_settings.get("calendar"))
