"""Import user code that is named as `module:Name`, and detect changes to its source."""

import ast
import functools
import importlib
import importlib.util
import sys
import sysconfig
import threading
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from foldloom.errors import SpecError, suggest_name
from foldloom.plugins.import_hook import register_user_packages
from foldloom.utils.hashing import hash_file

_digests_at_import: dict[str, dict[str, str]] = {}
_blocked_directories: set[Path] = set()
_import_lock = threading.RLock()


def hash_user_code(reference: str, code_directory: Path | None) -> dict[str, str]:
    """Return the digests of the user's files and the library versions that `reference` reaches.

    Modules are searched in `code_directory`, then on `sys.path`. Nothing is imported, so a saved
    model can verify a module before executing it.
    """
    package = _get_top_level_package(reference)
    digests: dict[str, str] = {}
    for name, path in _iterate_sources(package, code_directory, set()):
        digests[name] = hash_file(path) if path else get_library_version(name)
    return dict(sorted(digests.items()))


def find_user_source_files(reference: str, code_directory: Path) -> list[Path]:
    """Return the user's source files that `reference` reaches from `code_directory`."""
    package = _get_top_level_package(reference)
    return [path for _, path in _iterate_sources(package, code_directory, set()) if path]


def is_user_code_unchanged(name: str, digest: str, code_directory: Path | None) -> bool:
    """Return whether the entry `name` of `hash_user_code` still has the value `digest`."""
    return hash_user_code(name.partition("/")[0], code_directory).get(name) == digest


def block_imports_from(directory: Path) -> None:
    """Make `import_object` reject modules in `directory`, even if it is on `sys.path`."""
    _blocked_directories.add(directory.resolve())


def import_object(reference: str, code_directory: Path | None) -> Any:
    """Return the object that `reference` (`module:Name`) names, reloading edited modules.

    The module is searched in `code_directory`, then on `sys.path`, which is not modified.
    """
    module_name, _, attribute = reference.partition(":")
    package = _get_top_level_package(reference)
    with _import_lock:
        if ".__main__" in module_name or _is_blocked(package, code_directory):
            message = (
                f'"{module_name}" is not run: it is a __main__ module or is in a model directory.'
            )
            raise SpecError(message, token=reference)
        _unload_if_edited(package, code_directory)
        if code_directory is not None:
            register_user_packages(_list_user_packages(package, code_directory), code_directory)
        try:
            module = importlib.import_module(module_name)
        except Exception as error:
            message = f'cannot import "{module_name}": {type(error).__name__}: {error}'
            raise SpecError(message, token=reference) from error
    if not hasattr(module, attribute):
        public_names = [name for name in vars(module) if not name.startswith("_")]
        hint = suggest_name(attribute, public_names)
        message = f'module "{module_name}" has no "{attribute}". {hint}'
        raise SpecError(message, token=reference)
    return getattr(module, attribute)


@functools.cache
def get_library_version(name: str) -> str:
    """Return the version of the distribution or top-level package `name`, or "" if unknown."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        distributions = metadata.packages_distributions().get(name, [])
        return " ".join(sorted(metadata.version(distribution) for distribution in distributions))


def _get_top_level_package(reference: str) -> str:
    return reference.partition(":")[0].partition(".")[0]


def _is_blocked(package: str, code_directory: Path | None) -> bool:
    root = _find_package_root(package, code_directory)
    return root is not None and not _blocked_directories.isdisjoint(root.resolve().parents)


def _list_user_packages(package: str, code_directory: Path) -> set[str]:
    """Return the top-level names of the user's modules that `package` can reach."""
    sources = _iterate_sources(package, code_directory, set())
    return {_get_top_level_package(_to_module_name(name)) for name, path in sources if path}


def _to_module_name(relative_path: str) -> str:
    return relative_path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _unload_if_edited(package: str, code_directory: Path | None) -> None:
    digests = hash_user_code(package, code_directory)
    if _digests_at_import.get(package) == digests:
        return
    was_imported = package in _digests_at_import
    _digests_at_import[package] = digests
    for name, path in _iterate_sources(package, code_directory, set()):
        if path is None:
            continue
        # Bytecode is validated by size and mtime, which an edit within a second may not change.
        bytecode_path = Path(importlib.util.cache_from_source(str(path)))
        if bytecode_path.exists() and bytecode_path.stat().st_mtime < path.stat().st_mtime + 2:
            bytecode_path.unlink(missing_ok=True)
        if was_imported:
            sys.modules.pop(_to_module_name(name), None)
    importlib.invalidate_caches()


def _iterate_sources(
    package: str, code_directory: Path | None, visited: set[str]
) -> Iterator[tuple[str, Path | None]]:
    """Yield the name and path of each source file of `package` and of its transitive imports.

    An installed library is yielded once, with None as its path.
    """
    if package in visited or package in sys.stdlib_module_names or package in ("foldloom", ""):
        return
    visited.add(package)
    root = _find_package_root(package, code_directory)
    if root is None:
        return
    if _is_installed(root):
        yield package, None
        return
    paths = sorted(root.rglob("*.py")) if root.is_dir() else [root]
    for path in paths:
        yield path.relative_to(root.parent).as_posix(), path
        for imported in _iterate_imported_packages(path):
            yield from _iterate_sources(imported, code_directory, visited)


def _find_package_root(package: str, code_directory: Path | None) -> Path | None:
    """Return the file or directory that importing the top-level `package` would execute."""
    PathFinder.invalidate_caches()
    module_spec = None
    if code_directory and package:
        module_spec = PathFinder.find_spec(package, [str(code_directory)])
    if module_spec is None and package not in ("__main__", ""):
        module_spec = importlib.util.find_spec(package)
    if module_spec is None:
        return None
    return Path(next(iter(module_spec.submodule_search_locations or ()), module_spec.origin or ""))


def _is_installed(path: Path) -> bool:
    library_directories = ("site-packages", "dist-packages")
    if any(part in library_directories for part in path.parts):
        return True
    return path.is_relative_to(sysconfig.get_path("stdlib"))


def _iterate_imported_packages(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # the import will report the error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
