"""Test which fetch errors are retried, and how they are reported."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from foldloom.errors import DataError, SpecError, StepFailed, is_transient
from foldloom.project.project import ResolvedProject

pytestmark = pytest.mark.integration


@pytest.fixture
def http_endpoint():
    """Yield a URL, and a list of the HTTP statuses for its next requests."""
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses[0] if statuses else 200)
            self.send_header("Content-Length", "4")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"a\n1\n")
            del statuses[:1]

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/a.csv?token=${{SHOP_PASSWORD}}", statuses
        server.shutdown()


def test_server_errors_are_retried(http_endpoint, read_source, caplog):
    url, statuses = http_endpoint
    statuses += [503, 500]
    assert read_source(path=url).to_pydict() == {"a": [1]}
    assert caplog.text.count("Retrying in") == 2
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(("status", "message"), [(404, "no such file"), (403, "Forbidden")])
def test_client_errors_are_not_retried(http_endpoint, read_source, caplog, status, message):
    url, statuses = http_endpoint
    statuses += [status]
    with pytest.raises(DataError, match=message) as raised:
        read_source(path=url)
    assert "Retrying in" not in caplog.text
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("backend", ["postgres", "http", "s3"])
def test_refused_connection_fails_after_all_retries(
    backend, request, closed_port, read_source, caplog, monkeypatch
):
    host = f"127.0.0.1:{closed_port}"
    if backend == "postgres":
        url = f"postgresql://shop:${{SHOP_PASSWORD}}@{host}/shop"
        settings = {"database": url, "query": "SELECT 1"}
    elif backend == "http":
        settings = {"path": f"http://{host}/a.csv"}
    else:
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        storage_options = request.getfixturevalue("s3").options | {
            "endpoint_url": f"http://{host}",
            "config_kwargs": {"retries": {"max_attempts": 0}},
        }
        settings = {"path": "s3://shop/a.csv", "storage_options": storage_options}
    with pytest.raises(StepFailed, match=r'table "orders".*Failed after 3 attempts') as raised:
        read_source(**settings)
    assert caplog.text.count("Retrying in") == 2
    assert not is_transient(raised.value)  # an enclosing retry must not multiply the attempts
    assert_no_password_in_chain(raised.value)


def assert_no_password_in_chain(error):
    while error:
        assert "hunter2" not in repr(error)
        error = error.__context__


@pytest.fixture
def assert_permanent_failure(shop, caplog, monkeypatch):
    """Return a check that a table fails without retries, with its spec line and no password."""
    monkeypatch.setenv("WRONG", "hunter2-wrong")

    def assert_permanent_failure(settings, message):
        shop.spec["tables"]["products"] = settings
        with pytest.raises(DataError, match=r'^spec.yaml:\d+: table "products"') as raised:
            ResolvedProject.open(shop.write())
        assert message in str(raised.value)
        assert_no_password_in_chain(raised.value)
        assert "Retrying in" not in caplog.text

    return assert_permanent_failure


@pytest.mark.parametrize(
    ("password_variable", "query", "message"),
    [
        ("WRONG", "SELECT 1", "authentication"),
        ("UNSET", "SELECT 1", "UNSET is not set"),
        ("SHOP_PASSWORD", "SELECT * FROM absent", '"absent" does not exist'),
        ("SHOP_PASSWORD", "SELECT '${WRONG}'::int", "${WRONG}"),
    ],
)
def test_postgres_error_is_permanent(
    postgres, assert_permanent_failure, password_variable, query, message
):
    url = postgres.url.replace("SHOP_PASSWORD", password_variable)
    assert_permanent_failure({"database": url, "query": query}, message)


@pytest.mark.parametrize(
    ("query", "message"), [("SELEC 1", "syntax error"), ("SELECT 1 AS a, 2 AS a", '"a"')]
)
def test_invalid_sqlite_query_is_permanent(sqlite, assert_permanent_failure, query, message):
    assert_permanent_failure({"database": sqlite.url, "query": query}, message)


def test_missing_sqlite_file_is_not_created(shop, assert_permanent_failure):
    settings = {"database": "sqlite:///absent.db", "query": "SELECT 1"}
    assert_permanent_failure(settings, "no such file")
    assert not (shop.workspace_directory / "absent.db").exists()


@pytest.mark.parametrize("url", ["s3://shop/absent.csv", "s3://shop/absent/*.csv"])
def test_missing_s3_object_is_permanent(s3, assert_permanent_failure, url):
    assert_permanent_failure({"path": url, "storage_options": s3.options}, "no such file")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"database": "sqlite:///a.db"}, "database and query go together"),
        ({"database": "sqlite:///a.db", "query": "SELECT 1", "path": "a.csv"}, "not both"),
        ({"path": "a.csv", "storage_options": {"anon": True}}, "need a path that is a URL"),
    ],
)
def test_incompatible_source_keys_are_rejected(shop, entry, message):
    shop.spec["train"] = entry
    with pytest.raises(SpecError, match=message):
        ResolvedProject.open(shop.write())


def test_missing_driver_error_gives_the_install_command(postgres, read_source, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(DataError, match=r'pip install "\.\[sql\]"'):
        read_source(database=postgres.url, query="SELECT 1")
