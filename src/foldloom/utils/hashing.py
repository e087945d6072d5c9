"""Compute digests of files, JSON data and foldloom's source code."""

import functools
import json
from pathlib import Path
from typing import Any

import xxhash


def hash_file(path: Path) -> str:
    """Return the digest of the bytes in `path`.

    It is never cached by size and mtime, which can stay equal while the contents change.
    """
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def hash_bytes(data: bytes) -> str:
    """Return the XXH3 128-bit digest of `data` in hexadecimal."""
    return xxhash.xxh3_128_hexdigest(data)


def hash_json(value: Any) -> str:
    """Return the digest of `value` serialized as JSON. The order of keys matters."""
    return hash_bytes(json.dumps(value).encode())


@functools.cache
def hash_library_code() -> str:
    """Return one digest of the whole library, so that a cache key misses no called function."""
    root = Path(__file__).parents[1]
    sources = sorted(path for pattern in ("*.py", "*.jinja") for path in root.rglob(pattern))
    return hash_json({path.relative_to(root).as_posix(): hash_file(path) for path in sources})
