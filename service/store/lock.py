"""The lock that lets one service use a database. It is freed however its holder ends."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from sqlalchemy import Engine, func, select

from crossplace.kernels.errors import Refused
from crossplace.service.store.database import file_of

_ADVISORY_KEY = int.from_bytes(b"crosspl")
_TAKEN = (
    "another service is using this database. Stop it, or give this one its own. To add hosts, run `crossplace worker`."
)


@contextmanager
def only_service(engine: Engine) -> Iterator[None]:
    if file := file_of(engine.url):
        try:
            held = FileLock(f"{file.resolve()}-lock", thread_local=False).acquire(blocking=False)
        except Timeout:
            raise Refused("--db", _TAKEN) from None
        with held:
            yield
        return
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        try:
            if not db.scalar(select(func.pg_try_advisory_lock(_ADVISORY_KEY))):
                raise Refused("--db", _TAKEN)
            yield
        finally:
            db.invalidate()  # back in the pool, the connection would keep the lock
