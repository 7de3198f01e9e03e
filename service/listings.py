"""The lists that the service gives: of jobs, a page at a time, and of places."""

from __future__ import annotations

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field

from crossplace.service.job import Caseless, Name, Request, Text
from crossplace.service.report import State, Verdict

if TYPE_CHECKING:
    from crossplace.workers.pool import Pool


class JobFilter(Request):
    """Which jobs to list. A job must match every filter given."""

    op: Name | None = None
    place: Name | None = None
    verdict: Annotated[Verdict, Caseless] | None = None
    state: Annotated[State, Caseless] | None = None
    label: list[Text] = Field([], max_length=16, description="`key=value`, or `key` for any value. May be repeated.")
    limit: int = Field(50, ge=1, le=500)
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The `next_cursor` of the page before.")


class PlaceVerdict(BaseModel):
    """A job's worst result on one place; null until the job is done."""

    place: str
    verdict: Verdict | None
    emulated: bool


class JobSummary(BaseModel):
    id: str
    state: State
    verdict: Verdict | None
    op: str
    dtype: str
    order: int
    name: str | None
    labels: dict[str, str]
    places: list[PlaceVerdict]
    created_at: datetime
    finished_at: datetime | None


class JobPage(BaseModel):
    """Jobs, newest first. `next_cursor` is null on the last page."""

    jobs: list[JobSummary]
    next_cursor: int | None


class PlaceInfo(BaseModel):
    name: str
    available: bool
    reason: str = Field(description="Why the place is absent.")
    emulated: bool
    default: bool = Field(description="Whether a job that names no places runs here.")
    dtypes: list[str]
    ops: dict[str, int] | None = Field(description="The highest order of each op; null for the whole catalogue.")
    ran: dict[str, str]


def list_places(pool: Pool) -> list[PlaceInfo]:
    names = dict.fromkeys([*pool.defaults, *pool.names])
    return [PlaceInfo(**asdict(pool.describe(name)), default=name in pool.defaults) for name in names]
