"""Opening the database and bringing its schema up to date."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from crossplace import migrations
from crossplace.kernels.errors import Refused


def open_database(location: str) -> Engine:
    """`location` is an SQLAlchemy URL, or the path of an SQLite file."""
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
        engine = _sqlite_engine(url) if url.get_backend_name() == "sqlite" else create_engine(url, pool_pre_ping=True)
        _migrate(engine)
    except DBAPIError as error:
        raise Refused("--db", f"cannot open the database: {error.orig}") from None
    except ImportError as error:
        raise Refused("--db", f"this database needs a driver: install {error.name}.") from None
    except CommandError as error:
        raise Refused("--db", f"a newer crossplace, or another program, made this database: {error}") from None
    except (ArgumentError, OSError, ValueError) as error:
        raise Refused("--db", str(error)) from None
    return engine


def default_data_folder(url: URL) -> Path:
    """Next to an SQLite file, and named after it; else in the working directory."""
    file = Path(url.database if url.get_backend_name() == "sqlite" and url.database else "crossplace.db")
    return file.with_name(f"{file.stem}-data")


def _sqlite_engine(url: URL) -> Engine:
    if not url.database or url.database == ":memory:":
        raise ValueError("jobs must outlive the service, so name a file, such as sqlite:///crossplace.db.")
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
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
