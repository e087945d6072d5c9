"""Read and set Prefect's settings without importing it, which takes over a second."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TELEMETRY_OPT_OUT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
# Deliberately broad: a false positive costs only the import of Prefect.
_API_URL_PATTERN = re.compile(r"prefect_api_url|profiles_path|\bapi\b[\s\S]*\burl\b", re.IGNORECASE)


def disable_telemetry() -> None:
    """Turn Prefect's telemetry off unless the user set it. Call before importing Prefect."""
    for name, value in _TELEMETRY_OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)


def get_configured_api_url() -> str | None:
    """Return the API URL in Prefect's settings, or None if the user configured none."""
    if "prefect" not in sys.modules:
        if url := os.environ.get("PREFECT_API_URL"):
            return url
        if not any(_API_URL_PATTERN.search(text) for text in _read_settings_files()):
            return None
        disable_telemetry()
    from prefect.settings import get_current_settings

    return get_current_settings().api.url or None


def _read_settings_files() -> Iterator[str]:
    """Yield the text of each file from which Prefect may read settings."""
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    for path in (profiles, Path("prefect.toml"), Path(".env"), Path("pyproject.toml")):
        with suppress(OSError):
            text = path.read_text(encoding="utf-8", errors="replace")
            if path.name != "pyproject.toml" or re.search(r"tool\.\W?prefect|\[tool\]", text):
                yield text
