"""The base class of blocks and models, whose `kind` names a built-in or a user's class."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from foldloom.errors import Mistake, SpecError, SpecPath, suggest_name
from foldloom.plugins.importing import hash_user_code, import_object
from foldloom.spec.base import Settings
from foldloom.spec.validation import validate_settings


class Component(Settings):
    """The validated settings of a block or a model, with a `kind` that selects its class."""

    # Distributions whose versions are part of the cache key, beyond those that every step uses.
    libraries: ClassVar[tuple[str, ...]] = ()

    kind: str = ""

    @classmethod
    def get_registry(cls) -> Mapping[str, str]:
        """Return the `module:Class` reference of each built-in kind."""
        raise NotImplementedError

    @classmethod
    def build(
        cls,
        settings: Mapping[str, Any],
        code_directory: Path | None = None,
        spec_path: SpecPath = (),
    ) -> Self:
        """Return an instance of the class that `settings["kind"]` names.

        A user's class is imported from `code_directory`. `spec_path` is the path of the entry in a
        spec, and such an entry must also pass `check_entry`. Settings without a path come from
        `dump_settings`, possibly that of an earlier release.
        """
        kind = str(settings["kind"])
        if kind in cls.get_registry():
            module, _, name = cls.get_registry()[kind].partition(":")
            component_class = getattr(importlib.import_module(module), name)
        elif ":" in kind:
            component_class, settings = cls._resolve_user_class(
                import_object(kind, code_directory), settings
            )
        else:
            message = f'unknown kind of {cls.__name__.lower()} "{kind}". '
            raise SpecError(message + suggest_name(kind, cls.get_registry()), (*spec_path, "kind"))
        component: Self = validate_settings(component_class, dict(settings), spec_path)
        if not spec_path:
            return component
        try:
            return component.check_entry(code_directory)
        except Mistake as error:
            # Unlike `annotate_errors`, this extends a path that is already set.
            error.spec_path = (*spec_path, *error.spec_path)
            error.add_context(f"{'.'.join(map(str, error.spec_path))}: ")
            raise

    def check_entry(self, code_directory: Path | None) -> Self:
        """Validate settings that only training uses, and return them in canonical form.

        A saved model skips this, so a stricter rule never stops it from loading. User code is
        imported from `code_directory`. The `spec_path` of an error raised here is relative to the
        entry.
        """
        return self

    @classmethod
    def _resolve_user_class(
        cls, user_object: Any, settings: Mapping[str, Any]
    ) -> tuple[type[Self], Mapping[str, Any]]:
        """Return the class and the settings for a `kind` that resolves to `user_object`."""
        if not (isinstance(user_object, type) and issubclass(user_object, cls)):
            message = f'"{settings["kind"]}" must be a subclass of foldloom.{cls.__name__}.'
            raise SpecError(message, token=settings["kind"])
        return user_object, settings

    def dump_settings(self) -> dict[str, Any]:
        """Return all settings as JSON data, defaults included, in the form that `build` takes."""
        return self.model_dump(mode="json")

    def get_user_code_references(self) -> list[str]:
        """Return the `module:Name` references to user code in the settings."""
        return [self.kind] if ":" in self.kind else []

    def hash_referenced_code(self, code_directory: Path | None) -> dict[str, str]:
        """Return `hash_user_code` of all references, resolved from `code_directory`."""
        digests: dict[str, str] = {}
        for reference in self.get_user_code_references():
            digests |= hash_user_code(reference, code_directory)
        return digests
