"""A stub server that replaces an ephemeral server that has died.

Prefect's clients retry a closed port for minutes, and its event queue blocks the interpreter's
exit until it is empty. This server discards events and logs, and answers every other request
with a status that is not retried.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import uvicorn


@contextmanager
def run_null_server(api_url: str) -> Iterator[None]:
    """Listen on the loopback port of `api_url` for the duration of the block."""
    config = uvicorn.Config(_discard_request, lifespan="off", log_config=None, access_log=False)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", urlsplit(api_url).port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            server.force_exit = True
            thread.join(timeout=5)


async def _discard_request(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        while (await receive()).get("more_body"):
            pass
        status = 201 if scope["path"].endswith("/logs/") else 500
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})
        return
    await receive()
    await send({"type": "websocket.accept", "subprotocol": "prefect"})
    if (await receive())["type"] == "websocket.receive":  # the credentials
        await send({"type": "websocket.send", "text": '{"type": "auth_success"}'})
        while (await receive())["type"] == "websocket.receive":
            pass
