"""crossplace token"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from crossplace.cli.exits import exit_on_refusal
from crossplace.cli.service_options import DEFAULT_DATABASE, DatabaseOption
from crossplace.kernels.errors import Refused
from crossplace.output.terminal import console, table

if TYPE_CHECKING:
    from crossplace.service.store.tokens import TokenStore

commands = typer.Typer(no_args_is_help=True, help="Make, list and revoke the tokens of a service.")


class ScopeChoice(StrEnum):
    read = "read"
    write = "write"
    worker = "worker"


@commands.command()
def create(
    name: Annotated[str | None, typer.Argument(help="Whose it is; by default, a random name.")] = None,
    scope: Annotated[
        ScopeChoice, typer.Option(help="read only reads; worker may also send results.")
    ] = ScopeChoice.write,
    db: DatabaseOption = DEFAULT_DATABASE,
) -> None:
    """Print a new token. Only its hash is kept, so it is shown just this once."""
    with _tokens(db, must_exist=False) as tokens:
        name = f"{scope}-{secrets.token_hex(3)}" if name is None else name
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise Refused("NAME", "use up to 64 letters, digits and . @ _ -")
        typer.echo(tokens.create(name, scope.value))
        typer.echo(f"This is the {scope} token {name!r}. It cannot be shown again.", err=True)


@commands.command("list")
def list_tokens(db: DatabaseOption = DEFAULT_DATABASE) -> None:
    """List the tokens, without their secrets."""
    rows = table("name", "scope", "made (UTC)")
    with _tokens(db) as tokens:
        for token in tokens.all():
            rows.add_row(token.name, token.scope, f"{token.created_at:%Y-%m-%d %H:%M}")
    console().print(rows)


@commands.command()
def revoke(name: str, db: DatabaseOption = DEFAULT_DATABASE) -> None:
    """Revoke a token. A running service refuses it from the next request on."""
    with _tokens(db) as tokens:
        tokens.revoke(name)


@contextmanager
def _tokens(db: str, *, must_exist: bool = True) -> Iterator[TokenStore]:
    from crossplace.service.store import database
    from crossplace.service.store.tokens import TokenStore

    with exit_on_refusal():
        engine = database.open_database(database.must_exist(db) if must_exist else db)
        try:
            yield TokenStore(engine)
        finally:
            engine.dispose()
