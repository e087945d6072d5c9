"""Finding the configured API URL, and importing Prefect only where necessary."""

import pytest
from python_scripts import run_script

pytestmark = pytest.mark.integration

URL = "http://127.0.0.1:1/api"  # only read back, never contacted
PROFILES = f'[profiles.plain]\n[profiles.team]\nPREFECT_API_URL = "{URL}"'
PRINT_API_URL = """
import sys
from foldloom.flows.server.settings import get_configured_api_url
print(get_configured_api_url(), "prefect" in sys.modules)
"""


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("pyproject.toml", '[project.urls]\napi = "url"', "None False"),
        ("profiles.toml", 'active = "plain"\n[profiles.plain]', "None False"),
        ("profiles.toml", f'active = "plain"\n{PROFILES}', "None True"),
        ("profiles.toml", f'active = "team"\n{PROFILES}', f"{URL} True"),
        ("prefect.toml", f'[api]\nurl = "{URL}"', f"{URL} True"),
        ("pyproject.toml", f'[tool.prefect]\napi.url = "{URL}"', f"{URL} True"),
        (".env", f"PREFECT_API_URL={URL}", f"{URL} True"),
    ],
    ids=["unrelated", "no url", "inactive", "profile", "prefect.toml", "pyproject.toml", ".env"],
)
def test_api_url_from_a_file(tmp_path, file, text, expected):
    (tmp_path / file).write_text(text)
    assert run_script(PRINT_API_URL, tmp_path) == expected


def test_api_url_from_the_environment_does_not_import_prefect(tmp_path):
    assert run_script(PRINT_API_URL, tmp_path, PREFECT_API_URL=URL) == f"{URL} False"


def test_api_url_from_a_settings_context(tmp_path):
    code = f"""
from foldloom.flows.server.settings import get_configured_api_url, disable_telemetry
disable_telemetry()
from prefect.settings import temporary_settings
with temporary_settings({{"api.url": "{URL}"}}):
    print(get_configured_api_url())
"""
    assert run_script(code, tmp_path) == URL
