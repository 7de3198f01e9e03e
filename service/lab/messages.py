"""What the service and its workers say to each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator

from crossplace.service.config import Limits
from crossplace.service.reporting.tensor_summaries import Summaries
from crossplace.service.scheduling.tasks import Task
from crossplace.service.schemas.job import Name
from crossplace.service.schemas.listings import RunKind
from crossplace.service.schemas.packing import Packed
from crossplace.service.schemas.report import Report
from crossplace.service.schemas.sent_cases import SentCase
from crossplace.service.schemas.upgrades import current_description
from crossplace.service.sweep.parts import PartReport
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process.supervisor import not_run

# The suffix tells apart builds of one version whose messages differ.
RELEASE = f"{version('crossplace')}+lab3"


class Offer(BaseModel):
    """A place of one worker's."""

    about: Annotated[PlaceDescription, BeforeValidator(current_description)]
    host: Name
    argument: str | None  # its `--place` argument there
    served: bool  # false if it is absent there, so that no task is taken for it


class Introduction(BaseModel):
    """Every release must be able to read `version`."""

    version: str
    offers: list[Offer] = []


class JudgeOrder(BaseModel):
    task: Task
    limits: Limits
    defaults: list[str]
    names: list[str]

    @property
    def kind(self) -> RunKind:
        return self.task.kind


class Call(BaseModel):
    """Cases for a place that their judge's host lacks, to run in one process. With none, it asks what the place is."""

    place: str
    kind: RunKind
    cases: list[SentCase] = []
    options: RunOptions = RunOptions()


class Reply(BaseModel):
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


class Answer(BaseModel):
    """A call has a `reply`, and a job or a part has `jobs`, unless the task came to a `failure`."""

    reply: Reply | None = None
    jobs: dict[str, tuple[Report, dict[str, dict[str, Packed]], Summaries]] = {}
    part: PartReport | None = None
    failure: str | None = None


def unavailable(about: PlaceDescription, reason: str, *, broken: bool = False) -> PlaceDescription:
    """Its results are `error` if it is broken, else `skipped`."""
    return dataclasses.replace(about, available=False, reason=reason, broken=broken, failed_to_start=False)
