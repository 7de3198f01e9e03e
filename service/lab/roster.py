"""Which workers Celery hears from, and which places they have announced."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from crossplace.service.config import Limits
from crossplace.service.lab.broker import host_of
from crossplace.service.lab.messages import Offer, unavailable
from crossplace.service.store.database import OUTAGES
from crossplace.service.store.worker_places import WorkerPlaceStore
from crossplace.workers.place import PlaceDescription

log = logging.getLogger(__name__)

_REMEMBERED = 86_400.0  # seconds for which a place stays known after its last worker has gone


@dataclass
class _Worker:
    offers: list[Offer]
    heard: float = 0.0
    left: bool = False  # it said that it was stopping


class _Known(NamedTuple):
    offer: Offer
    heard: float


class Roster:
    def __init__(self, store: WorkerPlaceStore, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._workers: dict[str, _Worker] = {}
        self._places: dict[str, _Known] = {}
        self._excused = now = time.monotonic()
        for fields, age in store.recent(_REMEMBERED):
            with suppress(ValidationError):  # another release wrote it
                offer = Offer.model_validate(fields)
                self._places[offer.about.name] = _Known(offer, now - age)

    def admit(self, name: str, offers: list[Offer]) -> None:
        if not self.knows(name):
            log.info("a worker joined", extra={"worker": name})
        now = time.monotonic()
        self._workers[name] = _Worker(offers, now)
        for old in [old for old, worker in self._workers.copy().items() if worker.heard < now - _REMEMBERED]:
            self._workers.pop(old, None)
        self.hear(name)
        with suppress(*OUTAGES):  # the next introduction tries again
            for offer in (self._places[offer.about.name].offer for offer in offers):
                self._store.keep(offer.about.name, offer.model_dump(mode="json", exclude={"about": {"opaque"}}))

    def hear(self, name: str, *, leaving: bool = False) -> None:
        if worker := self._workers.get(name):
            worker.heard, worker.left = time.monotonic(), leaving
            for offer in worker.offers:
                known = self._places.get(place := offer.about.name)
                if offer.served or not (known and known.offer.served) or self.is_gone(place):  # else another has it
                    self._places[place] = _Known(offer, worker.heard)

    def excuse_silence(self) -> None:
        """The time up to now does not count against any place."""
        self._excused = time.monotonic()

    def knows(self, name: str) -> bool:
        return name in self._workers

    def has_left(self, name: str) -> bool:
        return self.knows(name) and self._workers[name].left

    def present(self) -> list[str]:
        since = time.monotonic() - self._limits.host_timeout
        return [name for name, worker in self._workers.copy().items() if worker.heard > since and not worker.left]

    def lost(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if not self.has_left(name)} - set(self.present())

    def serving(self, announced: str, names: Collection[str]) -> int:
        """Count those of the workers that run a place."""
        offers = (offer for name in names if self.knows(name) for offer in self._workers[name].offers)
        return sum(offer.served and offer.about.name == announced for offer in offers)

    @property
    def offers(self) -> dict[str, Offer]:
        recent = time.monotonic() - _REMEMBERED
        return {name: known.offer for name, known in sorted(self._places.copy().items()) if known.heard > recent}

    def announced(self, place: str, own: Collection[str]) -> str | None:
        """Give the announced place that takes this one's work, or None if it is left to the service's `own`."""
        ours = host_of(place, own)
        return host_of(place, [name for name, offer in self.offers.items() if offer.served or not ours])

    def describe(self, announced: str) -> PlaceDescription:
        known = self._places[announced]
        if self.is_gone(announced):
            wait = f"{self._limits.host_wait:g} s (host_wait)"
            return unavailable(known.offer.about, f"its host, {known.offer.host}, has been gone for more than {wait}")
        return known.offer.about

    def is_gone(self, announced: str) -> bool:
        return time.monotonic() > max(self._places[announced].heard, self._excused) + self._limits.host_wait
