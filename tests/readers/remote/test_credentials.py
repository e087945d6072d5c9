"""Test that credentials come only from placeholders, and are redacted."""

import os
import subprocess
import sys
from urllib.parse import quote, quote_plus

import pytest
from prefect_server import run_prefect_server

from foldloom.errors import SpecError
from foldloom.spec.placeholders import PlaceholderResolver
from foldloom.spec.schema import Source
from foldloom.spec.validation import validate_settings

LITERAL_CREDENTIALS = [
    {"database": "postgresql://shop:hunter2@db/shop"},
    {"database": "postgresql://shop@corp:a/hunter2@db/shop"},
    {"database": "postgresql://shop@db/shop?sslmode=require&password=hunter2"},
    {"database": "mssql+pyodbc:///?odbc_connect=UID%3Dshop%3BPWD%3Dhunter2"},
    "https://files/a.csv?sig=hunter2",
    {"storage_options": {"key": "${KEY}", "secret": "hunter2"}},
    {"storage_options": {"client_kwargs": {"aws_secret_access_key": "hunter2"}}},
    {"storage_options": {"headers": {"Authorization": "Bearer hunter2"}}},
]


@pytest.mark.parametrize("entry", LITERAL_CREDENTIALS)
def test_spec_validation_rejects_a_literal_credential_without_showing_it(entry):
    with pytest.raises(SpecError, match=r"Write \$\{NAME\}") as raised:
        validate_settings(Source, entry)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("entry", LITERAL_CREDENTIALS)
def test_source_rejects_a_literal_credential_without_showing_it(entry):
    with pytest.raises(ValueError, match="spells out") as raised:
        Source.model_validate(entry)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"database": "postgresql://${secret:user}:${secret:db}@db:5432/shop", "query": "SELECT 1"},
        {"database": "postgresql://shop@db/shop?sslkey=client.pem", "query": "SELECT 1"},
        "https://files:8000/me@2024.csv",
        "s3://shop/key=1/a.csv",
        {"path": "gs://shop/a.csv", "storage_options": {"token": "google_default"}},
    ],
)
def test_location_without_a_literal_credential_is_accepted(entry):
    assert validate_settings(Source, entry).needs_fetch


def test_password_inside_a_url_placeholder_is_redacted(monkeypatch):
    monkeypatch.setenv("URL", "postgresql://shop:abc@hunter2@db/shop")
    placeholders = PlaceholderResolver()
    assert placeholders.substitute_url("${URL}") == os.environ["URL"]
    assert placeholders.redact('no host "hunter2@db"') == 'no host "${URL}@db"'


def test_value_is_redacted_in_every_url_encoding(password):
    placeholders = PlaceholderResolver()
    placeholders.substitute("${SHOP_PASSWORD}")
    for encoded in (password, quote(password), quote(password, "@:?"), quote_plus(password)):
        assert placeholders.redact(f"<{encoded}>") == "<${SHOP_PASSWORD}>"


READ_SECRET_SCRIPT = """
import os, sys
import foldloom.flows.secrets
from foldloom.spec.schema import Source
from foldloom.readers.sources import open_table_input
from prefect.blocks.system import Secret

Secret(value=os.environ.pop("SHOP_PASSWORD")).save("shop-db")
for name in ("shop-db", "absent"):
    url = sys.argv[1].replace("SHOP_PASSWORD", f"secret:{name}")
    try:
        with open_table_input(Source(database=url, query="SELECT 1"), "orders") as files:
            print("fetched", len(files))
    except foldloom.Mistake as error:
        print(error)
"""


@pytest.mark.integration
def test_a_secret_is_read_from_a_prefect_server(postgres, tmp_path):
    with run_prefect_server(tmp_path / "prefect") as api_url:
        process = subprocess.run(
            [sys.executable, "-c", READ_SECRET_SCRIPT, postgres.url],
            env=os.environ | {"PREFECT_API_URL": api_url},
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert "fetched 1" in process.stdout, process.stdout + process.stderr
    assert 'has no Secret block "absent"' in process.stdout
    assert "hunter2" not in process.stdout + process.stderr
