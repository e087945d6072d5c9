"""Test the rendering of an execution plan."""

import re

import pytest

from foldloom.flows import plan

pytestmark = pytest.mark.integration


def parse_dot_nodes(text):
    """Return the identifiers and the colours of the nodes in `text`, both keyed by label."""
    nodes = re.findall(r'(n\d+) \[label="(.*)", fillcolor="(.*)"\]', text)
    identifiers = {label: identifier for identifier, label, _ in nodes}
    colours = {label: colour for _, label, colour in nodes}
    return identifiers, colours


def test_folds_share_a_node_and_transitive_edges_are_omitted(shop):
    text = shop.prepare_training_run().build_plan().render("dot")
    nodes, _ = parse_dot_nodes(text)
    assert f"  {nodes['features spending']} -> {nodes['fit trees (3)']}" in text.splitlines()
    assert f"  {nodes['load orders']} -> {nodes['fit trees (3)']}" not in text.splitlines()


def test_steps_to_compute_have_a_different_colour_than_cached_steps(shop):
    shop.train(until="features")
    _, colours = parse_dot_nodes(plan(shop.spec_yaml_path).render("dot"))
    assert colours["blend"] == colours["fit trees (3)"] != colours["features spending"]


def test_mermaid_labels_are_escaped(shop):
    shop.spec["features"]['a "b" <c>'] = shop.spec["features"].pop("topics")
    assert '["features a #34;b#34; #60;c#62;"]' in plan(shop.write()).render("mermaid")
