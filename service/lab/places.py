"""All the places of a lab, as one run's judge sees them."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from crossplace.kernels.case import Case
from crossplace.service.lab.cases import SentCase
from crossplace.service.lab.messages import Call, CallOrder, JudgeOrder, Reply
from crossplace.service.lab.parcels import Parcel, seal, unseal
from crossplace.service.lab.uplink import Errand
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process.pool import Pool

_AT_ONCE = 128


class LabPlaces:
    """A place that the judge's own host has is used there, so its tensors cross no network."""

    def __init__(self, order: JudgeOrder, errand: Errand, pool: Pool, is_here: Callable[[str], bool]) -> None:
        self.defaults, self.names, self.catalogue = order.defaults, order.names, pool.catalogue
        self._kind, self._errand, self._pool, self._is_here = order.kind, errand, pool, is_here
        self._threads = ThreadPoolExecutor(_AT_ONCE, "call")

    def describe(self, name: str) -> PlaceDescription:
        return self._pool.describe(name) if self._is_here(name) else self._call(name, [], RunOptions()).about

    def submit(self, name: str, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        if self._is_here(name):
            return self._pool.submit(name, cases, options)
        return self._threads.submit(lambda: self._call(name, cases, options).outcomes(len(cases)))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _call(self, place: str, cases: Sequence[Case], options: RunOptions) -> Reply:
        errand = self._errand
        order = CallOrder(place=place, kind=self._kind, cases=list(map(SentCase.of, cases)), options=options)
        call = Call(parent=errand.task_id, place=place, kind=self._kind, order=seal(order, errand))
        path = f"{errand.uplink.path}/calls/{uuid.uuid4().hex}"
        while (answer := errand.insist("PUT", path, call)) == b"null":
            pass
        return unseal(Reply, Parcel.model_validate_json(answer), errand)
