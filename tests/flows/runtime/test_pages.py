"""Test the pages that the server of `serve` offers beside Prefect's UI."""

import httpx
import pytest
from prefect.settings import temporary_settings
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from foldloom.flows.server import pages


@pytest.fixture
def report_path(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("first")
    with temporary_settings({"home": tmp_path, "ui_url": "http://127.0.0.1:4200"}):
        yield path


@pytest.fixture
def client(report_path, monkeypatch):
    client = TestClient(pages.PageMiddleware(PlainTextResponse("UI"), pages.get_page_directory()))
    monkeypatch.setattr(httpx, "head", lambda url, **options: client.head(url))
    return client


def test_a_link_keeps_its_own_report_in_a_sandbox(report_path, client):
    url = pages.publish_page(report_path)
    report_path.write_text("second")
    response = client.get(url)
    assert response.text == "first"
    assert response.headers["content-security-policy"] == "sandbox allow-scripts"
    assert client.get("/runs").text == "UI"


def test_only_published_pages_are_served(client):
    (pages.get_page_directory().parent / "password").write_text("secret")
    for name in ("", "%2E%2E/password", f"{'0' * 32}.html"):
        assert client.get(f"/foldloom/pages/{name}").status_code == 404


def test_the_number_of_pages_is_limited(report_path, client, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE_COUNT", 2)
    for _ in range(4):
        pages.publish_page(report_path)
    assert len(list(pages.get_page_directory().iterdir())) == 2


def test_another_server_gets_a_file_url(report_path, client, monkeypatch):
    monkeypatch.setattr(httpx, "head", lambda url, **options: httpx.Response(200))
    assert pages.publish_page(report_path) == report_path.as_uri()
    assert not list(pages.get_page_directory().iterdir())
