"""Convert names to slugs for directory names and identifiers."""

import re


def slugify(
    name: str, allowed_characters: str, max_length: int | None = None, *, strip_dashes: bool = True
) -> str:
    """Return `name` with each run of disallowed characters replaced by one dash.

    Different names can give the same slug. Append a digest where they must stay distinct.

    Args:
        name: The text to convert.
        allowed_characters: The body of a regular expression character class, such as `a-z0-9`.
        max_length: The length to which the result is truncated, after dashes are stripped.
        strip_dashes: Whether to remove leading and trailing dashes.
    """
    slug = re.sub(f"[^{allowed_characters}]+", "-", name)
    if strip_dashes:
        slug = slug.strip("-")
    return slug[:max_length]
