"""The options that make `check` and `sweep` a gate for CI."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from crossplace.cli import exits
from crossplace.cli.html_reports import check_writable
from crossplace.kernels.errors import Refused
from crossplace.output.terminal import printable

if TYPE_CHECKING:
    from crossplace.gate.checks import Check

KnownOption = Annotated[
    Path | None, Option("--known", metavar="FILE", dir_okay=False, help="Accepted findings: only others fail the run.")
]
UpdateKnownOption = Annotated[
    bool, Option("--update-known", help="Add this run's findings to that file, and drop those that are gone.")
]
JunitOption = Annotated[
    Path | None,
    Option("--junit", metavar="FILE", dir_okay=False, callback=check_writable, help="Also write JUnit XML."),
]
MarkdownOption = Annotated[
    Path | None,
    Option("--markdown", metavar="FILE", dir_okay=False, callback=check_writable, help="Also write a summary."),
]


class Gate:
    """The gate is made before the run, so that a bad file is refused at once."""

    def __init__(self, known: Path | None, update: bool, junit: Path | None, markdown: Path | None, strict: bool):
        from crossplace.gate.known import read

        if update and not known:
            raise Refused("--update-known", "needs --known FILE to write to.")
        files = [path.resolve() for path in (known, junit, markdown) if path]
        if len(set(files)) < len(files):
            raise Refused("", "--known, --junit and --markdown each need a file of their own.")
        if update:
            check_writable(known)
        self._file, self._update, self._junit, self._markdown, self._strict = known, update, junit, markdown, strict
        self._known = read(known) if known and (known.exists() or not update) else {}

    def status(self, checks: Sequence[Check], *, done: bool = True) -> int:
        from crossplace.gate.review import Review

        review = Review(checks, self._known, self._strict)
        review = Review(checks, review.updated(), self._strict) if self._update else review
        return exits.status_of(review.verdict if done else None, strict=self._strict)

    def close(self, checks: Sequence[Check], refusals: Sequence[tuple[str, str]] = (), *, done: bool = True) -> None:
        """Report on standard error, which leaves --json alone, and write the files."""
        from crossplace.gate import junit, known, markdown
        from crossplace.gate.review import Review

        review = Review(checks, self._known, self._strict, refusals)
        if self._file:
            typer.echo(printable("\n".join(review.lines())), err=True)
        if self._file and self._update and done:
            review.known = review.updated()
            known.write(self._file, review.known)
            typer.echo(printable(f"{self._file} is up to date. Give each new entry its reason."), err=True)
        for path, render in ((self._junit, junit.junit), (self._markdown, markdown.markdown)):
            try:
                if path:
                    path.write_text(render(review), "utf-8")
            except OSError as error:
                raise Refused("", f"cannot write {path}: {error.strerror}.") from None
