"""Which hosts are there, and which places they have announced."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from crossplace.service.config import Limits
from crossplace.service.lab.messages import Heartbeat, Offer, unavailable
from crossplace.service.store.database import OUTAGES
from crossplace.service.store.worker_places import WorkerPlaceStore
from crossplace.workers.place import PlaceDescription

log = logging.getLogger(__name__)

_REMEMBERED = 86_400.0  # seconds for which a place stays known after its last host has gone
_SAVED_EVERY = 600.0


def host_of(place: str, announced: Collection[str]) -> str | None:
    """Which announced place takes calls for this one: `xpu` takes those for `xpu:tf32`, unless that is announced."""
    return next((name for name in (place, place.partition(":")[0]) if name in announced), None)


@dataclass(frozen=True)
class _Known:
    offer: Offer
    heard: float
    saved: float


class Roster:
    def __init__(self, store: WorkerPlaceStore, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._hosts: dict[str, float] = {}  # when each was last heard
        self._places: dict[str, _Known] = {}
        self._excused = now = time.monotonic()
        for fields, age in store.recent(_REMEMBERED):
            with suppress(ValidationError):  # another release wrote it
                offer = Offer.model_validate(fields)
                self._places[offer.about.name] = _Known(offer, now - age, now - age)

    def hear(self, host: str, beat: Heartbeat) -> None:
        now = time.monotonic()
        if beat.leaving or not beat.listening:
            self._hosts.pop(host, None)
            return
        if host not in self._hosts:
            log.info("a host joined", extra={"host": host})
        self._hosts[host] = now
        for offer in beat.offers:
            self._note(offer, now)

    def excuse_silence(self) -> None:
        """The time up to now does not count against any host."""
        self._excused = time.monotonic()

    @property
    def hosts(self) -> int:
        return sum(time.monotonic() - heard < self._limits.host_timeout for heard in list(self._hosts.values()))

    @property
    def offers(self) -> dict[str, Offer]:
        recent = time.monotonic() - _REMEMBERED
        return {name: known.offer for name, known in sorted(self._places.copy().items()) if known.heard > recent}

    def describe(self, announced: str) -> PlaceDescription:
        known = self._places[announced]
        if self.is_gone(announced):
            wait = f"{self._limits.host_wait:g} s (host_wait)"
            return unavailable(known.offer.about, f"its host, {known.offer.host}, has been gone for more than {wait}")
        return known.offer.about

    def listed(self, announced: str) -> PlaceDescription:
        about = self.describe(announced)
        return dataclasses.replace(about, ran=about.ran | {"host": self._places[announced].offer.host})

    def is_gone(self, announced: str) -> bool:
        return time.monotonic() > max(self._places[announced].heard, self._excused) + self._limits.host_wait

    def _note(self, offer: Offer, now: float) -> None:
        name = offer.about.name
        known = self._places.get(name)
        if known and known.offer.served and not offer.served and not self.is_gone(name):
            return  # another host has it
        saved = known.saved if known else -math.inf
        if not known or known.offer.served != offer.served or now > saved + _SAVED_EVERY:
            saved = -math.inf
            with suppress(*OUTAGES):  # the next heartbeat tries again
                self._store.keep(name, offer.model_dump(mode="json", exclude={"about": {"opaque"}}))
                saved = now
        self._places[name] = _Known(offer, now, saved)
