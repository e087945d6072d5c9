"""Serialisation of fitted estimators with skops, and the allowlist of types that it loads."""

import importlib
import logging
import warnings
from typing import Any

from foldloom.errors import DataError, Mistake, SpecError
from foldloom.models.params.estimators import get_package_name
from foldloom.models.skops_archive import canonicalize_archive
from foldloom.plugins.importing import get_library_version
from foldloom.store.state import State

log = logging.getLogger("foldloom")

_ESTIMATOR_KEY = "estimator.skops"
# In addition to skops's defaults. Not all of NumPy and SciPy, where some classes write files.
_TRUSTED_PREFIXES = (
    "collections.OrderedDict",
    "numpy.dtype",
    "numpy.dtypes",
    "numpy.random",
    "scipy.interpolate",
    "scipy.sparse",
    "scipy.spatial",
    "sklearn",
)
_FORBIDDEN_MODULE_NAMES = {"__main__", "_testing", "conftest", "externals", "testing", "tests"}


def serialize_estimator(estimator: Any, estimator_class: type) -> State:
    """Return a state with `estimator` and the library versions that `estimator_class` uses."""
    import skops.io

    try:
        data = skops.io.dumps(estimator)
    except Exception as error:
        raise SpecError(
            f"{estimator_class.__name__} cannot be saved without pickle: {error}"
        ) from error
    return {
        _ESTIMATOR_KEY: canonicalize_archive(data),
        "versions": _get_library_versions(estimator_class),
    }


def deserialize_estimator(state: State, estimator_class: type) -> Any:
    """Load the estimator in `state`, or raise `DataError` if it has an untrusted type.

    `estimator_class` is the class in the spec. The classes of its package are trusted too.
    """
    import skops.io
    from sklearn.exceptions import InconsistentVersionWarning

    installed_versions = _get_library_versions(estimator_class)
    mismatches = " and ".join(
        f"{name} {version} (installed: {installed_versions.get(name)})"
        for name, version in state["versions"].items()
        if installed_versions.get(name) != version
    )
    try:
        types = skops.io.get_untrusted_types(data=state[_ESTIMATOR_KEY])
        for name in types:
            if not _is_trusted(name, get_package_name(estimator_class)):
                raise DataError(
                    f'the saved {estimator_class.__name__} holds "{name}", which is not a class of '
                    "scikit-learn or of the estimator's own package, so it is not loaded."
                )
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            estimator = skops.io.loads(state[_ESTIMATOR_KEY], trusted=types)
    except Exception as error:
        if isinstance(error, Mistake) and not mismatches:
            raise
        remedy = f"It needs {mismatches}." if mismatches else "Its file may be corrupt."
        raise DataError(
            f"the saved {estimator_class.__name__} cannot be opened ({error}). {remedy}"
        ) from error
    if mismatches:
        log.warning(
            "%s was saved with %s, and may predict differently.",
            estimator_class.__name__,
            mismatches,
        )
    return estimator


def _is_trusted(name: str, estimator_package: str) -> bool:
    """Accept only classes, and only under their defining module, which excludes re-exports."""
    module, _, attribute = name.rpartition(".")
    has_trusted_prefix = any(
        f"{name}.".startswith(f"{prefix}.") for prefix in (*_TRUSTED_PREFIXES, estimator_package)
    )
    if not has_trusted_prefix or not module or _FORBIDDEN_MODULE_NAMES & set(module.split(".")):
        return False
    member = getattr(importlib.import_module(module), attribute, None)
    return isinstance(member, type) and member.__module__ == module


def _get_library_versions(estimator_class: type) -> dict[str, str]:
    libraries = {"scikit-learn", "skops", get_package_name(estimator_class)} - {"sklearn"}
    return {name: version for name in sorted(libraries) if (version := get_library_version(name))}
