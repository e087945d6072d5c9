"""Tokenize names, and make names that a spec accepts."""

import re
from collections.abc import Collection


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lower-case words: `driverId` and `DRIVER_ID` give driver and id."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return re.findall(r"[^\W_]+", separated.casefold())


def make_unique_name(preferred_name: str, used_names: Collection[str]) -> str:
    """Return `preferred_name` without commas and slashes, numbered if it is in `used_names`."""
    base_name = " ".join(re.sub("[,/]", " ", preferred_name).split()) or "table"
    name = base_name
    number = 1
    while name in used_names:
        number += 1
        name = f"{base_name} {number}"
    return name
