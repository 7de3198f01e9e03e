"""No test imports a framework: each runs in a place's process, or in a script of its own."""

import importlib.util
import os
from contextlib import ExitStack

import pytest

from crossplace.workers.process.pool import Pool


@pytest.fixture(scope="session")
def needs():
    def skip_without(place):
        name = place.partition(":")[0]
        if importlib.util.find_spec(name) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return skip_without


@pytest.fixture(scope="package")
def on(check, needs):
    """A checker for a framework's place, which stays warm for the next test."""
    checkers = {}
    with ExitStack() as stack:

        def checker(place):
            needs(place)
            if place not in checkers:
                checkers[place] = type(check)(stack.enter_context(Pool([place])))
            return checkers[place]

        yield checker
