"""What the service and its hosts say to each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator

from crossplace.service.config import Limits
from crossplace.service.lab.cases import SentCase
from crossplace.service.lab.parcels import Message, Packed, Parcel
from crossplace.service.reporting.tensor_summaries import Summaries
from crossplace.service.scheduling.tasks import JobResult, TaskResult
from crossplace.service.schemas.job import Name
from crossplace.service.schemas.listings import RunKind
from crossplace.service.schemas.report import Report
from crossplace.service.schemas.sweep import SweepReport
from crossplace.service.schemas.upgrades import current_description
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process.supervisor import not_run

TaskName = Literal["judge", "call"]


class Offer(Message):
    """A place of one host's."""

    about: Annotated[PlaceDescription, BeforeValidator(current_description)]
    host: Name
    argument: str | None  # its `--place` argument there
    served: bool  # false if it is absent there, so that no call is taken for it


class Heartbeat(Message):
    version: str
    offers: list[Offer]
    tasks: list[str]  # those that the host is working on
    listening: bool  # whether it reaches the broker
    leaving: bool = False


class Echo(Message):
    drop: list[str]  # the tasks that are no longer the host's
    period: float  # seconds until the next heartbeat


class JudgeOrder(Message):
    run_id: str
    kind: RunKind
    body: Packed
    limits: Limits
    defaults: list[str]
    names: list[str]


class Verdicts(Message):
    jobs: list[tuple[Report, dict[str, dict[str, Packed]], Summaries]]
    sweep: SweepReport | None

    def judged(self) -> TaskResult:
        return TaskResult([JobResult(*job) for job in self.jobs], self.sweep)


class CallOrder(Message):
    """Cases to run in one process. With none, it asks what the place offers."""

    place: str
    kind: RunKind
    cases: list[SentCase]
    options: RunOptions


class Call(Message):
    """A judge's request that some host run a CallOrder."""

    parent: str  # the judge's own task
    place: str
    kind: RunKind
    order: Parcel


class Reply(Message):
    about: PlaceDescription
    runs: list[tuple[Outcome, dict[str, Packed]]] = []  # empty if the place is absent or broken

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        runs = [
            (dataclasses.replace(one, tensors={}, description=PlaceDescription("")), one.tensors) for one in outcomes
        ]
        return cls(about=outcomes[0].description, runs=runs)

    def outcomes(self, count: int) -> list[Outcome]:
        ran = [dataclasses.replace(outcome, tensors=tensors, description=self.about) for outcome, tensors in self.runs]
        return ran or not_run(self.about, count)


def unavailable(about: PlaceDescription, reason: str, *, broken: bool = False) -> PlaceDescription:
    """Its results are `error` if it is broken, else `skipped`."""
    return dataclasses.replace(about, available=False, reason=reason, broken=broken, failed_to_start=False)
