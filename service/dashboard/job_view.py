"""A job, arranged as its page shows it."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crossplace.kernels.dtypes import DType
from crossplace.service.comparator.error_map import Element
from crossplace.service.comparator.errors import Measure
from crossplace.service.dashboard import charts
from crossplace.service.reporting.cells import grouped, severity_and_ratio
from crossplace.service.reporting.tensor_summaries import PlaceSummary, Summaries
from crossplace.service.reporting.text import digits
from crossplace.service.schemas.parsing import parse_stored
from crossplace.service.schemas.report import Drift, Report, Result, lacks_jvps


@dataclass(frozen=True)
class JobView:
    report: Report
    summaries: Summaries

    @cached_property
    def by_place(self) -> dict[str, list[Result]]:
        """Both the places and their results come worst first."""
        return grouped(sorted(self.report.results, key=severity_and_ratio, reverse=True), lambda result: result.place)

    @cached_property
    def by_tensor(self) -> dict[str, dict[str, Result]]:
        groups = grouped(self.report.results, lambda result: result.tensor)
        return {tensor: {result.place: result for result in results} for tensor, results in groups.items() if tensor}

    def summary(self, result: Result) -> PlaceSummary | None:
        tensor = self.summaries.get(result.tensor)
        return tensor.places.get(result.place) if tensor else None

    def close_ups(self, place: str | None = None, tensor: str | None = None) -> list[Result]:
        """The results whose elements can be shown, worst first."""
        matching = (r for r in self.report.results if place in (None, r.place) and tensor in (None, r.tensor))
        return sorted(filter(self.summary, matching), key=severity_and_ratio, reverse=True)

    def gaps(self, tensor: str) -> dict[str, dict[str, float]]:
        """The largest relative error between each two places, the reference among them."""
        places = self.summaries[tensor].places if tensor in self.summaries else {}
        pairs = {("reference", place): summary.max_relative_error for place, summary in places.items()}
        pairs |= {diff.places: diff.max_relative_error for diff in self.report.diffs if diff.tensor == tensor}
        grid: dict[str, dict[str, float]] = {}
        for (first, second), error in pairs.items():
            grid.setdefault(first, {})[second] = grid.setdefault(second, {})[first] = error
        return dict(sorted(grid.items(), key=lambda row: row[0] != "reference"))

    @property
    def lacks_jvps(self) -> bool:
        return self.report.verdict == "skipped" and lacks_jvps(self.report.mode, self.report.results)

    def emulated(self, place: str) -> bool:
        return any(result.emulated for result in self.by_place.get(place, []))

    def dtype_of(self, tensor: str) -> DType:
        """A report of release 0.1.0 gives only the job's."""
        return DType(self.report.dtypes.get(tensor, self.report.dtype))

    @property
    def own_dtypes(self) -> dict[str, str]:
        """Of every tensor, if some tensor does not have the job's."""
        return self.report.dtypes if set(self.report.dtypes.values()) - {self.report.dtype} else {}

    def number(self, value: float, tensor: str) -> str:
        return str(value) if isinstance(value, int) else f"{value:.{digits(self.dtype_of(tensor))}g}"

    def outside(self, element: Element, place: str, result: Result) -> bool:
        if isinstance(element.got[place], int):
            return abs(element.got[place] - element.want) > element.budget
        got, want, budget = (np.array([value], float) for value in (element.got[place], element.want, element.budget))
        with np.errstate(all="ignore"):
            return Measure(got, want, budget, self.dtype_of(result.tensor), result.order > 0).ratio > 1

    def drifts(self) -> dict[str, tuple[charts.Plot, list[Drift]]]:
        """Give a plot for each tensor, in the order of the results."""
        plots = {}
        for tensor, drifts in grouped(self.report.drift, lambda drift: drift.tensor).items():
            curves = [drift.max_relative_error for drift in drifts]
            plots[tensor] = charts.plot(max(map(len, curves)), (error for curve in curves for error in curve)), drifts
        return {tensor: plots[tensor] for tensor in (*self.by_tensor, *plots) if tensor in plots}


def curl_command(base_url: str, collection: str, run_id: str, body: bytes | None, *, with_token: bool) -> str:
    """Write a POSIX shell command that posts a request again. One too large to spell out is piped from the service."""
    url = f"{base_url}v1/{collection}"
    curl = "curl" + ' -H "Authorization: Bearer $CROSSPLACE_TOKEN"' * with_token
    post = f"{curl} {shlex.quote(f'{url}?wait=60')} --data-binary"
    if body is None:
        return f"{curl} -s {shlex.quote(f'{url}/{run_id}/request')} | {post} @-"
    text = json.dumps(parse_stored(body))  # all ASCII: no text of a user's can steer a terminal
    return f"{post} {shlex.quote(text)}"
