"""Every op: those in `ops/`, found by importing it, and those of the files that users load."""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from crossplace.kernels import ops
from crossplace.kernels.declare import Op, squash
from crossplace.kernels.errors import unknown
from crossplace.kernels.user_files import load_file

providers: list[Callable[[], Iterable[Op]]] = []  # of users' ops; asked each time, since a file may be edited


def declared_in(namespace: Mapping[str, Any]) -> list[Op]:
    found = (getattr(value, "__dict__", {}).get("declared_op") for value in namespace.values())
    return list(dict.fromkeys(op for op in found if isinstance(op, Op)))


@cache
def built_in() -> dict[str, Op]:
    modules = [importlib.import_module(f"{ops.__name__}.{found.name}") for found in pkgutil.iter_modules(ops.__path__)]
    return {op.name: op for module in modules for op in declared_in(vars(module))}


@cache
def _by_spelling() -> dict[str, Op]:
    return {squash(name): op for op in built_in().values() for name in (op.name, *op.aliases)}


def _custom() -> dict[str, Op]:
    """A formula wins over a bare kernel of the same name."""
    found = sorted((op for provider in providers for op in provider()), key=lambda op: op.opaque is None)
    return {squash(op.name): op for op in found}


def is_built_in(name: str) -> bool:
    return squash(name) in _by_spelling()


def all_ops() -> list[Op]:
    return [*built_in().values(), *_custom().values()]


def find_op(name: str) -> Op:
    found = _by_spelling().get(squash(name)) or _custom().get(squash(name))
    if found is None:
        raise unknown("op", "op", name, [spelling for op in all_ops() for spelling in (op.name, *op.aliases)])
    return found


@cache
def ops_of_file(path: str, digest: str) -> dict[str, Op]:
    """The ops that a user's file declares with `@crossplace.op`."""
    declared = [op for op in declared_in(vars(load_file(path, digest))) if not is_built_in(op.name)]
    return {op.name: dataclasses.replace(op, source=(path, digest)) for op in declared}


def resolve(name: str, source: tuple[str, str] | None) -> Op:
    return ops_of_file(*source)[name] if source else find_op(name)
