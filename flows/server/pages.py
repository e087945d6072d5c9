"""Serve copies of HTML reports beside Prefect's UI, from which browsers open no `file:` link.

A link cannot carry the server's password. A page therefore has a random name, which only the
API reveals, and is sandboxed from the origin in which the UI stores the password.
"""

import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.settings import get_current_settings
from starlette.responses import FileResponse, PlainTextResponse, Response

MAX_PAGE_COUNT = 200
_URL_PREFIX = "/foldloom/pages/"
_PAGE_NAME = re.compile(r"[0-9a-f]{32}\.html")
_MARKER_HEADER = "X-Foldloom-Page"
_HEADERS = {
    _MARKER_HEADER: "1",
    "Content-Security-Policy": "sandbox allow-scripts",
    "Referrer-Policy": "no-referrer",
}


def get_page_directory() -> Path:
    """Return the directory of the served pages. It exists once `serve` has started a server."""
    return get_current_settings().home.absolute() / "foldloom" / "pages"


class PageMiddleware:
    """Serve the pages in `directory`, and pass all other ASGI requests to `app`."""

    def __init__(self, app: Any, directory: Path) -> None:
        self._app = app
        self._directory = directory
        with suppress(OSError):  # links are then `file:` URLs
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """Respond to the request `scope`."""
        if scope["type"] != "http" or not scope["path"].startswith(_URL_PREFIX):
            await self._app(scope, receive, send)
            return
        name = scope["path"].removeprefix(_URL_PREFIX)
        response: Response
        if _PAGE_NAME.fullmatch(name) and (self._directory / name).is_file():
            response = FileResponse(self._directory / name, headers=_HEADERS)
        else:
            response = PlainTextResponse(f"Only the latest {MAX_PAGE_COUNT} pages are kept.", 404)
        await response(scope, receive, send)


def publish_page(path: Path) -> str:
    """Return the URL of a copy of `path` on the server of `serve`, or else its `file:` URL."""
    directory = get_page_directory()
    ui_url = get_current_settings().ui_url or ""
    if urlsplit(ui_url).hostname not in ("127.0.0.1", "localhost") or not directory.is_dir():
        return path.as_uri()
    copy_path = directory / f"{secrets.token_hex(16)}.html"
    url = f"{ui_url.rstrip('/')}{_URL_PREFIX}{copy_path.name}"
    with suppress(OSError, httpx.HTTPError):
        shutil.copyfile(path, copy_path)
        if _MARKER_HEADER in httpx.head(url, trust_env=False, timeout=30).headers:
            _delete_oldest_pages(directory)
            return url
    with suppress(OSError):
        copy_path.unlink()
    return path.as_uri()


def _delete_oldest_pages(directory: Path) -> None:
    with suppress(FileNotFoundError):  # a concurrent run deletes them too
        paths = sorted(directory.glob("*.html"), key=lambda path: path.stat().st_mtime)
        for path in paths[:-MAX_PAGE_COUNT]:
            path.unlink()
