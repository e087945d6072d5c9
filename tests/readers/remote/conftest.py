"""Provide databases and servers that the tests start on the loopback interface."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from foldloom.readers.read import read_table
from foldloom.readers.sources import open_table_input
from foldloom.spec.read_options import ReadOptions
from foldloom.spec.schema import Source

PASSWORD = "Zq7@x/hunter2:%41#? &+"


@pytest.fixture(autouse=True)
def password(monkeypatch, tmp_path):
    """Set the password in the environment, and remove other credentials and proxies."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "PG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    monkeypatch.setenv("SHOP_KEY", "dummy")
    monkeypatch.setattr("foldloom.utils.retries.RETRY_DELAYS_SECONDS", (0.01, 0.02))
    return PASSWORD


@pytest.fixture
def read_source():
    def read_source(**settings):
        with open_table_input(Source(**settings), "orders") as files:
            return read_table(files, ReadOptions(), "orders")

    return read_source


@pytest.fixture
def closed_port():
    """Yield a port that is bound, so that no other process can use it, but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture(scope="session")
def postgres():
    # Debian keeps the server's programs off the PATH, in a directory for each version.
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib").glob("postgresql/*/bin/initdb"), default=""
    )
    if not initdb:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(
            "PostgreSQL's initdb was not found. Install the server: apt-get install postgresql"
        )
    bin_directory = Path(initdb).resolve().parent
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdin=subprocess.DEVNULL)

        Path(directory, "password").write_text(PASSWORD)
        run_program(
            "initdb",
            "-Ushop",
            "-Ascram-sha-256",
            "--pwfile=password",
            "-N",
            "-EUTF8",
            "--no-locale",
        )
        run_program("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            import sqlalchemy

            url = sqlalchemy.URL.create(
                "postgresql+psycopg", "shop", PASSWORD, "127.0.0.1", port, "postgres"
            )
            yield SimpleNamespace(
                url=f"postgresql://shop:${{SHOP_PASSWORD}}@127.0.0.1:{port}/postgres",
                engine=sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool),
            )
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def sqlite(tmp_path):
    import sqlalchemy

    url = f"sqlite:///{tmp_path}/shop.db"
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    engine.connect().close()
    return SimpleNamespace(url=url, engine=engine)


@pytest.fixture
def s3(password):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
    client.create_bucket(Bucket="shop")
    yield SimpleNamespace(
        put=lambda name, body: client.put_object(Bucket="shop", Key=name, Body=body),
        options={"endpoint_url": endpoint, "key": "${SHOP_KEY}", "secret": "${SHOP_PASSWORD}"},
    )
    server.stop()
