"""The pytest plugin. pytest loads it in every project that has crossplace installed, so it imports little."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import SkipTest

import pytest

import crossplace

_JOB_SUFFIX = ".crossplace.json"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("crossplace")
    group.addoption(
        "--crossplace-place", action="append", metavar="PLACE", help="Check on this place. May be repeated."
    )
    group.addoption("--crossplace-known", metavar="FILE", help="Accepted findings: only others fail a test.")
    group.addoption("--crossplace-strict", action="store_true", help="A warn fails a test too.")


def _options(config: pytest.Config) -> dict[str, Any]:
    names = {"places": "place", "known": "known", "strict": "strict"}
    return {name: config.getoption(f"crossplace_{option}") for name, option in names.items()}


@pytest.fixture
def assert_consistent(pytestconfig: pytest.Config) -> Callable[..., Any]:
    """`crossplace.assert_consistent`, with the command line's options as its defaults."""
    return partial(crossplace.assert_consistent, **_options(pytestconfig))


@pytest.fixture
def assert_sweep(pytestconfig: pytest.Config) -> Callable[..., Any]:
    """`crossplace.assert_sweep`, with the command line's options as its defaults."""
    return partial(crossplace.assert_sweep, **_options(pytestconfig))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return JobFile.from_parent(parent, path=file_path) if file_path.name.lower().endswith(_JOB_SUFFIX) else None


def pytest_sessionfinish() -> None:
    if testing := sys.modules.get("crossplace.testing"):
        testing.close_places()


class JobFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield JobItem.from_parent(self, name=self.path.name[: -len(_JOB_SUFFIX)])


class JobItem(pytest.Item):
    def runtest(self) -> None:
        try:
            crossplace.assert_consistent(self.path, **_options(self.config))
        except SkipTest as skip:
            pytest.skip(str(skip))
        except (AssertionError, crossplace.Refused) as failure:
            raise pytest.fail.Exception(str(failure), pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
