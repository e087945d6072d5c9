"""The commands for the model registry."""

from typing import Annotated

import typer

from foldloom.cli.options import SpecArgument

_PROMOTION_SOURCES = {
    "promote": "foldloom promote",
    "rollback": "foldloom rollback",
    "gate": "the gate",
}


def list_versions(spec: SpecArgument) -> None:
    """List the versions in the model registry. An asterisk marks the current one."""
    from foldloom.versions.spec_file import SpecFile

    registry = SpecFile.read(spec).model_registry
    model_versions = registry.read_versions()
    current_number = registry.get_current_version_number()
    promotions = registry.read_promotions()
    for number, version in model_versions.items():
        marker = "*" if number == current_number else " "
        score = "unknown" if version.score is None else f"{version.score:.5g}"
        gate_status = "passed" if version.passed else "refused"
        events = "".join(
            f" [made current by {_PROMOTION_SOURCES[promotion.source]} at {promotion.time}"
            f"{promotion.reason and ': '}{promotion.reason}]"
            for promotion in promotions
            if promotion.version == number
        )
        print(
            f"{marker} {number:>3}  {version.time}  {version.metric} {score}  "
            f"{gate_status}: {version.reason}{events}"
        )
    if model_versions:
        print(f"The versions are in {registry.directory}")
    else:
        print(f"No versions in {registry.directory}")


def promote_version(
    spec: SpecArgument,
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="Default: the newest version.")
    ] = None,
) -> None:
    """Make a model version the current one, whatever the gate decided."""
    from foldloom.versions.spec_file import SpecFile

    registry = SpecFile.read(spec).model_registry
    previous_number = registry.get_current_version_number()
    number = registry.promote(version)
    print(
        f"Version {number} is {'already' if number == previous_number else 'now'} the current one."
    )


def roll_back_version(
    spec: SpecArgument,
    version: Annotated[
        int | None,
        typer.Argument(metavar="[VERSION]", help="Default: the previously current version."),
    ] = None,
) -> None:
    """Roll back: make another model version the current one."""
    from foldloom.versions.spec_file import SpecFile

    number = SpecFile.read(spec).model_registry.roll_back(version)
    print(f"Version {number} is now the current one.")
