"""Exit statuses, and how bad input ends a command."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from crossplace.kernels.errors import Refused
from crossplace.output.terminal import printable

if TYPE_CHECKING:
    from crossplace.client import Client

PASSED, FAILED, REFUSED, SKIPPED = 0, 1, 2, 3


def status_of(verdict: str | None, *, strict: bool) -> int:
    """A job that was cancelled has no verdict, and did not pass."""
    statuses = {"pass": PASSED, "warn": FAILED if strict else PASSED, "skipped": SKIPPED}
    return statuses.get(verdict or "", FAILED)


def worst_status(statuses: Iterable[int]) -> int:
    return max(statuses, key=(PASSED, SKIPPED, FAILED, REFUSED).index)


def complain(message: str) -> None:
    typer.echo(f"crossplace: {printable(message)}", err=True)


@contextmanager
def exit_on_refusal() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        complain(str(refusal))
        raise typer.Exit(REFUSED) from None


@contextmanager
def connect(server: str, token: str | None) -> Iterator[Client]:
    """Connect to a service. An error from it ends the command."""
    from crossplace.client import Client, ServiceError

    try:
        with Client(server, token=token) as client:
            yield client
    except ServiceError as error:
        complain(str(error))
        raise typer.Exit(REFUSED) from None
