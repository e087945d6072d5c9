"""Blocks that use labels: target encoding, model features and feature selection."""
