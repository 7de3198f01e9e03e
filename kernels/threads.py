"""Spreading NumPy's and compiled loops' work over the machine's cores."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_blas_lock = threading.Lock()  # its thread count is the whole process's


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(allowed, int(asked)) if asked.isdigit() and int(asked) else allowed


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "core")


@cache
def _libraries() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # a device host, or a place's own interpreter, need not have it
        return None
    return ThreadpoolController()


def side_by_side(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Each call runs in the caller's context, which holds np.errstate."""
    futures = [_pool().submit(contextvars.copy_context().run, work, item) for item in items]
    return [future.result() for future in futures]


def products_side_by_side(work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Use this for work that mixes copying with matrix products, since BLAS would share out only the products."""
    if cores() == 1 or 2 * len(items) <= cores() or _libraries() is None:
        return [work(item) for item in items]
    with _blas_lock, _libraries().limit(limits=1, user_api="blas"):
        return side_by_side(work, items)
