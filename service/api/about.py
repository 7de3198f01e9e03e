"""The routes that say what the service offers, and whether it is up."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from sqlalchemy import select

from crossplace.kernels.catalogue import all_ops
from crossplace.service.api.dependencies import Service
from crossplace.service.listings import PlaceInfo, list_places

router = APIRouter(tags=["service"])


@router.get("/v1/places")
def get_places(service: Service) -> list[PlaceInfo]:
    """Every place that a job may name, and why an absent one is absent."""
    return list_places(service.pool)


@router.get("/v1/ops")
def get_ops() -> list[dict[str, Any]]:
    """The catalogue: each op's inputs, attributes, outputs and example."""
    return [op.describe() for op in all_ops()]


@router.get("/healthz")
def health(service: Service) -> dict[str, str]:
    """200 while the database answers."""
    with service.store.engine.connect() as db:
        db.execute(select(1))
    return {"status": "ok"}
