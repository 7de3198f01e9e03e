"""crossplace serve"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from crossplace.cli.exits import exit_on_refusal
from crossplace.cli.options import LimitSettings, Places, Reference


def serve(
    host: Annotated[str, Option(envvar="CROSSPLACE_HOST", help="Whoever reaches it can post jobs.")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="CROSSPLACE_PORT", min=0, max=65535, help="0 takes a free one.")] = 8000,
    db: Annotated[
        str, Option(envvar="CROSSPLACE_DB", metavar="URL", help="A database URL, or the path of an SQLite file.")
    ] = "sqlite:///crossplace.db",
    data: Annotated[
        Path | None, Option(envvar="CROSSPLACE_DATA", help="The folder for tensors; by default beside the database.")
    ] = None,
    places: Places = None,
    limits: LimitSettings = None,
    reference: Reference = "cpu",
) -> None:
    """Run the service."""
    from crossplace.service.api import server
    from crossplace.service.api.app import create_app
    from crossplace.service.scheduler import Scheduler
    from crossplace.service.settings import configured_limits
    from crossplace.service.store.store import Store

    with exit_on_refusal():
        settings = configured_limits(limits or [])
        with server.listen(host, port) as listener:
            app = create_app(Scheduler(Store(db, data), places or [], settings))
            typer.echo(f"crossplace is listening on {server.address(listener)}", err=True)
            server.run(app, listener)
