"""Convert a spec's name to Prefect identifiers. Different names give different identifiers."""

import hashlib
import re

from foldloom.utils.slugs import slugify

_MAX_READABLE_CHARACTERS = 60
# Prefect rejects the first five, and its client does not escape the others in a URL.
_UNUSABLE_IN_DEPLOYMENT_NAME = re.compile(r"[/%&<>?#\\]")


def build_artifact_key(spec_name: str) -> str:
    """Return `spec_name` as an artifact key: lower-case ASCII letters, digits and dashes.

    A name that has to change for that gets a digest of itself as a suffix.
    """
    slug = slugify(spec_name.lower(), "a-z0-9")
    if slug == spec_name:
        return spec_name
    digest = hashlib.sha256(spec_name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{slug[:_MAX_READABLE_CHARACTERS] or 'spec'}-{digest}"


def build_deployment_prefix(spec_name: str) -> str:
    """Return `spec_name` itself if a deployment's name can hold it, otherwise its key."""
    is_usable = spec_name.isprintable() and not _UNUSABLE_IN_DEPLOYMENT_NAME.search(spec_name)
    return spec_name if is_usable else build_artifact_key(spec_name)
