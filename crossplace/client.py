"""A client for the service that takes and gives NumPy arrays."""

from __future__ import annotations

import io
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import NDArray

from crossplace.kernels.errors import Refused
from crossplace.service.http import authorization, error_message
from crossplace.service.reporting.evidence import CellRecord
from crossplace.service.reporting.regressions import Comparison
from crossplace.service.reporting.tensor_summaries import Summaries, TensorSummary
from crossplace.service.schemas.listings import JobSummary, PlaceInfo, SweepSummary
from crossplace.service.schemas.model import ModelReport
from crossplace.service.schemas.report import Report
from crossplace.service.schemas.sweep import SweepReport
from crossplace.service.schemas.tensors import with_packed_tensors

_POLL_SECONDS = 30.0  # short enough for a proxy in between to keep the request open
_FIRST_WAIT = 0.05  # A small job then takes one request. Until that is answered, Ctrl-C has no id to cancel.
_PROGRESS_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_TRY_AGAIN = (429, 502, 503)


class ServiceError(RuntimeError):
    """The service could not be reached, or answered with an error other than a refusal."""


class Client:
    """A job or a sweep is a mapping, keyword arguments, or both. A tensor may be an array. Bad input is `Refused`.

    `token` defaults to CROSSPLACE_TOKEN. For `patience` seconds, a request is tried again while the queue is full or
    the service restarts; a post that is repeated so is still one job.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        timeout: float = 120.0,
        patience: float = 60.0,
    ) -> None:
        try:
            headers = {"Content-Type": "application/json", **authorization(token or os.environ.get("CROSSPLACE_TOKEN"))}
            self._http = httpx.Client(base_url=url, headers=headers)
        except httpx.InvalidURL as error:
            raise ServiceError(f"{url!r} is not a URL: {error}") from None
        self._url = self._http.base_url.copy_with(userinfo=b"")
        self._timeout, self._patience = timeout, patience
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def check(self, job: Mapping[str, Any] | None = None, /, **fields: Any) -> Report:
        """Post a job and wait until it ends; Ctrl-C cancels it."""
        report = self._post_job({**(job or {}), **fields}, _FIRST_WAIT)
        try:
            while report.state in ("queued", "running"):
                report = self.report(report.id, wait=_POLL_SECONDS)
        except KeyboardInterrupt:
            self.cancel(report.id)
            raise
        return report

    def submit(self, job: Mapping[str, Any] | None = None, /, **fields: Any) -> Report:
        """Post a job, and return as soon as it is stored."""
        return self._post_job({**(job or {}), **fields}, 0)

    def report(self, job_id: str, *, wait: float = 0) -> Report:
        return Report(**self._json("GET", "jobs", job_id, query={"wait": wait}))

    def cancel(self, job_id: str) -> Report:
        return Report(**self._json("POST", "jobs", job_id, "cancel"))

    def withdraw(self, job_id: str, reason: str = "") -> Report:
        """Take a job that was a mistake out of every cell. That stays on record."""
        return Report(**self._json("POST", "jobs", job_id, "withdraw", query={"reason": reason}))

    def tensor(self, job_id: str, place: str, name: str) -> NDArray[Any]:
        """`place` may also be "reference" or "budget". A tensor in bfloat16, fp8 or fp4 comes as float32."""
        content = self._send("GET", "jobs", job_id, "tensors", place, name).content
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))

    def pytest_file(self, job_id: str, place: str, tensor: str) -> str:
        """Give the source of a test that reproduces one result."""
        return self._send("GET", "jobs", job_id, "pytest", query={"place": place, "tensor": tensor}).text

    def summaries(self, job_id: str) -> Summaries:
        """Give each place's heat maps, histogram of ulps and worst elements, by tensor."""
        return {name: TensorSummary(**one) for name, one in self._json("GET", "jobs", job_id, "summaries").items()}

    def jobs(self, *, labels: Mapping[str, str] | None = None, **filters: str | int) -> Iterator[JobSummary]:
        """Yield every job that matches, newest first. The filters are `op`, `place`, `verdict` and `state`."""
        return (JobSummary(**job) for job in self._listed("jobs", labels, filters))

    def sweep(
        self,
        sweep: Mapping[str, Any] | None = None,
        /,
        *,
        progress: Callable[[SweepReport], None] | None = None,
        **fields: Any,
    ) -> SweepReport:
        """Post a sweep and wait until it ends; Ctrl-C cancels it. `progress` gets the report so far, without cells."""
        report, wait = self.submit_sweep(sweep, **fields), _PROGRESS_SECONDS if progress else _POLL_SECONDS
        try:
            while report.state in ("queued", "running"):
                if progress:
                    progress(report)
                report = self.sweep_report(report.id, wait=wait, cells=False)
        except KeyboardInterrupt:
            self.cancel_sweep(report.id)
            raise
        return self.sweep_report(report.id)

    def submit_sweep(self, sweep: Mapping[str, Any] | None = None, /, **fields: Any) -> SweepReport:
        """Post a sweep, and return as soon as it is stored."""
        return SweepReport(**self._json("POST", "sweeps", body=json.dumps({**(sweep or {}), **fields}, default=_plain)))

    def keep_sweep(self, report: SweepReport) -> SweepReport:
        """Store a finished sweep that ran here, and give it with its id on the service."""
        return SweepReport(**self._json("POST", "sweeps", "finished", body=report.model_dump_json()))

    def sweep_report(self, sweep_id: str, *, wait: float = 0, cells: bool = True) -> SweepReport:
        return SweepReport(**self._json("GET", "sweeps", sweep_id, query={"wait": wait, "cells": cells}))

    def cancel_sweep(self, sweep_id: str) -> SweepReport:
        return SweepReport(**self._json("POST", "sweeps", sweep_id, "cancel"))

    def withdraw_sweep(self, sweep_id: str, reason: str = "") -> SweepReport:
        return SweepReport(**self._json("POST", "sweeps", sweep_id, "withdraw", query={"reason": reason}))

    def sweeps(self, *, labels: Mapping[str, str] | None = None, **filters: str | int) -> Iterator[SweepSummary]:
        """Yield every sweep that matches, newest first, with the filters of `jobs`."""
        return (SweepSummary(**sweep) for sweep in self._listed("sweeps", labels, filters))

    def keep_model(self, report: ModelReport) -> ModelReport:
        """Store a model's layers, and give them with their id on the service."""
        return ModelReport(**self._json("POST", "models", body=report.model_dump_json()))

    def model_report(self, model_id: str) -> ModelReport:
        return ModelReport(**self._json("GET", "models", model_id))

    def cells(self, **filters: str | int) -> list[CellRecord]:
        """Give the matrix's cells, the worst first. The filters are `op`, `place`, `dtype`, `order` and `label`."""
        return [CellRecord(**cell) for cell in self._json("GET", "cells", query=dict(filters))]

    def compare(self, before: str, after: str) -> Comparison:
        """Each side is the id of a sweep or a job, or a label as `key=value`."""
        return Comparison(**self._json("GET", "compare", query={"before": before, "after": after}))

    def places(self) -> list[PlaceInfo]:
        return [PlaceInfo(**place) for place in self._json("GET", "places")]

    def ops(self) -> list[dict[str, Any]]:
        return list(self._json("GET", "ops"))

    def _post_job(self, job: dict[str, Any], wait: float) -> Report:
        body = json.dumps(with_packed_tensors(job), default=_plain)
        return Report(**self._json("POST", "jobs", query={"wait": wait}, body=body))

    def _listed(self, what: str, labels: Mapping[str, str] | None, filters: dict[str, Any]) -> Iterator[Any]:
        query = filters | {"label": [f"{key}={value}" for key, value in (labels or {}).items()]}
        while True:
            page = self._json("GET", what, query=query)
            yield from page[what]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def _json(self, method: str, *path: str, query: dict[str, Any] | None = None, body: str | None = None) -> Any:
        response = self._send(method, *path, query=query, body=body)
        try:
            return response.json()
        except ValueError:
            raise ServiceError(f"{self._url} did not answer in JSON. Is it a crossplace service?") from None

    def _send(
        self, method: str, *path: str, query: dict[str, Any] | None = None, body: str | None = None
    ) -> httpx.Response:
        route = "/".join(quote(part, safe="") for part in ("v1", *path))
        timeout = self._timeout + (query or {}).get("wait", 0)
        key = {"Idempotency-Key": uuid.uuid4().hex} if body else {}
        try:
            response = self._retry(
                self._http.build_request(method, route, params=query, content=body, headers=key, timeout=timeout)
            )
        except httpx.RequestError as error:
            raise ServiceError(f"cannot reach the service at {self._url}: {error}") from error
        if response.status_code == 422:
            raise Refused(**response.json())
        if not response.is_success:
            raise ServiceError(f"{self._url} answered {response.status_code}: {error_message(response)}")
        return response

    def _retry(self, request: httpx.Request) -> httpx.Response:
        deadline = None
        while True:
            try:
                response = self._http.send(request)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                deadline, pause = deadline or time.monotonic() + self._patience, _RETRY_SECONDS
                if not self._has_answered or time.monotonic() > deadline:  # a wrong address is reported at once
                    raise
            else:
                self._has_answered = True
                if response.status_code not in _TRY_AGAIN:
                    return response
                deadline, asked = deadline or time.monotonic() + self._patience, response.headers.get("Retry-After", "")
                pause = int(asked) if asked.isdecimal() else _RETRY_SECONDS
                if time.monotonic() + pause > deadline:
                    return response
            time.sleep(pause)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a job cannot hold a {type(value).__name__}: give numbers, lists or NumPy arrays")
