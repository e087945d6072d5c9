"""Create the database of a server that foldloom starts. An existing one is never migrated."""

import os
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import prefect
import sqlalchemy as sa
from filelock import AsyncFileLock
from prefect.server import database as prefect_database
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import temporary_database_config
from prefect.settings import get_current_settings

from foldloom.errors import UsageError

_REVISION_QUERY = "SELECT version_num FROM alembic_version"
_VERSION_MISMATCH = f"belongs to a Prefect version other than {prefect.__version__}"
_LOCK_TIMEOUT_SECONDS = 80


@dataclass(frozen=True)
class PreparedDatabase:
    """The connection URL of a database that has the installed Prefect's schema."""

    url: str
    fallback_notice: str | None = None  # set if the configured database could not be used


async def prepare_database() -> PreparedDatabase:
    """Return a database with the installed Prefect's schema.

    That is the configured one if it has that schema or is empty. Any other SQLite file is left
    unchanged, and a file named after the schema's revision is used in its place.
    """
    settings = get_current_settings()
    assert settings.server.database.connection_url is not None
    configured_url = settings.server.database.connection_url.get_secret_value()
    url = sa.make_url(configured_url)
    if url.get_backend_name() != "sqlite" or not url.database or ":memory:" in configured_url:
        await _prepare_through_engine(url)
        return PreparedDatabase(configured_url)
    revision = read_head_revision("sqlite")
    directory = settings.home / "foldloom"
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(mode=0o700, exist_ok=True)
    async with AsyncFileLock(directory / "database.lock", timeout=_LOCK_TIMEOUT_SECONDS):
        problem = await _prepare_file(Path(url.database), revision)
        if problem is None:
            return PreparedDatabase(configured_url)
        fallback_path = directory / f"prefect-{revision}.db"
        if fallback_problem := await _prepare_file(fallback_path, revision):
            raise UsageError(f"the database {fallback_path} {fallback_problem}")
    notice = (
        f"Prefect's database {url.database} {problem} and is left unchanged. Runs are recorded in "
        f"{fallback_path}, which `foldloom serve` shows."
    )
    return PreparedDatabase(_build_sqlite_url(fallback_path), notice)


def read_head_revision(dialect: str) -> str:
    """Return the installed Prefect's last schema revision for the SQL `dialect`.

    It parses the migration files, because Alembic would import every one of them.
    """
    package_directory = Path(prefect_database.__file__).parent
    source = "\n".join(
        path.read_text(encoding="utf-8")
        for path in package_directory.glob(f"*/versions/{dialect}/*.py")
    )
    revisions = set(re.findall(r"^revision = ['\"](\w+)", source, re.MULTILINE))
    superseded = set(re.findall(r"^down_revision = ['\"](\w+)", source, re.MULTILINE))
    (head,) = revisions - superseded
    return str(head)


async def _prepare_file(path: Path, revision: str) -> str | None:
    """Create `path` if it is missing or empty. Return why it cannot be used, or None."""
    if not path.exists() or _is_empty(path):
        await _create_file(path)
        return None
    try:
        with closing(_connect_read_only(path)) as connection:
            revisions = connection.execute(_REVISION_QUERY).fetchall()
    except sqlite3.Error as error:
        return f"cannot be read ({error})"
    if revisions != [(revision,)]:
        return _VERSION_MISMATCH
    return None if os.access(path, os.W_OK) else "is read-only"


def _is_empty(path: Path) -> bool:
    try:
        with closing(_connect_read_only(path)) as connection:
            return not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
    except sqlite3.Error:
        return False


def _connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


async def _create_file(path: Path) -> None:
    """Migrate a temporary file and rename it to `path`, because migrations are not atomic."""
    temporary_path = path.with_name(f"{path.name}.draft")
    temporary_files = [Path(f"{temporary_path}{suffix}") for suffix in ("", "-wal", "-shm")]
    for file in temporary_files:  # left by a killed process
        file.unlink(missing_ok=True)
    try:
        with temporary_database_config(AioSqliteConfiguration(_build_sqlite_url(temporary_path))):
            interface = prefect_database.provide_database_interface()
            await interface.create_db()
            await (await interface.engine()).dispose()
        if not path.exists() or _is_empty(path):
            for suffix in ("-wal", "-shm"):  # left by a deleted database
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            temporary_path.replace(path)
    finally:
        for file in temporary_files:
            file.unlink(missing_ok=True)


async def _prepare_through_engine(url: sa.URL) -> None:
    interface = prefect_database.provide_database_interface()
    async with (await interface.engine()).connect() as connection:
        tables = await connection.run_sync(lambda sync: sa.inspect(sync).get_table_names())
        has_schema = "alembic_version" in tables
        revisions = list(await connection.scalars(sa.text(_REVISION_QUERY))) if has_schema else []
    if not revisions:
        await interface.create_db()
    elif revisions != [read_head_revision(url.get_backend_name())]:
        raise UsageError(
            f"the database {url.set(query={}).render_as_string()} {_VERSION_MISMATCH}. Set "
            "PREFECT_SERVER_DATABASE_CONNECTION_URL to another one, or migrate an older one with "
            "`prefect server database upgrade`"
        )


def _build_sqlite_url(path: Path) -> str:
    return f"sqlite+aiosqlite:///{path}"
