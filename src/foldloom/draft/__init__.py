"""Draft a spec from a directory of data files."""

from foldloom.draft.spec import draft_spec
from foldloom.draft.text import Draft

__all__ = ["Draft", "draft_spec"]
