"""Make the modules next to a spec importable without leaving their directory on `sys.path`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType


class _UserModuleFinder:
    """A meta path finder that searches a spec's directory first, on behalf of user code only.

    It applies to the registered packages, and to every import that is executed while one of
    their functions is on the call stack, which covers lazy and dynamic imports of siblings.
    """

    def __init__(self) -> None:
        self.directory_by_package: dict[str, Path] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:  # a submodule, which is located through its package's `__path__`
            return None
        directory = self._find_caller_directory() or self.directory_by_package.get(name)
        if directory is None:
            return None
        # With `sys.path` appended, a data directory does not shadow a library of the same name.
        spec = PathFinder.find_spec(name, [str(directory), *sys.path])
        if spec is None:
            return None
        locations = list(spec.submodule_search_locations or ())
        if locations:  # or a namespace package would recompute them from `sys.path`
            spec.submodule_search_locations = locations
        root = locations[0] if locations else spec.origin
        if root and Path(root).parent == directory:
            self.directory_by_package[name] = directory
        return spec

    def _find_caller_directory(self) -> Path | None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package in self.directory_by_package:
                return self.directory_by_package[package]
            frame = frame.f_back
        return None


_finder = _UserModuleFinder()


def register_user_packages(packages: Iterable[str], directory: Path) -> None:
    """Search `directory` first for the top-level `packages` and for the modules they import."""
    _finder.directory_by_package.update(dict.fromkeys(packages, directory.absolute()))
    if _finder not in sys.meta_path:
        # Built-in and frozen modules keep their precedence, as they do over `sys.path`.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _finder)


@contextmanager
def extend_import_path(directory: Path | None) -> Iterator[None]:
    """Put `directory`, if any, first on `sys.path` for the duration of the block.

    Processes that user code spawns (joblib, multiprocessing) inherit `sys.path` but not the
    import hook, and need it to unpickle the user's functions.
    """
    if directory is None:
        yield
        return
    entry = str(directory)
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # user code has removed it
            sys.path.remove(entry)
