"""Opening the database and bringing its schema up to date."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as NoConnectionFree

from crossplace import migrations
from crossplace.kernels.errors import Refused
from crossplace.service.store.tables import metadata

OUTAGES = (OperationalError, InterfaceError, NoConnectionFree)  # the database is down, full or too busy
_POSTGRESQL_DISK_FULL = "53100"


def cause_of(outage: Exception) -> str:
    return str(getattr(outage, "orig", outage))


def is_full(outage: Exception) -> bool:
    cause = getattr(outage, "orig", None)
    code = getattr(cause, "sqlite_errorcode", None) or getattr(cause, "sqlstate", None)
    return code in (sqlite3.SQLITE_FULL, _POSTGRESQL_DISK_FULL)


def must_exist(location: str) -> str:
    """Refuse a database that does not exist, for a command that would find nothing to do in a new one."""
    try:
        file = file_of(_url(location))
    except (ArgumentError, ValueError):  # opening it says what is wrong
        return location
    if file and not file.exists():
        raise Refused("--db", f"there is no database {file}. Give the --db that the service has.")
    return location


def open_database(location: str) -> Engine:
    """`location` is an SQLAlchemy URL, or the path of an SQLite file."""
    try:
        url = _url(location)
        engine = _sqlite_engine(url) if url.get_backend_name() == "sqlite" else _server_engine(url)
        _migrate(engine)
    except DBAPIError as error:
        raise Refused("--db", f"cannot open the database: {error.orig}") from None
    except ImportError as error:
        raise Refused(
            "--db", f"this database needs {error.name}. For PostgreSQL: pip install 'crossplace[lab]'"
        ) from None
    except CommandError as error:
        raise Refused("--db", f"a newer crossplace, or another program, made this database: {error}") from None
    except (ArgumentError, OSError, ValueError) as error:
        raise Refused("--db", str(error)) from None
    return engine


def default_data_folder(url: URL) -> Path:
    """The folder is beside an SQLite file and named after it, or else in the working directory."""
    file = file_of(url) or Path("crossplace.db")
    return file.with_name(f"{file.stem}-data")


def file_of(url: URL) -> Path | None:
    return Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None


def _url(location: str) -> URL:
    url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _server_engine(url: URL) -> Engine:
    if url.get_backend_name() != "postgresql":
        raise ValueError(f"{url.get_backend_name()} is not supported: use sqlite:// or postgresql://.")
    patient = url.update_query_dict({"connect_timeout": "10", **url.query})
    return create_engine(patient, pool_pre_ping=True, max_overflow=25)


def _sqlite_engine(url: URL) -> Engine:
    if not url.database or url.database == ":memory:":
        raise ValueError("jobs must outlive the service, so name a file, such as sqlite:///crossplace.db.")
    if sqlite3.sqlite_version_info < (3, 35):  # the first with RETURNING
        fix = "use a Python with a newer one, or PostgreSQL"
        raise ValueError(
            f"the service needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}: {fix}."
        )
    Path(url.database).parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(url, connect_args={"timeout": 60, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")

    # The driver would leave DDL and SELECT outside transactions, and a kill could then leave half a schema.
    # A transaction that writes must do so first: SQLite does not wait for the lock once it has read.
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


def _migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(migrations.__file__).parent).replace("%", "%%"))
    with engine.begin() as connection:
        config.attributes.update(connection=connection, metadata=metadata)
        command.upgrade(config, "head")
