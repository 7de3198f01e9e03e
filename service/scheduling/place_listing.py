"""Listing the places of a pool or of a service."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TYPE_CHECKING

from crossplace.service.schemas.listings import PlaceInfo

if TYPE_CHECKING:
    from crossplace.service.scheduling.executor import Executor
    from crossplace.workers.process.pool import Pool


def list_places(places: Pool | Executor) -> list[PlaceInfo]:
    names = dict.fromkeys([*places.defaults, *places.names])
    with ThreadPoolExecutor(len(names)) as threads:  # a place that has never run must start first
        found = list(threads.map(places.glance, names))
    return [
        PlaceInfo(**asdict(description), default=name in places.defaults) for name, description in zip(names, found)
    ]
