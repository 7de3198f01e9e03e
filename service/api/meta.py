"""The routes that list the service's places and ops, and report its health."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from crossplace.service import metrics
from crossplace.service.api.dependencies import Service
from crossplace.service.scheduling.place_listing import list_places
from crossplace.service.schemas.listings import PlaceInfo

router = APIRouter(tags=["service"])


@router.get("/v1/places")
def get_places(service: Service) -> list[PlaceInfo]:
    """Every place that a job may name, and why an absent one is absent."""
    return list_places(service.executor)


@router.get("/v1/ops")
def get_ops(service: Service) -> list[dict[str, Any]]:
    """The catalogue: each op's inputs, attributes, outputs and example."""
    return [op.describe() for op in service.executor.catalogue.all()]


@router.get("/healthz")
def health(service: Service) -> dict[str, str]:
    """200 while the database answers, and in a lab the broker too."""
    service.store.ping()
    if trouble := service.executor.trouble():
        raise HTTPException(503, trouble)
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(service: Service) -> Response:
    """For Prometheus."""
    for kind in ("job", "sweep"):
        metrics.UNFINISHED.labels(kind).set(service.unfinished(kind))
    metrics.FREE_BYTES.set(service.store.disk.free())
    metrics.HOSTS.set(service.executor.hosts)
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
