"""The route that compares two runs, or two labels."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query

from crossplace.kernels.errors import Refused
from crossplace.service.api.dependencies import Service
from crossplace.service.reporting.cells import CellRecord
from crossplace.service.reporting.regressions import Comparison, compare
from crossplace.service.schemas.problem import Problem
from crossplace.service.store.store import Store

router = APIRouter(tags=["sweeps"], responses={422: {"model": Problem}})

Side = Annotated[str, Query(pattern=r"^[^\x00]*$", description="The id of a sweep or a job, or a label as key=value.")]


@router.get("/v1/compare")
def get_comparison(before: Side, after: Side, service: Service) -> Comparison:
    """What is newly failing, less accurate, no longer judged, fixed and still failing."""
    return compare(before, _cells(service.store, "before", before), after, _cells(service.store, "after", after))


def _cells(store: Store, field: str, side: str) -> Iterator[CellRecord]:
    if "=" not in side and store.runs.kind_of(side) is None:
        raise Refused(field, f"no sweep or job has the id {side[:80]!r}. Give an id, or a label such as commit=4f2a.")
    cells = store.cells.of_label(side) if "=" in side else store.cells.of_run(side)
    if first := next(cells, None):
        return chain([first], cells)
    raise Refused(field, f"there are no results to compare under {side[:80]!r}.")
