"""The options of the commands that run or look after a service."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from crossplace.kernels.errors import Refused


class LogFormat(StrEnum):
    text = "text"
    json = "json"


DEFAULT_DATABASE = "sqlite:///crossplace.db"
DatabaseOption = Annotated[
    str, Option("--db", envvar="CROSSPLACE_DB", metavar="URL", help="A database URL, or the path of an SQLite file.")
]
DataOption = Annotated[
    Path | None,
    Option("--data", envvar="CROSSPLACE_DATA", help="The folder for tensors; by default beside the database."),
]
FormulasOption = Annotated[
    list[Path] | None,
    Option("--formulas", metavar="FILE.py", help="Take this file's custom ops without making it a place."),
]
LogFormatOption = Annotated[
    LogFormat, Option("--log-format", envvar="CROSSPLACE_LOG_FORMAT", help="Of each line of the log.")
]


@contextmanager
def lab_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Refused("--broker", f"a lab needs {error.name}: pip install 'crossplace[lab]'") from None
